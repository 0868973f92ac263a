import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.helpers import TIMEOUT_SECONDS, read_directory, run_cli
from tests.helpers.video_helpers import RED, is_close, make_frame, make_texture, probe_video, write_video


@pytest.fixture
def run_predict(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line, stdin=None: run_cli("predict", "-m", tiny_model, *line.split(), stdin=stdin)


@pytest.fixture
def input_directory(tmp_path):
    (tmp_path / "in/trip").mkdir(parents=True)
    write_video(tmp_path / "in/trip/a.MP4", [make_frame(index) for index in range(3)])
    first, second = (Image.fromarray(make_frame(index)) for index in (0, 5))
    first.save(tmp_path / "in/trip/a.jpg")
    first.save(tmp_path / "in/still.gif")
    for name, format in (("moving.gif", "gif"), ("misnamed.jpg", "webp")):
        first.save(tmp_path / "in" / name, format, save_all=True, append_images=[second], duration=50)
    return tmp_path / "in"


def test_video_to_file(run_predict, input_directory):
    result = run_predict("in/trip/a.MP4 -o out.mp4 --background blur --quality 50 --manifest -")
    assert result.exit_code == 0, result.output
    assert len(probe_video("out.mp4").pixels) == 3
    assert json.loads(result.stdout).items() >= {"output": "out.mp4", "width": 96, "subject": True}.items()


def test_video_as_background(run_predict, input_directory):
    write_video("blue.mp4", [np.full((64, 96, 3), (0, 0, 200), np.uint8)])
    assert run_predict("in/trip/a.MP4 -o out.mp4 --background blue.mp4").exit_code == 0
    assert is_close(probe_video("out.mp4").pixels[-1][55, 85], (0, 0, 200))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in/trip/a.MP4 -o out.mp4", "cannot store transparency"),
        ("in -o out --video-format mp4", "cannot store transparency"),
        ("in/moving.gif -o out.png", "must end in"),
        ("in/moving.gif -o - --format png", "standard output"),
        ("in/moving.gif -o out.gif --video-format webm", "conflicts"),
        ("in/moving.gif -o in/moving.gif", "overwrite the input"),
        ("in -o out.webm", "directory"),
        ("in -o out.webm --duration 1", "--frame-rate"),
        ("in/moving.gif -o out.webm --frame-size 10x10", "--max-size"),
        ("in/moving.gif -o out.webm --frame-rate 10", "has its own"),
        ("in/moving.gif -o out.webm --keep 5,5", "video"),
        ("in/moving.gif -o - --keep 5,5", "video"),
        ("in/still.gif -o out.webm --duration 1", "not a video"),
        ("- -o out.webm --pixel-format bgr24", "--frame-size"),
        ("- -o out.webm --frame-size 99999x99999", "megapixels"),
        ("in/moving.gif in/../in/moving.gif -o out --format png", "same name"),
    ],
)
def test_usage_errors_write_nothing(run_predict, input_directory, tmp_path, line, message):
    before = read_directory(tmp_path)
    result = run_predict(line)
    assert (result.exit_code, read_directory(tmp_path)) == (2, before)
    assert message in result.stderr


def test_format_png_writes_frames_to_a_directory(run_predict, input_directory):
    line = "in/trip/a.MP4 in/moving.gif -o frames/ --format png"
    assert run_predict(line).exit_code == 0
    names = ["a-000001.png", "a-000002.png", "a-000003.png", "moving-000001.png", "moving-000002.png"]
    assert list(read_directory("frames")) == names
    assert Image.open("frames/a-000003.png").mode == "RGBA"
    assert "already exists" in run_predict(line).stderr
    assert run_predict(f"{line} --overwrite").exit_code == 0
    assert run_predict("frames/a-%06d.png -o out.webm --frame-rate 12").exit_code == 0
    assert probe_video("out.webm").rate == 12


@pytest.mark.parametrize("output", ["out.gif", "frames/%d.png", "out/ --video-format gif"])
def test_omitted_audio_is_reported_once(run_predict, input_path, output):
    result = run_predict(f"{input_path} -o {output}")
    assert (result.exit_code, result.stderr.count("lacks the audio")) == (0, 1)


def test_directory_of_images_and_videos_resumes(run_predict, input_directory, tmp_path):
    (input_directory / "broken.mov").write_bytes(b"not a video")
    result = run_predict("in -o out")
    assert result.exit_code == 1 and "broken.mov" in result.stderr
    names = ["misnamed.webp", "moving.webp", "still.png", "trip/a.png", "trip/a.webm"]
    assert list(read_directory("out")) == names
    assert [Image.open(f"out/{name}").n_frames for name in names[:2]] == [2, 2]
    (tmp_path / "out/trip/a.webm").unlink()
    assert "1 written to out, 4 up to date" in run_predict("in -o out").stderr
    assert "0 written" in run_predict("in -o out --steady").stderr
    assert "0 written" not in run_predict("in -o out --no-steady").stderr
    assert "0 written" in run_predict("in -o out --no-temporal-smoothing").stderr


def test_outputs_in_the_input_directory_replace_no_input(run_predict, input_directory):
    write_video(input_directory / "b.mp4", [make_frame()])
    before = read_directory(input_directory)
    line = "in -o in --background white --video-format mp4"
    assert "6 written" in run_predict(line).stderr
    assert "0 written to in, 6 up to date" in run_predict(line).stderr
    after = read_directory(input_directory)
    assert {"b.mp4.mp4", "moving.mp4"} <= set(after) and after.items() >= before.items()


def test_crop_applies_to_the_videos_of_a_directory(run_predict, input_directory):
    assert run_predict("in -o out --as crop --aspect 1:1").exit_code == 0
    assert probe_video("out/trip/a.mp4").pixels[0].shape[:2] == (64, 64)


def start_process(tiny_model, line, **options):
    arguments = [sys.executable, "-m", "popout", "predict", "-m", tiny_model, *line.split()]
    return subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)


@pytest.mark.parametrize("name", ["in.mts", "index-last.mp4"])
def test_container_through_pipes(tiny_model, tmp_path, name):
    frames = [make_texture(seed, (640, 480), cell_size=2) for seed in range(3)]  # larger than FFmpeg's buffer
    content = write_video(tmp_path / name, frames, audio=("ac3", "stereo", 48000, 0)).read_bytes()
    process = start_process(tiny_model, "- -o - --video-format mp4 --background white")
    (tmp_path / "out.mp4").write_bytes(process.communicate(content, TIMEOUT_SECONDS)[0])
    video = probe_video(tmp_path / "out.mp4")
    assert (process.returncode, len(video.pixels), video.audio) == (0, 3, ("ac3", 2))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_raw_pipe_flushes_each_frame_and_exits_0_on_sigint(tiny_model):
    with start_process(tiny_model, "- -o - --frame-size 96x64") as process:
        for index in range(3):
            process.stdin.write(make_frame(index).tobytes())
            process.stdin.flush()
            pixels = np.frombuffer(process.stdout.read(96 * 64 * 4), np.uint8).reshape(64, 96, 4)
            assert is_close(pixels[20, 20 + 2 * index], (*RED, 255)) and not pixels[55, 85].any()
        process.send_signal(signal.SIGINT)
        process.communicate(b"an incomplete frame", TIMEOUT_SECONDS)
    assert process.returncode == 0


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_job_killed_within_a_video_is_completed_by_the_same_command(run_predict, tiny_model, tmp_path):
    write_video(tmp_path / "a.mp4")
    script = (
        "import os, popout.cli, popout.video.encoding as encoding;"
        "encoding._create_video_frame = lambda *_: os.kill(os.getpid(), 9); popout.cli.main()"
    )
    killed = subprocess.run([sys.executable, "-c", script, "predict", "-m", tiny_model, "a.mp4", "-o", "out/"])
    assert killed.returncode == -signal.SIGKILL and not read_directory("out")
    assert run_predict("a.mp4 -o out/").exit_code == 0
    assert not [name for name in os.listdir("out") if "staged" in name or "partial" in name]  # noqa: PTH208
    assert len(probe_video("out/a.webm").pixels) == 12
