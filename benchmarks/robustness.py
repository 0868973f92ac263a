"""The built-in models on images with two corruptions: low object contrast, and occlusion by bars.

    python benchmarks/robustness.py DUTS-TE --every 100 --figure grid.webp

The figure shows scikit-image's sample images, and the same two corruptions of them.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage import data

import popout
from popout.datasets import find_pairs, load_pair
from popout.images import resize

MODEL_NAMES = ("accurate", "fast", "gscinet", "mfdanet")
TILE_SIZE = 176


def reduce_contrast(rgb, mask):
    """Give the object the mean and the standard deviation of its background's colors."""
    is_object, rgb = mask > 128, rgb.astype(np.float32)
    foreground, background = rgb[is_object], rgb[~is_object]
    gain = np.minimum(background.std(0) / (foreground.std(0) + 1), 1)
    rgb[is_object] = (foreground - foreground.mean(0)) * gain + background.mean(0)
    return rgb.clip(0, 255).astype(np.uint8), mask


def add_occlusion(rgb, mask):
    """Hide a third of the image behind vertical bars of the background's mean color, and remove them from the mask."""
    is_bar = np.arange(mask.shape[1]) * 18 // mask.shape[1] % 3 == 1
    return np.where(is_bar[:, None], rgb[mask <= 128].mean(0).astype(np.uint8), rgb), mask * ~is_bar


CORRUPTIONS = {"original": lambda rgb, mask: (rgb, mask), "low contrast": reduce_contrast, "occluded": add_occlusion}


def print_table(models, pairs):
    samples = list(map(load_pair, pairs))
    print(f"| Weighted F, {len(pairs)} images | {' | '.join(f'`{name}`' for name in MODEL_NAMES)} |")
    print("|---|--:|--:|--:|--:|")
    for label, corrupt in CORRUPTIONS.items():
        images, masks = zip(*(corrupt(*sample) for sample in samples), strict=True)
        scores = [popout.evaluate([model.predict(image).map for image in images], masks) for model in models]
        print(f"| {label} | {' | '.join(f'{score.weighted_f:.3f}' for score in scores)} |", flush=True)


def save_figure(models, path):
    images = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]
    images += [reduce_contrast(images[1], models[0].predict(images[1]).mask())[0]]
    images += [add_occlusion(images[0], models[0].predict(images[0]).mask())[0]]
    labels = np.full((TILE_SIZE * 5, 96, 3), 255, np.uint8)
    for row, name in enumerate(MODEL_NAMES, 1):
        origin = 4, row * TILE_SIZE + TILE_SIZE // 2
        cv2.putText(labels, name, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.6, 0, 1, cv2.LINE_AA)
    columns = [labels]
    for image in images:
        maps = [np.array(model.predict(image).render(kind="map").convert("RGB")) for model in models]
        tiles = (resize(tile, (TILE_SIZE - 4, TILE_SIZE - 4)) for tile in (image, *maps))
        columns.append(np.vstack([np.pad(tile, ((2, 2), (2, 2), (0, 0)), constant_values=255) for tile in tiles]))
    Image.fromarray(np.hstack(columns)).save(path, quality=85)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--every", type=int, default=100, help="use every N-th pair")
    parser.add_argument("--figure", type=Path, help="also save the figure to this file")
    arguments = parser.parse_args()
    models = [popout.load(name) for name in MODEL_NAMES]
    print_table(models, find_pairs(arguments.dataset)[:: arguments.every])
    if arguments.figure:
        save_figure(models, arguments.figure)


if __name__ == "__main__":
    main()
