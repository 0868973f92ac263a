"""How well clicks and boxes select objects.

    python benchmarks/prompts.py composites DUTS-TR [--count N]
    python benchmarks/prompts.py corrections DUTS-TE [--every N] [--names FILE]

`composites` pastes two objects on a background, from the pairs that the prompt head's training holds out.
`corrections` simulates a user who clicks the largest error, on the images where the model's IoU is under 0.5. Finding
them takes a pass over the dataset, so `--names` caches their names.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np

import popout
from popout.datasets import find_pairs, load_pair

HOLDOUT_STRIDE = 10  # as in popout.training.prompts, which needs torch
WIDTH, HEIGHT = 640, 480
MAX_FAILURE_IOU = 0.5
CLICK_COUNTS = (0, 1, 3, 5)


def compute_iou(first, second):
    return np.count_nonzero(first & second) / max(1, np.count_nonzero(first | second))


def find_innermost_point(mask):
    """Return the (x, y) that is farthest from the mask's boundary, and that distance."""
    distances = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    _, distance, _, point = cv2.minMaxLoc(distances)
    return point, distance


def sample_object(rng, pairs):
    """Return the RGBA crop of a single object that is clear of its image's border."""
    while True:
        image, mask = load_pair(pairs[rng.integers(len(pairs))], soft=True)
        count, _, statistics, _ = cv2.connectedComponentsWithStats((mask > 127).view(np.uint8))
        left, top, width, height, _ = statistics[-1]
        if count == 2 and min(left, top, mask.shape[1] - left - width, mask.shape[0] - top - height) > 2:
            scale = rng.uniform(180, 290) / max(width, height)
            return cv2.resize(
                np.dstack([image, mask])[top : top + height, left : left + width], None, fx=scale, fy=scale
            )


def sample_background(rng, pairs):
    """Return a window of an image that contains none of its object."""
    while True:
        image, mask = load_pair(pairs[rng.integers(len(pairs))])
        for _ in range(10):
            top, left = rng.integers(0, np.maximum(1, np.subtract(mask.shape, (135, 180))))
            if not mask[top : top + 135, left : left + 180].any():
                return cv2.resize(image[top : top + 135, left : left + 180], (WIDTH, HEIGHT))


def create_composite(rng, pairs, *, overlap):
    """Return an image and the visible masks of its two objects. With `overlap`, one hides 10 to 40 % of the other."""
    while True:
        objects = [sample_object(rng, pairs) for _ in range(2)]
        for _ in range(30):
            layers = np.zeros((2, HEIGHT, WIDTH, 4), np.uint8)
            for layer, rgba in zip(layers, objects, strict=True):
                top, left = rng.integers(0, np.subtract((HEIGHT, WIDTH), rgba.shape[:2]))
                layer[top : top + rgba.shape[0], left : left + rgba.shape[1]] = rgba
            back, front = layers[..., 3] > 127
            is_apart = not (cv2.dilate(back.view(np.uint8), np.ones((17, 17), np.uint8)) & front).any()
            if 0.1 < (back & front).sum() / back.sum() < 0.4 if overlap else is_apart:
                image = sample_background(rng, pairs).astype(np.float32)
                for layer in layers:
                    image += (layer[..., :3] - image) * (layer[..., 3:] / np.float32(255))
                return image.round().astype(np.uint8), (back & ~front, front)


def benchmark_composites(model, pairs, count):
    pairs = sorted(pairs, key=lambda pair: pair.name)[::HOLDOUT_STRIDE]
    print(f"| Mean IoU, {2 * count} objects | No prompt | Keep it | Remove the other | Box |\n|---|--:|--:|--:|--:|")
    full_seconds, click_seconds = [], []
    for overlap in (False, True):
        rng, scores = np.random.default_rng(overlap), []
        for _ in range(count):
            image, masks = create_composite(rng, pairs, overlap=overlap)
            features = model.extract_features(image)
            for expected, other in (masks, masks[::-1]):
                left, top, width, height = cv2.boundingRect(expected.view(np.uint8))
                keep, remove = ([find_innermost_point(mask)[0]] for mask in (expected, other))
                prompts = {}, {"keep": keep}, {"remove": remove}, {"box": (left, top, left + width, top + height)}
                results = [model.predict(image, features=features, **prompt) for prompt in prompts]
                scores.append([compute_iou(result.mask() > 0, expected) for result in results])
            if len(full_seconds) < 10:
                for seconds, keywords in ((full_seconds, {}), (click_seconds, {"keep": keep, "features": features})):
                    start = time.process_time()
                    model.predict(image, **keywords)
                    seconds.append(time.process_time() - start)
        cells = " | ".join(f"{score:.3f}" for score in np.mean(scores, 0))
        print(f"| {'Overlapping' if overlap else 'Apart'} | {cells} |", flush=True)
    print(
        f"\nA further click takes {np.median(click_seconds) / np.median(full_seconds):.0%} of a prediction's CPU time."
    )


def simulate_clicks(model, image, expected):
    """Return the IoU after 0 to `max(CLICK_COUNTS)` clicks, each at the innermost point of the largest error."""
    features, keep, remove, scores = model.extract_features(image), [], [], []
    for _ in range(max(CLICK_COUNTS) + 1):
        mask = model.predict(image, features=features, keep=keep, remove=remove).mask() > 0
        scores.append(compute_iou(mask, expected))
        (missed, missed_depth), (extra, extra_depth) = map(find_innermost_point, (expected & ~mask, mask & ~expected))
        if missed_depth > extra_depth:
            keep.append(missed)
        elif extra_depth > 0:
            remove.append(extra)
    return scores


def benchmark_corrections(model, pairs, names_path):
    def is_failure(pair):
        image, mask = load_pair(pair)
        return mask.any() and compute_iou(model.predict(image).mask() > 0, mask > 0) < MAX_FAILURE_IOU

    if names_path and names_path.exists():
        names = set(names_path.read_text().splitlines())
        pairs = [pair for pair in pairs if pair.name in names]
    pairs = list(filter(is_failure, pairs))
    if names_path and not names_path.exists():
        names_path.write_text("\n".join(pair.name for pair in pairs))
    scores = np.mean([simulate_clicks(model, image, mask > 0) for image, mask in map(load_pair, pairs)], 0)
    print(f"| Clicks | Mean IoU, {len(pairs)} images |\n|---|--:|")
    for count in CLICK_COUNTS:
        print(f"| {count} | {scores[count]:.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["composites", "corrections"])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=100, help="composites of each kind")
    parser.add_argument("--every", type=int, default=1, help="use one image in this many")
    parser.add_argument("--names", type=Path, help="a file that lists the failures; written if it does not exist")
    arguments = parser.parse_args()
    model, pairs = popout.load(arguments.model, threads=1), find_pairs(arguments.dataset)
    if arguments.benchmark == "composites":
        benchmark_composites(model, pairs, arguments.count)
    else:
        benchmark_corrections(model, pairs[:: arguments.every], arguments.names)


if __name__ == "__main__":
    main()
