"""`popout evaluate` against a PySODMetrics loop: whole commands, from the same PNG files. Linux only.

    python benchmarks/scoring.py speed PREDICTIONS MASKS     2,000 pairs, on two cores and on one
    python benchmarks/scoring.py 4k PREDICTIONS MASKS        the same maps upsampled to 3840 x 2160
    python benchmarks/scoring.py memory PREDICTIONS MASKS    5,019 pairs, as in DUTS-TE, and ten times that, at 128 x 96

Maps and masks share their file names. A dataset that is too small is repeated through links.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import cv2

PARTS = {"speed": (2000, None), "4k": (16, (3840, 2160)), "memory": (5019, (128, 96))}  # pairs, and their size
POPOUT = [sys.executable, "-m", "popout", "evaluate", "--json"]
REFERENCE = [sys.executable, "-W", "ignore", __file__, "reference"]


def run_reference(predictions: Path, masks: Path) -> None:
    """Score the five metrics that papers report. popout also computes IoU and Dice."""
    import py_sod_metrics as sod

    metrics = [sod.MAE(), sod.Fmeasure(), sod.WeightedFmeasure(), sod.Emeasure(), sod.Smeasure()]
    for path in sorted(masks.iterdir()):
        prediction, mask = (cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in (predictions / path.name, path))
        if prediction.shape != mask.shape:
            prediction = cv2.resize(prediction, mask.shape[::-1])
        for metric in metrics:
            metric.step(prediction, mask)
    results = {key: value for metric in metrics for key, value in metric.get_results().items()}
    scores = {"mae": results["mae"], "weighted_f": results["wfm"], "s_measure": results["sm"]}
    for letter in "fe":
        adaptive, curve = results[f"{letter}m"]["adp"], results[f"{letter}m"]["curve"]
        scores |= {f"adaptive_{letter}": adaptive, f"mean_{letter}": curve.mean(), f"max_{letter}": curve.max()}
    print(json.dumps(scores))


def create_linked_directories(
    sources: list[Path], temporary_directory: Path, count: int, size: tuple[int, int] | None
) -> list[Path]:
    """Return two directories of `count` links to the sources, or to copies of them at `size`."""
    names = sorted(path.name for path in sources[1].iterdir())[:count]
    directories = [temporary_directory / f"{role}-{count}" for role in ("maps", "masks")]
    for source, directory in zip(sources, directories, strict=True):
        directory.mkdir()
        if size:
            original, source = source, Path(tempfile.mkdtemp(dir=temporary_directory))
            for name in names:
                cv2.imwrite(
                    str(source / name), cv2.resize(cv2.imread(str(original / name), cv2.IMREAD_GRAYSCALE), size)
                )
        for index, name in enumerate(islice(cycle(names), count)):
            (os.link if size else os.symlink)(source.absolute() / name, directory / f"{index:06}.png")
    return directories


def time_command(command: list, core_count: int) -> tuple[float, dict]:
    allowed = sorted(os.sched_getaffinity(0))[:core_count]
    start = time.perf_counter()
    output = subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, allowed))
    return time.perf_counter() - start, json.loads(output)


def compare_speed(directories: list[Path], count: int) -> None:
    """The loop uses one core however many it is given, so it runs once. popout's time is the median of three."""
    reference_seconds, expected = time_command(REFERENCE + directories, 2)
    print("| Pairs | Cores | PySODMetrics | popout | Ratio | Largest difference |\n|--:|--:|--:|--:|--:|--:|")
    for core_count in (2, 1):
        seconds, scores = sorted(
            (time_command(POPOUT + directories, core_count) for _ in range(3)), key=lambda run: run[0]
        )[1]
        difference = max(abs(scores[key] - value) for key, value in expected.items())
        times = f"{reference_seconds:.1f} s | {seconds:.2f} s | {reference_seconds / seconds:.1f}x"
        print(f"| {count:,} | {core_count} | {times} | {difference:.0e} |", flush=True)


def measure_peak_megabytes(command: list) -> float:
    """Return the peak of the proportional set size, summed over the command and its workers."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):  # a process has exited
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in (process.pid, *children)]
                peak = max(peak, sum(int(rollup.split("\nPss:")[1].split()[0]) for rollup in rollups))
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(process.returncode)
    return peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=[*PARTS, "reference"])
    parser.add_argument("predictions", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--pairs", type=int, help="default: 2000 for speed, 16 for 4k, 5019 for memory")
    arguments = parser.parse_args()
    sources = [arguments.predictions, arguments.masks]
    if arguments.part == "reference":
        return run_reference(*sources)
    count, size = PARTS[arguments.part]
    count = arguments.pairs or count
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.part != "memory":
            return compare_speed(create_linked_directories(sources, Path(temporary_directory), count, size), count)
        print("| Pairs | Peak memory, all processes |\n|--:|--:|")
        for pairs in (count, 10 * count):
            peak = measure_peak_megabytes(
                POPOUT + create_linked_directories(sources, Path(temporary_directory), pairs, size)
            )
            print(f"| {pairs:,} | {peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
