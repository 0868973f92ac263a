"""Measures the alpha error and the time of matting.

    python benchmarks/edges.py mattes DATASET             real images with a measured alpha
    python benchmarks/edges.py composites LARGE_IMAGES    generated shapes with a known alpha and foreground
    python benchmarks/edges.py saliency DATASET           the alpha, scored as a saliency map
    python benchmarks/edges.py time LARGE_IMAGES          a default cut-out at 12 megapixels, from JPEG to PNG

`time` uses only the documented API, so the Python of an earlier release can run it too.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

import popout

SHAPES = ("hard", "defocused", "hairy", "thin")
METHODS = ("unrefined", "closed form", "refiner")
MAP_SIDE = 308


def read_resized(path: Path, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), size))


def list_jpegs(directory: Path) -> list[Path]:
    return sorted(directory.glob("*.jpg"))


def create_cutouts(result: popout.Result) -> list[np.ndarray]:
    """Return the RGBA cut-out of each of METHODS."""
    segmentation = result.segmentation
    unrefined = segmentation.extract_foreground(refine=False)
    return [unrefined, replace(segmentation, matting="closed_form").rgba, segmentation.rgba]


def find_edge_band(alpha: np.ndarray, side: int) -> np.ndarray:
    """Return where the true alpha is between 0.02 and 0.98, dilated by a square of `side` pixels."""
    return cv2.dilate(((alpha > 0.02) & (alpha < 0.98)).view(np.uint8), np.ones((side, side), np.uint8)) > 0


def downscale_alpha(alpha: np.ndarray) -> np.ndarray:
    return cv2.resize(alpha, (MAP_SIDE, MAP_SIDE), interpolation=cv2.INTER_AREA)


def print_table(headers: list[str], rows: dict[str, list]) -> None:
    print(f"| {' | '.join(headers)} |\n|---|{'---:|' * (len(headers) - 1)}")
    for name, values in rows.items():
        print(f"| {name} | {len(values)} | {' | '.join(f'{value:.3f}' for value in np.mean(values, axis=0))} |")


def measure_mattes(model: popout.Model, arguments: argparse.Namespace) -> None:
    errors = defaultdict(list)
    for path in sorted((arguments.directory / "images").iterdir())[:: arguments.every]:
        alpha = np.asarray(Image.open(arguments.directory / "masks" / path.name).convert("L")) / np.float32(255)
        band, predicted = find_edge_band(alpha, 11), model.predict(path, detail=arguments.detail)
        outline = (cv2.GaussianBlur(downscale_alpha(alpha), (0, 0), 1) > 0.5).astype(np.float32)
        for name, result in ((model.name, predicted), ("true outline", popout.Result(predicted.image, outline))):
            errors[name].append([np.abs(rgba[..., 3] / 255 - alpha)[band].mean() for rgba in create_cutouts(result)])
        print(path.name, *(f"{error:.3f}" for error in errors[model.name][-1]))
    print_table(["Map", "Images", *METHODS], errors)


def draw_alpha(shape: str, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return the float32 (H, W) alpha of a lobed blob with a sharp edge, a defocused one, fur, or thin limbs."""
    angles = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    lobes = sum(rng.uniform(0, 0.3) / n * np.cos(n * angles + rng.uniform(0, 7)) for n in range(2, 24))
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    outline = np.array(size) / 2 + 0.28 * min(size) * (1 + lobes[:, None]) * directions
    canvas = np.zeros((2 * size[1], 2 * size[0]), np.uint8)
    cv2.fillPoly(canvas, [np.int32(2 * outline)], 255)
    count, length, thickness = {"hairy": (2500, 0.025, 3), "thin": (30, 0.1, 30)}.get(shape, (0, 0, 0))
    for root in rng.integers(len(angles), size=count):
        heading = angles[root] + rng.normal(0, 0.4) + np.cumsum(rng.normal(0, 0.12, 8))
        steps = np.stack([np.cos(heading), np.sin(heading)], axis=1) * length * min(size) * rng.uniform(0.3, 1.5) / 8
        strand = outline[root] + np.cumsum(steps, axis=0) - steps[0]
        cv2.polylines(canvas, [np.int32(2 * strand)], False, 255, int(rng.integers(1, thickness + 1)))
    alpha = cv2.resize(canvas, size, interpolation=cv2.INTER_AREA) / np.float32(255)
    return cv2.GaussianBlur(alpha, (0, 0), 4 if shape == "defocused" else 0.6)


def create_composites(directory: Path, count: int) -> Iterator[tuple[str, bytes, np.ndarray, np.ndarray]]:
    """Yield the shape's name, a noisy JPEG of the composite, its true alpha and its true foreground."""
    rng, paths, size = np.random.default_rng(0), list_jpegs(directory), (2400, 1600)
    for index in range(count):
        foreground, background = (read_resized(paths[i], size) for i in rng.choice(len(paths), 2, replace=False))
        shape = SHAPES[index % len(SHAPES)]
        alpha = draw_alpha(shape, size, rng)
        noise = 2 * rng.standard_normal(foreground.shape, np.float32)
        pixels = (cv2.blendLinear(foreground, background, alpha, 1 - alpha) + noise).round().clip(0, 255)
        yield shape, cv2.imencode(".jpg", pixels.astype(np.uint8)[..., ::-1])[1].tobytes(), alpha, foreground


def compute_band_errors(rgba: np.ndarray, alpha: np.ndarray, foreground: np.ndarray) -> tuple[float, float]:
    """Return the mean absolute error of alpha, and of the cut-out's colors over black and over white, from 0 to 1."""
    band = find_edge_band(alpha, 25)
    estimate, true_alpha = rgba[band] / 255, alpha[band][:, None]
    alpha_error = estimate[:, 3:] - true_alpha
    error_on_black = estimate[:, :3] * estimate[:, 3:] - foreground[band] / 255 * true_alpha
    return np.abs(alpha_error).mean(), (np.abs(error_on_black) + np.abs(error_on_black - alpha_error)).mean() / 2


def measure_composites(model: popout.Model, arguments: argparse.Namespace) -> None:
    errors = defaultdict(list)
    for shape, jpeg, alpha, foreground in create_composites(arguments.directory, arguments.count):
        predicted = model.predict(jpeg, detail=arguments.detail)
        downscaled = popout.Result(predicted.image, downscale_alpha(alpha), detail=arguments.detail)
        for name, result in ((model.name, predicted), ("downscaled true alpha", downscaled)):
            if (cv2.absdiff(result.map, alpha) > 0.5).mean() < 0.02:  # otherwise the map shows another object
                pairs = [compute_band_errors(rgba, alpha, foreground) for rgba in create_cutouts(result)]
                errors[f"{name}, {shape}"].append(np.transpose(pairs).ravel())
    headers = [f"{quantity}: {method}" for quantity in ("Alpha", "Color") for method in METHODS]
    print_table(["Map and edge", "Composites", *headers], dict(sorted(errors.items())))


def measure_saliency(model: popout.Model, arguments: argparse.Namespace) -> None:
    unrefined, refined = popout.Accumulator(), popout.Accumulator()
    for pair in popout.datasets.find_pairs(arguments.directory)[:: arguments.every]:
        rgb, mask = popout.datasets.load_pair(pair)
        result = model.predict(rgb, detail=arguments.detail)
        unrefined.update(cv2.convertScaleAbs(result.map, alpha=255), mask)
        refined.update(result.segmentation.alpha, mask)
    before, after = unrefined.compute(), refined.compute()
    print(f"| {before.images} images | Map | Refined alpha | Change (95 % interval) |\n|---|---:|---:|---:|")
    for metric in ("weighted_f", "mae", "s_measure"):
        changes = after.column(metric) - before.column(metric)
        low, high = popout.metrics.interval(changes)
        cells = f"{getattr(before, metric):.4f} | {getattr(after, metric):.4f}"
        print(f"| {metric} | {cells} | {changes.mean():+.4f} ({low:+.4f} to {high:+.4f}) |")


def measure_time(model: popout.Model, arguments: argparse.Namespace) -> None:
    durations = {}
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.jpg"), Path(directory, "output.png")
        for path in list_jpegs(arguments.directory)[:: arguments.every]:
            Image.fromarray(read_resized(path, (4240, 2830))).save(input_path, quality=92)
            trials = []
            for _ in range(3):
                start = np.array([time.perf_counter(), time.process_time()])
                model.predict(input_path).save(output_path)
                trials.append([time.perf_counter(), time.process_time()] - start)
            durations[path.name] = [np.min(trials, axis=0)]
    durations["mean"] = [values[0] for values in durations.values()]
    print_table(["Input", "Images", "Wall time (s)", "CPU time (s)"], durations)


if __name__ == "__main__":
    modes = {
        "mattes": measure_mattes,
        "composites": measure_composites,
        "saliency": measure_saliency,
        "time": measure_time,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--detail", choices=["standard", "high"], default="standard")
    parser.add_argument("--every", type=int, default=1, help="use every Nth image")
    parser.add_argument("--count", type=int, default=16, help="the number of composites")
    arguments = parser.parse_args()
    modes[arguments.mode](popout.load(arguments.model), arguments)
