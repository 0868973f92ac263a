"""Frames per second of `popout predict` on 1080p video, optionally beside another installation of popout.

    python benchmarks/video_speed.py CLIP [--baseline ENVIRONMENT/bin/popout] [--model fast] [--frames 120]

CLIP is scaled to 1080p H.264 at 30 frames per second. Each time is that of the whole command, including start-up, and
is the best of `--repeats` interleaved runs. PSNR compares the MP4 with the input, inside the subject as the ProRes
cut-out outlines it, so it measures the loss of color conversion and encoding.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

SIZE = 1920, 1080
CASES = {
    "MP4 over a color": ("color.mp4", "--background", "green"),
    "ProRes 4444": ("cutout.mov",),
    "Transparent WebM": ("cutout.webm",),
    "MP4 over a blur": ("blur.mp4", "--background", "blur"),
}


def create_input(clip_path, output_path, max_frame_count):
    """Write the start of the clip at 1080p and return the number of frames."""
    with av.open(clip_path) as clip, av.open(output_path, "w") as output:
        stream = output.add_stream("libx264", 30, {"crf": "20", "preset": "veryfast"}, width=SIZE[0], height=SIZE[1])
        for index, frame in enumerate(islice(clip.decode(video=0), max_frame_count)):
            scaled = frame.reformat(*SIZE, "yuv420p", interpolation="BICUBIC")
            scaled.pts, scaled.time_base, scaled.pict_type = index, 1 / stream.average_rate, 0
            output.mux(stream.encode(scaled))
        output.mux(stream.encode(None))
    return index + 1


def time_command(arguments):
    """Return the (wall-clock, CPU) seconds of a command."""
    start_time, start_cpu_time = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(arguments, check=True)
    return time.perf_counter() - start_time, sum(os.times()[2:4]) - start_cpu_time


def compute_psnr(input_path, directory):
    """Return the median over every fifth frame of the subject's PSNR in decibels, in RGB."""
    values = []
    with (
        av.open(input_path) as source,
        av.open(directory / "color.mp4") as video,
        av.open(directory / "cutout.mov") as matte,
    ):
        frames = zip(*(container.decode(video=0) for container in (source, video, matte)), strict=True)
        for original, frame, cutout in islice(frames, 0, None, 5):
            is_interior = cv2.erode(cutout.to_ndarray(format="rgba")[..., 3].copy(), np.ones((65, 65))) == 255
            if is_interior.any():
                values.append(cv2.PSNR(*(item.to_ndarray(format="rgb24")[is_interior] for item in (original, frame))))
    return np.median(values)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--baseline", help="the popout executable of another installation")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--frames", type=int, default=120)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument(
        "--cases", type=int, default=len(CASES), choices=range(2, len(CASES) + 1), help="run the first N"
    )
    arguments = parser.parse_args()
    commands = {"current": [sys.executable, "-m", "popout"]}
    if arguments.baseline:
        commands["baseline"] = [arguments.baseline]
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        frame_count = create_input(arguments.clip, directory / "input.mp4", arguments.frames)
        print(f"{frame_count} frames of 1080p, model {arguments.model}\n")
        print("| Output | Version | Frames per second | CPU ms per frame | MB |\n|---|---|--:|--:|--:|")
        for label, (name, *options) in islice(CASES.items(), arguments.cases):
            timings = {version: [] for version in commands}
            for version in [*commands] * arguments.repeats:
                paths = directory / "input.mp4", "-o", directory / version / name
                command = [*commands[version], "predict", *paths, "-m", arguments.model, "-q", *options]
                timings[version].append(time_command(command))
            for version, samples in timings.items():
                (seconds, cpu_seconds), size = min(samples), (directory / version / name).stat().st_size
                values = f"{frame_count / seconds:.1f} | {1000 * cpu_seconds / frame_count:.0f} | {size / 1e6:.2f}"
                print(f"| {label} | {version} | {values} |", flush=True)
        for version in commands:
            psnr = compute_psnr(directory / "input.mp4", directory / version)
            print(f"\nPSNR of the MP4 over a color, {version}: {psnr:.1f} dB")


if __name__ == "__main__":
    main()
