import av
import pytest

from popout.video import VideoError, VideoWarning, predict_video
from tests.helpers.video_helpers import probe_video, write_video


@pytest.mark.parametrize(
    ("input_name", "video_options", "audio", "output_name", "expected"),
    [
        ("in.mp4", {}, ("aac", "mono", 44100, 0.15), "out.mp4", ("aac", 1)),
        ("in.mp4", {}, ("aac", "mono", 44100, 0.15), "out.webm", ("opus", 1)),
        ("in.mp4", {"start": 3}, ("aac", "stereo", 48000, 0), "out.mp4", ("aac", 2)),
        ("in.mov", {}, ("pcm_s16le", "stereo", 22050, 0), "out.mp4", ("aac", 2)),
        ("in.mov", {}, ("pcm_s16le", "quad", 48000, 0), "out.mp4", ("aac", 6)),
        ("in.webm", {"codec": "libvpx"}, ("libopus", "stereo", 48000, 0), "out.mp4", ("aac", 2)),
        ("in.webm", {"codec": "libvpx"}, ("libopus", "stereo", 48000, 0.1), "out.webm", ("opus", 2)),
        ("in.webm", {"codec": "libvpx"}, ("libopus", "stereo", 48000, 0), "out.webm", ("opus", 2)),
        ("in.mkv", {}, ("ac3", "5.1(side)", 48000, 0), "out.webm", ("opus", 6)),
        ("in.avi", {"codec": "mpeg4"}, ("pcm_s16le", "stereo", 8000, 0), "out.webm", ("opus", 2)),
        ("in.m2ts", {"start": 300}, ("ac3", "stereo", 48000, 10.05), "out.mp4", ("ac3", 2)),
        ("in.mts", {"start": 300}, ("aac", "stereo", 48000, 10.05), "out.mov", ("aac", 2)),
        ("in.flv", {}, ("libmp3lame", "mono", 11025, 0), "out.mp4", ("aac", 1)),
        ("in.mov", {}, ("libmp3lame", "mono", 8000, 0), "out.mp4", ("aac", 1)),
        ("in.mov", {}, ("libmp3lame", "mono", 44100, 0), "out.mp4", ("mp3", 1)),
    ],
)
def test_audio_stays_synchronized(model, tmp_path, input_name, video_options, audio, output_name, expected):
    path = write_video(tmp_path / input_name, audio=audio, **video_options)
    summary = predict_video(model, path, tmp_path / output_name, background="white")
    before, after = probe_video(path), probe_video(tmp_path / output_name)
    assert (after.audio, len(after.times), summary.warnings) == (expected, 12, [])
    assert after.tone_start == pytest.approx(before.tone_start, abs=0.003)
    assert after.duration < 0.85


@pytest.mark.parametrize(("codec", "output_name"), [("mp2", "out.mp4"), ("ac3", "out.mp4"), ("ac3", "out.webm")])
def test_partial_audio_packet_in_an_mpeg_stream_is_skipped(model, tmp_path, codec, output_name):
    complete_path = write_video(tmp_path / "complete.mts", start=30, audio=(codec, "stereo", 48000, 1))
    with av.open(complete_path) as source, av.open(tmp_path / "in.mts", "w") as output:
        streams = [output.add_stream_from_template(stream) for stream in source.streams]
        is_first_audio_packet = True
        for packet in filter(lambda packet: packet.size, source.demux()):
            index = packet.stream_index
            if index == 1 and is_first_audio_packet:  # the recording starts within this packet
                partial = av.Packet(bytes(packet)[100:])
                partial.pts, partial.dts, partial.time_base = packet.pts, packet.dts, packet.time_base
                packet, is_first_audio_packet = partial, False
            packet.stream = streams[index]
            output.mux(packet)
    with pytest.warns(VideoWarning, match="1 corrupt packet"):
        predict_video(model, tmp_path / "in.mts", tmp_path / output_name, background="white")
    video = probe_video(tmp_path / output_name)
    assert len(video.times) == 12
    assert video.tone_start == pytest.approx(probe_video(complete_path).tone_start, abs=0.04)


@pytest.mark.parametrize("codec", ["aac", "mp2"])
@pytest.mark.parametrize("second_start_seconds", [1, 1.6])
def test_concatenated_recordings_keep_all_their_audio(model, tmp_path, codec, second_start_seconds):
    parts = [
        write_video(tmp_path / "part.mts", rate=20, start=round(20 * start), audio=(codec, layout, rate, start))
        .read_bytes()
        for layout, rate, start in (("stereo", 48000, 1), ("mono", 44100, second_start_seconds))
    ]  # fmt: skip
    (tmp_path / "in.mts").write_bytes(b"".join(parts))
    predict_video(model, tmp_path / "in.mts", tmp_path / "out.mp4", background="white")
    video = probe_video(tmp_path / "out.mp4")
    assert len(video.times) == 24 and video.audio_seconds == pytest.approx(1.1, abs=0.12)


def test_every_audio_track_is_kept(model, tmp_path):
    path = write_video(tmp_path / "in.mov", audio=("aac", "mono", 48000, 0), audio_track_count=3)
    predict_video(model, path, tmp_path / "out.webm")
    assert probe_video(tmp_path / "out.webm").audio_track_count == 3


def write_video_with_unknown_audio_codec(path, track_count):
    content = write_video(path, audio=("ac3", "mono", 48000, 0), audio_track_count=track_count).read_bytes()
    path.write_bytes(b"A_XYZ".join(content.rsplit(b"A_AC3", 1)))
    return path


def test_undecodable_audio_track_is_reported(model, tmp_path):
    path = write_video_with_unknown_audio_codec(tmp_path / "in.mkv", 2)
    with pytest.warns(VideoWarning, match="audio track 2"):
        summary = predict_video(model, path, tmp_path / "out.webm")
    assert len(summary.warnings) == probe_video(tmp_path / "out.webm").audio_track_count == 1


def test_video_whose_only_audio_track_is_undecodable_is_rejected(model, tmp_path):
    with pytest.raises(VideoError, match="audio codec"):
        predict_video(model, write_video_with_unknown_audio_codec(tmp_path / "in.mkv", 1), tmp_path / "out.webm")


@pytest.mark.parametrize("name", ["out.gif", "out.webp", "%d.png"])
def test_format_without_audio_reports_the_omission(model, input_path, tmp_path, name):
    with pytest.warns(VideoWarning, match="lacks the audio"):
        predict_video(model, input_path, tmp_path / name)


def test_duration_limits_video_and_audio(model, input_path, tmp_path):
    assert predict_video(model, input_path, tmp_path / "out.mp4", duration=0.2, background="white").frames == 6
    assert probe_video(tmp_path / "out.mp4").duration == pytest.approx(0.2, abs=0.03)
