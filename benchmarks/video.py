"""Temporal smoothing: flicker, lag, leakage across scene cuts and accuracy. Also memory use over a long video.

    python benchmarks/video.py DATASET CLIP... [--model MODEL]

A simulated camera pans over images from DATASET, so the ground-truth mask and motion of every frame are known. The
CLIPs are real footage. The network runs once per frame, and every method starts from those same maps.
"""

import argparse
import math
import tempfile
from fractions import Fraction
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path

import cv2
import numpy as np
import psutil

import popout
from popout.datasets import find_pairs, load_pair
from popout.images import resize
from popout.video.encoding import write_video
from popout.video.inputs import open_source
from popout.video.source import Frame, VideoSource
from popout.video.temporal_smoothing import DECAY_SECONDS, MotionEstimator, TemporalSmoother

FRAME_RATE = 30
SHOT_LENGTH = 10  # frames per image
PAN_SPEEDS = (0, 1, 3, 6)  # in map pixels per frame
NOISE_STD = 3  # of the sensor, in 8-bit values


def keep_raw_maps(images, maps, times):
    return maps, 1.0


def smooth_with_flow(images, maps, times, use_keyframes=True):
    """Return the smoothed maps, and the fraction of the frames whose raw map was used."""
    estimator, smoother, smoothed, keyframe_count = MotionEstimator(), TemporalSmoother(), [], 0
    for image, values, time in zip(images, maps, times, strict=True):
        motion = estimator.estimate_motion(image, time)
        is_keyframe = not use_keyframes or smoother.needs_inference(motion)
        smoothed.append(smoother.smooth_frame(motion, values if is_keyframe else None))
        keyframe_count += is_keyframe
    return smoothed, keyframe_count / len(maps)


def smooth_without_flow(images, maps, times):
    """The same exponential average without motion compensation. It shows that the metrics do detect lag."""
    averages = [maps[0]]
    for values, (previous_time, time) in zip(maps[1:], pairwise(times), strict=True):
        averages.append(values + math.exp((previous_time - time) / DECAY_SECONDS) * (averages[-1] - values))
    return averages, 1.0


METHODS = {
    "none": keep_raw_maps,
    "popout": smooth_with_flow,
    "popout, every frame a keyframe": partial(smooth_with_flow, use_keyframes=False),
    "average without flow": smooth_without_flow,
}


def compute_lag(maps, reference):
    """Return the frames by which `maps` trail `reference`: their error regressed on its change per frame."""
    maps, reference = np.asarray(maps), np.asarray(reference)
    negative_change = (reference[..., :-2, :, :] - reference[..., 2:, :, :]) / 2
    return np.sum((maps - reference)[..., 1:-1, :, :] * negative_change) / np.sum(negative_change**2)


def compute_weighted_f(maps, masks):
    accumulator = popout.Accumulator(metrics="weighted_f")
    accumulator.update(np.concatenate(maps).clip(0, 1), np.concatenate(masks) > 0.5)
    return accumulator.compute().weighted_f


def simulate_shot(pair, speed, side, rng):
    """Yield (frame, ground-truth mask) pairs."""
    rgb, mask = (resize(array, (side + speed * SHOT_LENGTH, side)) for array in load_pair(pair))
    for left in speed * np.arange(SHOT_LENGTH):
        noisy = rgb[:, left : left + side] + rng.normal(0, NOISE_STD, (side, side, 3))
        yield noisy.round().clip(0, 255).astype(np.uint8), np.float32(mask[:, left : left + side] > 128)


def predict_raw_maps(model, images):
    return [resize(model.predict_probabilities([image])[0], image.shape[:2]) for image in images]


def report_simulated_shots(model, dataset_directory, shot_count):
    rng, side, pairs = np.random.default_rng(0), model.card.size, find_pairs(dataset_directory)
    speeds = list(islice(cycle(PAN_SPEEDS), shot_count))
    shots = zip(rng.choice(len(pairs), shot_count, replace=False), speeds, strict=True)
    frames = [frame for index, speed in shots for frame in simulate_shot(pairs[index], speed, side, rng)]
    images, masks = zip(*frames, strict=True)
    raw_maps, times = predict_raw_maps(model, images), np.arange(len(images)) / FRAME_RATE
    masks = np.reshape(masks, (shot_count, SHOT_LENGTH, side, side))
    print(f"{shot_count} simulated shots of {SHOT_LENGTH} frames, joined by cuts\n")
    print("| Smoothing | Flicker | Lag | Leakage | Weighted F | MAE | Keyframes |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, method in METHODS.items():
        maps, keyframe_fraction = method(images, raw_maps, times)
        maps = np.reshape(maps, masks.shape)
        changes = [
            np.abs(shot[1:, :, : side - speed] - shot[:-1, :, speed:]).mean()
            for shot, speed in zip(maps, speeds, strict=True)
        ]
        leakage = np.abs(maps[1:, 0] - raw_maps[SHOT_LENGTH::SHOT_LENGTH]).mean()
        print(
            f"| {name} | {255 * np.mean(changes):.2f} | {compute_lag(maps[:, 2:], masks[:, 2:]):.2f} "
            f"| {255 * leakage:.2f} | {compute_weighted_f(maps, masks):.3f} | {np.abs(maps - masks).mean():.4f} "
            f"| {keyframe_fraction:.0%} |"
        )


def estimate_previous_coordinates(image, previous_image):
    """Use Farnebäck's optical flow, which is independent of the flow that the smoother uses."""
    gray, previous_gray = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (image, previous_image))
    flow = cv2.calcOpticalFlowFarneback(gray, previous_gray, None, 0.5, 4, 15, 3, 5, 1.2, 0)
    return flow + np.dstack(np.indices(gray.shape, np.float32)[::-1])


def report_real_clip(model, path, frame_count):
    size = model.card.size, model.card.size
    with open_source(path) as source:
        frames = [(resize(frame.pixels, size), float(frame.time)) for frame in islice(source.frames, frame_count)]
    images, times = zip(*frames, strict=True)
    raw_maps = predict_raw_maps(model, images)
    flows = [estimate_previous_coordinates(image, previous) for previous, image in pairwise(images)]
    print(f"\n{path.name}, {len(images)} frames\n\n| Smoothing | Flicker | Lag | Keyframes |\n|---|--:|--:|--:|")
    for name, method in METHODS.items():
        maps, keyframe_fraction = method(images, raw_maps, times)
        changes = [
            np.abs(current - cv2.remap(previous, flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
            for (previous, current), flow in zip(pairwise(maps), flows, strict=True)
        ]
        print(
            f"| {name} | {255 * np.mean(changes):.2f} | {compute_lag(maps, raw_maps):.2f} | {keyframe_fraction:.0%} |"
        )


def report_memory(model, path, frame_count):
    """Loop the start of a clip, so that the content is the same throughout."""
    resident_megabytes, duration = [], Fraction(1, FRAME_RATE)
    with open_source(path) as source:
        images = [resize(frame.pixels, (640, 360)) for frame in islice(source.frames, 20)]
    frames = (Frame(images[index % len(images)], index * duration, duration) for index in range(frame_count))

    def record_memory(*_):
        resident_megabytes.append(psutil.Process().memory_info().rss / 1e6)

    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "long.mp4")
        write_video(VideoSource(frames=frames, frame_rate=1 / duration, time_base=duration), frames, input_path, "mp4")
        popout.predict_video(model, input_path, input_path.with_suffix(".webm"), progress=record_memory)
    print("\n| 360p MP4 to WebM, frames | Peak resident memory, MB |\n|---|--:|")
    for indices in np.array_split(np.arange(frame_count), 4):
        print(f"| {indices[0] + 1} to {indices[-1] + 1} | {np.take(resident_megabytes, indices).max():.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--shots", type=int, default=12, help="the number of simulated shots")
    parser.add_argument("--frames", type=int, default=60, help="the number of frames of each real clip")
    parser.add_argument("--long", type=int, default=600, help="the number of frames for memory use; 0 skips it")
    arguments = parser.parse_args()
    if arguments.long:
        report_memory(popout.load("fast", threads=1), arguments.clips[-1], arguments.long)
    model = popout.load(arguments.model)
    report_simulated_shots(model, arguments.dataset, arguments.shots)
    for path in arguments.clips:
        report_real_clip(model, path, arguments.frames)


if __name__ == "__main__":
    main()
