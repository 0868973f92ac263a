import struct
from fractions import Fraction

import numpy as np
import pytest

from popout.video import VideoError, predict_video
from popout.video.inputs import open_source
from popout.video.yuv import YuvImage
from tests.helpers.video_helpers import (
    GREEN,
    NTSC_RATE,
    RED,
    WHITE,
    find_ball,
    is_close,
    make_frame,
    make_texture,
    probe_video,
    write_video,
)

HLG, PQ, BT2020, DISPLAY_P3, SRGB = 18, 16, 9, 12, 13  # ITU-T H.273 codes
FROM_BT709 = {  # on linear light
    BT2020: np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]),
    DISPLAY_P3: np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]),
}
NOISE_FRAMES = list(np.random.default_rng(0).integers(0, 256, (12, 64, 96, 3), np.uint8))


def read_frames(path, prefer_yuv=False):
    with open_source(path, prefer_yuv=prefer_yuv) as source:
        return [
            frame._replace(pixels=frame.pixels.to_rgb(frame.size)) if isinstance(frame.pixels, YuvImage) else frame
            for frame in source.frames
        ]


def decode_srgb(rgb):
    values = rgb / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_signal(linear, transfer):
    """Return uint16 code values for linear light in which 1 is reference white (203 nits), by BT.2100 and BT.2408."""
    if transfer == PQ:
        power = (linear * 203 / 10000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    elif transfer == HLG:
        display = linear * 203 / 1000
        scene = display * np.maximum(display @ [0.2627, 0.6780, 0.0593], 1e-9)[..., None] ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    else:
        signal = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.uint16(signal.clip(0, 1) * 65535)


def write_ten_bit_video(path, linear, transfer, primaries=BT2020):
    def configure(_, stream):
        stream.cctx.colorspace, stream.cctx.color_primaries, stream.cctx.color_trc = BT2020, primaries, transfer
        stream.cctx.options.update(qp="4")

    frames = [encode_signal(linear @ FROM_BT709[primaries].T, transfer)]
    return write_video(path, frames, pix_fmt="yuv420p10le", matrix="BT2020", configure=configure)


@pytest.mark.parametrize(("transfer", "primaries"), [(HLG, BT2020), (PQ, BT2020), (SRGB, DISPLAY_P3)])
def test_hdr_and_wide_gamut_match_the_original_on_whole_textured_frames(model, tmp_path, transfer, primaries):
    expected = make_texture(0, (256, 160), 20, 220, cell_size=24)
    linear = decode_srgb(expected) if transfer == SRGB else (expected / 255) ** 2.4  # BT.1886
    path = write_ten_bit_video(tmp_path / "in.mov", linear, transfer, primaries)
    error = np.abs(read_frames(path)[0].pixels.astype(int) - expected)
    assert error.mean() < 2 and error.mean(axis=(0, 2)).max() < 4  # no column is a stripe
    predict_video(model, path, tmp_path / "out.mp4", kind="crop", aspect="256:160")
    video = probe_video(tmp_path / "out.mp4")
    assert (video.first_frame.color_primaries, video.first_frame.color_trc) == (1, 1)
    assert np.abs(video.pixels[0][..., :3].astype(int) - expected).mean() < 4


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_highlights_above_reference_white_keep_their_detail(tmp_path, transfer):
    linear = np.ones((32, 96, 3)) * np.repeat([1, 1.6, 4], 32)[:, None]
    values = read_frames(write_ten_bit_video(tmp_path / "in.mov", linear, transfer))[0].pixels[16, 16::32, 1]
    assert 225 <= values[0] < values[1] < values[2]


@pytest.mark.parametrize("prefer_yuv", [False, True])
@pytest.mark.parametrize(
    ("size", "matrix", "tag", "full_range"),
    [
        ((96, 64), "ITU601", None, False),
        ((1280, 64), "ITU709", None, False),
        ((96, 64), "ITU709", 1, False),
        ((96, 64), "ITU709", 1, True),
        ((1280, 64), "ITU601", 6, True),
        ((96, 64), "BT2020", 9, False),
    ],
)
def test_color_matrix_and_range_are_read_or_inferred(tmp_path, size, matrix, tag, full_range, prefer_yuv):
    def configure(_, stream):
        stream.cctx.options.update(qp="4")
        if tag:
            stream.cctx.colorspace, stream.cctx.color_range = tag, 1 + full_range

    frames = [make_frame(0, size)]
    path = write_video(tmp_path / "in.mp4", frames, matrix=matrix, full_range=full_range, configure=configure)
    pixels = read_frames(path, prefer_yuv)[0].pixels
    assert is_close(pixels[20, 20], RED, 5) and is_close(pixels[55, 85], GREEN, 5)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p10le", "yuv444p"])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", None), ("ITU601", 5), ("BT2020", 9), ("SMPTE240M", 7)])
def test_yuv_frames_are_converted_to_limited_range_bt709(tmp_path, pix_fmt, full_range, matrix, tag):
    def configure(_, stream):
        stream.cctx.options.update(qp="4")
        stream.cctx.colorspace, stream.cctx.color_range = tag or 2, 1 + full_range

    expected = make_texture(0, (192, 128), cell_size=48)
    options = {"matrix": matrix, "full_range": full_range, "pix_fmt": pix_fmt, "configure": configure}
    pixels = read_frames(write_video(tmp_path / "in.mp4", [expected], **options), prefer_yuv=True)[0].pixels
    assert np.abs(pixels.astype(int) - expected).mean() < 1.5


@pytest.mark.parametrize("prefer_yuv", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored, prefer_yuv):
    def configure(_, stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    pixels = read_frames(write_video(tmp_path / "in.mov", [make_frame()], configure=configure), prefer_yuv)[0].pixels
    expected = np.rot90(make_frame(), degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert np.abs(pixels.astype(int) - expected).mean() < 4


def add_clean_aperture(path, width, height, x_offset, y_offset):
    """Insert a `clap` box into the sample description of a QuickTime file whose `moov` box is last."""
    content = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x_offset, 1, y_offset, 1)
    position = content.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        position = content.index(name, position)
        struct.pack_into(">I", content, position - 4, int.from_bytes(content[position - 4 : position]) + len(box))
    position = content.index(b"avcC", position) - 4
    path.write_bytes(content[:position] + box + content[position:])


@pytest.mark.parametrize("prefer_yuv", [False, True])
@pytest.mark.parametrize(("degrees", "x_offset"), [(0, -12), (90, -12), (0, -11)])
def test_clean_aperture_hides_the_cropped_border(tmp_path, degrees, x_offset, prefer_yuv):
    def configure(_, stream):
        stream.set_display_rotation(degrees)

    path = write_video(tmp_path / "in.mov", [make_frame()], configure=configure)
    add_clean_aperture(path, 64, 40, x_offset, -10)
    expected = np.rot90(make_frame()[2:42, 16 + x_offset : 80 + x_offset], degrees // 90)
    pixels = read_frames(path, prefer_yuv)[0].pixels
    assert pixels.shape == expected.shape
    assert find_ball(pixels) == pytest.approx(find_ball(expected), abs=3)


@pytest.mark.parametrize("name", ["out.mp4", "out.mov"])
@pytest.mark.parametrize(("second_size", "diameter"), [((64, 96), 17), ((192, 128), 13), ((48, 48), 32)])
def test_stream_that_changes_size_keeps_its_proportions(model, tmp_path, name, second_size, diameter):
    parts = [
        write_video(tmp_path / "part.mts", [make_frame(0, size)] * 4, start=30 + 4 * index).read_bytes()
        for index, size in enumerate([(96, 64), second_size])
    ]
    (tmp_path / "in.mts").write_bytes(b"".join(parts))
    predict_video(model, tmp_path / "in.mts", tmp_path / name, background="white" if name == "out.mp4" else None)
    frames = probe_video(tmp_path / name).pixels
    assert [pixels.shape[:2] for pixels in frames] == [(64, 96)] * 8
    assert find_ball(frames[-1])[2:] == pytest.approx((diameter, diameter), abs=3)
    assert is_close(frames[-1][:, -4:], WHITE if name == "out.mp4" else (0, 0, 0, 0))


@pytest.mark.parametrize("prefer_yuv", [False, True])
def test_non_square_pixels_are_resampled(tmp_path, prefer_yuv):
    def configure(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    assert read_frames(write_video(tmp_path / "in.mp4", configure=configure), prefer_yuv)[0].size == (128, 64)


@pytest.mark.parametrize("progressive_count", [0, 3])
def test_interlaced_frames_are_deinterlaced(tmp_path, progressive_count):
    def configure(_, stream):
        stream.cctx.options.update({"x264-params": "tff=1"})

    frames = [make_frame(8 * index) for index in range(3)]
    for index, frame in enumerate(frames):
        frame[1::2] = make_frame(8 * index + 4)[1::2]
    path = tmp_path / "in.mts"
    head = write_video(path, [make_frame()] * 3, start=27, pix_fmt="yuv444p").read_bytes() if progressive_count else b""
    path.write_bytes(head + write_video(path, frames, start=30, configure=configure, pix_fmt="yuv444p").read_bytes())
    decoded = read_frames(path)
    assert [frame.time for frame in decoded] == [index / NTSC_RATE for index in range(progressive_count + 3)]
    combing = [np.abs(np.diff(pixels[..., 0].astype(int), axis=0)).mean() for pixels in (decoded[-2].pixels, frames[1])]
    assert combing[0] < combing[1] / 2


@pytest.mark.parametrize(("name", "codec"), [("in.avi", "libx264"), ("in.mpg", "mpeg2video"), ("in.flv", "libx264")])
def test_legacy_containers_give_regular_timestamps(tmp_path, name, codec):
    frames = read_frames(write_video(tmp_path / name, codec=codec, rate=25))
    assert [frame[1:] for frame in frames] == [(Fraction(index, 25), Fraction(1, 25)) for index in range(12)]


@pytest.mark.parametrize("fraction", [0.98, 0.3])
@pytest.mark.parametrize(
    ("name", "options"), [("in.mp4", {}), ("in.mp4", {"movflags": "faststart"}), ("in.mkv", {}), ("in.avi", {})]
)
def test_truncated_file_is_rejected_before_inference(tmp_path, name, options, fraction):
    path = write_video(tmp_path / name, NOISE_FRAMES, codec="mpeg4", options=options)
    assert len(read_frames(path)) == 12
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(VideoError, match="truncated"):
        predict_video(None, path, tmp_path / "out.webm")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "options",
    [
        {"options": {"live": "1"}},
        {"start": 300},
        {"audio": ("libopus", "stereo", 48000, 1)},
        {"time_base": Fraction(1, 1000), "timestamps": [*range(0, 120, 10), 5000]},
    ],
)
def test_complete_webm_is_not_reported_as_truncated(tmp_path, options):
    assert len(read_frames(write_video(tmp_path / "in.webm", codec="libvpx", **options))) == 12


def test_webm_with_an_overestimated_duration_is_accepted(tmp_path):
    content = bytearray(write_video(tmp_path / "in.webm", codec="libvpx").read_bytes())
    struct.pack_into(">d", content, content.index(b"\x44\x89\x88") + 3, 5000)  # the Duration element, in milliseconds
    (tmp_path / "in.webm").write_bytes(content)
    assert len(read_frames(tmp_path / "in.webm")) == 12


@pytest.mark.parametrize("content", [b"", b"not a video", b"ffconcat version 1.0\nfile other.mp4\n"])
def test_error_names_a_file_that_is_not_a_video(tmp_path, content):
    write_video(tmp_path / "other.mp4")
    (tmp_path / "in.mp4").write_bytes(content)
    with pytest.raises(VideoError, match=r"in\.mp4"):
        read_frames(tmp_path / "in.mp4")
