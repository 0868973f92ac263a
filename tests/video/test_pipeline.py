import errno
import gc
import io
import weakref
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import popout
from popout import UsageError
from popout.video import predict_video
from popout.video.encoding import write_video as encode_video
from popout.video.inputs import open_source
from popout.video.source import Frame, VideoSource
from popout.video.yuv import downscale
from tests.helpers.video_helpers import (
    GREEN,
    NTSC_RATE,
    RED,
    TONE_START_SECONDS,
    WHITE,
    is_close,
    make_frame,
    probe_video,
    read_animation,
    write_animation,
    write_video,
)


@pytest.mark.parametrize(("name", "codec"), [("out.webm", "vp9"), ("out.MKV", "vp9"), ("out.mov", "prores")])
def test_transparent_video_keeps_frames_rate_and_audio(model, input_path, tmp_path, name, codec):
    summary = popout.predict_video(model, input_path, tmp_path / name)
    video = probe_video(tmp_path / name)
    assert (summary.size, summary.frames, summary.frames_with_subject) == ((96, 64), 12, 12)
    assert (video.codec, len(video.pixels), video.rate) == (codec, 12, NTSC_RATE)
    assert codec != "prores" or video.profile == "4444"
    assert video.tone_start == pytest.approx(TONE_START_SECONDS, abs=0.003)
    for index, pixels in enumerate(video.pixels):
        assert is_close(pixels[20, 20 + 2 * index], (*RED, 255), 8)
        assert is_close(pixels[55, 85], (0, 0, 0, 0), 1)  # the original background cannot be recovered


def test_color_background(model, input_path, tmp_path):
    predict_video(model, input_path, tmp_path / "out.mp4", popout.RenderOptions(background="white"))
    video = probe_video(tmp_path / "out.mp4")
    assert video.times == [index / NTSC_RATE for index in range(12)]
    frame = video.first_frame
    assert (frame.format.name, frame.colorspace, frame.color_range) == ("yuv420p", 1, 1)
    assert is_close(video.pixels[0][20, 20], RED, 8) and is_close(video.pixels[0][55, 85], WHITE, 2)


@pytest.mark.parametrize("kind", ["map", "mask", "alpha"])
def test_gray_outputs(model, input_path, tmp_path, kind):
    predict_video(model, input_path, tmp_path / "out.mp4", kind=kind)
    pixels = probe_video(tmp_path / "out.mp4").pixels[0]
    assert is_close(pixels[20, 20], WHITE) and is_close(pixels[55, 85], (0, 0, 0), 1)


@pytest.mark.parametrize(("background", "expected"), [("white", (*WHITE, 255)), (None, (0, 0, 0, 0))])
def test_frames_without_a_subject_are_counted_and_empty(model, tmp_path, background, expected):
    frames = [make_frame()] * 2 + [np.full((64, 96, 3), RED, np.uint8)] * 3
    summary = predict_video(
        model, write_video(tmp_path / "in.mp4", frames), tmp_path / "out.webm", background=background
    )
    assert (summary.frames, summary.frames_with_subject) == (5, 2)
    assert is_close(probe_video(tmp_path / "out.webm").pixels[-1], expected)


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.webm"])
def test_variable_frame_rate_and_last_duration_are_kept(model, tmp_path, name):
    timestamps = [0, 20, 40, 100, 110, 300, 320, 900]
    path = write_video(
        tmp_path / "in.mp4",
        [make_frame(index) for index in range(7)],
        time_base=Fraction(1, 600),
        timestamps=timestamps,
        configure=lambda _, stream: stream.cctx.options.update(bf="0"),
    )
    predict_video(model, path, tmp_path / name, background="white" if name == "out.mp4" else None)
    video = probe_video(tmp_path / name)
    assert video.times == pytest.approx([time / 600 for time in timestamps[:-1]], abs=0.0006)
    assert video.duration == pytest.approx(1.5, abs=0.001)


def test_ntsc_rate_is_recovered_from_millisecond_timestamps(model, tmp_path):
    predict_video(model, write_video(tmp_path / "in.mkv"), tmp_path / "out.mp4", background="white")
    assert probe_video(tmp_path / "out.mp4").rate == NTSC_RATE


@pytest.mark.parametrize(("name", "shape"), [("out.webm", (63, 95)), ("out.mov", (63, 95)), ("out.mp4", (64, 96))])
def test_odd_sizes(model, tmp_path, name, shape):
    path = write_video(tmp_path / "in.mp4", [make_frame(0, (95, 63))] * 2, pix_fmt="yuv444p")
    predict_video(model, path, tmp_path / name, background="white" if name == "out.mp4" else None)
    assert [pixels.shape[:2] for pixels in probe_video(tmp_path / name).pixels] == [shape] * 2


def test_prores_encodes_incompressible_frames(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (128, 256, 4), np.uint8)
    source = VideoSource(frames=iter([Frame(noise, 0, 1)]), frame_rate=Fraction(1), time_base=Fraction(1))
    encode_video(source, source.frames, tmp_path / "out.mov", "mov")
    assert np.abs(probe_video(tmp_path / "out.mov").pixels[0].astype(int) - noise).mean() < 2


@pytest.mark.parametrize("keywords", [{"kind": "mask"}, {"background": "white"}])
def test_max_size_is_not_exceeded(model, input_path, tmp_path, keywords):
    predict_video(model, input_path, tmp_path / "out.mp4", max_size=49, **keywords)
    assert probe_video(tmp_path / "out.mp4").pixels[0].shape[:2] == (32, 48)


@pytest.mark.parametrize("name", ["cutout.webm", "cutout.mov", "cutout.webp"])
def test_cutout_input_keeps_its_alpha_unless_resegmented(model, tmp_path, name):
    rgba = np.dstack([make_frame(), np.zeros((64, 96), np.uint8)])
    rgba[4:40, 4:70, 3] = 255  # the ball, and some green that the model would remove
    frames = [np.roll(rgba, index, axis=1) for index in range(4)]
    predict_video(model, write_animation(tmp_path / "in.png", frames), tmp_path / name)
    for resegment, expected_alpha in ((False, 255), (True, 0)):
        predict_video(model, tmp_path / name, tmp_path / "out.webp", resegment=resegment)
        alpha = read_animation(tmp_path / "out.webp")[0][-1][..., 3].astype(int)
        assert (alpha[20, 23], alpha[20, 60], alpha[55, 85]) == pytest.approx((255, expected_alpha, 0), abs=2)


@pytest.mark.parametrize("name", ["out.mp4", "out.webp"])
@pytest.mark.parametrize("background_name", ["background.mp4", "background.gif"])
def test_background_video_loops_at_its_own_rate(model, tmp_path, name, background_name):
    colors = [(0, 0, 200), (200, 200, 0)]
    frames = [np.full((40, 200, 3), GREEN, np.uint8) for _ in colors]
    for pixels, color in zip(frames, colors, strict=True):
        pixels[:, 60:140] = color  # the sides are cropped to cover the output
    if background_name == "background.gif":
        write_animation(tmp_path / background_name, frames, duration=100)
    else:
        write_video(tmp_path / background_name, frames, rate=10)
    path = write_video(tmp_path / "in.mp4", rate=20)
    predict_video(model, path, tmp_path / name, background=tmp_path / background_name)
    outputs = probe_video(tmp_path / name).pixels if name == "out.mp4" else read_animation(tmp_path / name)[0]
    assert len(outputs) == 12
    for index, pixels in enumerate(outputs):
        assert is_close(pixels[50:], colors[index // 2 % 2], 12) and is_close(pixels[20, 20 + 2 * index], RED, 12)


def test_location_metadata_is_not_copied(model, tmp_path):
    def configure(container, stream):
        container.metadata.update(location="+48.8577+002.2950/", title="at home")
        stream.metadata["handler_name"] = "at home"

    path = write_video(tmp_path / "in.mov", configure=configure, audio=("aac", "mono", 48000, 0))
    predict_video(model, path, tmp_path / "out.mov")
    for secret in (b"48.8577", b"at home"):
        assert secret in path.read_bytes() and secret not in (tmp_path / "out.mov").read_bytes()


def test_metadata_that_is_not_utf8_is_ignored(model, tmp_path):
    def configure(container, stream):
        container.metadata["title"] = stream.metadata["handler_name"] = "cafe noir"

    path = write_video(tmp_path / "in.mov", configure=configure, audio=("aac", "mono", 48000, 0))
    path.write_bytes(path.read_bytes().replace(b"cafe noir", "café noir".encode("latin-1")))
    assert predict_video(model, path, tmp_path / "out.mp4", background="white").frames == 12


def test_file_name_is_not_parsed_as_a_url_or_a_pattern(model, input_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pipe:é %d.mp4").write_bytes(input_path.read_bytes())
    predict_video(model, "pipe:é %d.mp4", "take:1/out %d.mp4", background="white")
    assert len(probe_video(tmp_path / "take:1/out %d.mp4").times) == 12


@pytest.mark.parametrize(("format", "codec"), [(None, "h264"), ("webm", "vp9"), ("mov", "h264")])
def test_file_objects_as_input_and_output(model, input_path, tmp_path, format, codec):
    output = io.BytesIO()
    predict_video(model, io.BytesIO(input_path.read_bytes()), output, format=format, background="white")
    (tmp_path / "out").write_bytes(output.getvalue())
    video = probe_video(tmp_path / "out")
    assert (video.codec, len(video.pixels)) == (codec, 12)
    assert video.tone_start == pytest.approx(TONE_START_SECONDS, abs=0.01)


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("out.mp4", {}, "cannot store transparency"),
        ("out.mp4", {"background": "255,0,0,100"}, "cannot store transparency"),
        ("out.png", {}, "must end in"),
        ("out.gif", {"quality": 50}, "no quality"),
        ("out.webm", {"quality": 0}, "1 to 100"),
        ("out.webm", {"format": "mov"}, "conflicts"),
        ("out.webm", {"duration": -1}, "duration"),
        ("out.webm", {"frame_rate": 24}, "has its own"),
        ("out.webm", {"frame_rate": "fast"}, "frame rate"),
        ("out.webm", {"backgrund": "white"}, "background"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_work(tmp_path, name, keywords, message):
    with pytest.raises(UsageError, match=message):
        predict_video(None, tmp_path / "unread.mp4", tmp_path / name, **keywords)
    assert not list(tmp_path.iterdir())


def test_input_and_background_are_never_overwritten(model, input_path, tmp_path):
    background_path = write_video(tmp_path / "background.mp4")
    for output_path in (input_path, background_path):
        with pytest.raises(UsageError, match="overwrite"):
            predict_video(model, input_path, output_path, background=background_path)


def test_input_file_object_is_never_overwritten(model, input_path):
    with input_path.open("rb") as file, pytest.raises(UsageError, match="overwrite"):
        predict_video(model, file, input_path, background="white")


@pytest.mark.parametrize("format", ["mp4", "webm"])
def test_error_of_an_output_file_object_is_raised(model, input_path, format):
    class ClosedPipe:
        def write(self, data):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        predict_video(model, input_path, ClosedPipe(), format=format, background="white")


def test_failure_keeps_the_previous_output(model, input_path, tmp_path):
    def fail_at_tenth_frame(frame_count, _):
        if frame_count == 10:
            raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "out.webm").write_bytes(b"previous")
    with pytest.raises(OSError, match="No space"):
        predict_video(model, input_path, tmp_path / "out.webm", progress=fail_at_tenth_frame)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("muxer", ["webm", "mov", "mp4"])
def test_full_disk_raises_enospc(input_path, muxer):
    with open_source(input_path) as source, pytest.raises(OSError) as raised:
        encode_video(source, source.frames, Path("/dev/full"), muxer)
    assert raised.value.errno == errno.ENOSPC


@pytest.mark.parametrize(
    ("name", "keywords", "limit"),
    [
        ("out.mov", {}, 12),
        ("out.gif", {}, 12),
        ("out.webp", {}, 12),
        ("%d.png", {}, 20),
        ("out.mov", {"aspect": 1}, 42),
    ],
)
def test_frames_in_memory_are_bounded(model, tmp_path, monkeypatch, name, keywords, limit):
    references, live_counts = [], []

    def record_frame(rgb, size):
        references.append(weakref.ref(rgb))
        live_counts.append(sum(reference() is not None for reference in references))
        return downscale(rgb, size)

    monkeypatch.setattr("popout.video.prediction.downscale", record_frame)
    path = write_video(tmp_path / "in.mp4", [make_frame(index) for index in range(60)])
    gc.disable()  # frames must be freed by reference counting
    try:
        predict_video(model, path, tmp_path / name, refine=False, worker_count=2, **keywords)
    finally:
        gc.enable()
    assert len(live_counts) == 60 and max(live_counts) <= limit
