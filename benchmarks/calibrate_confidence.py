"""Fit the confidence calibration of built-in models, and write it into the package. Rerun it when weights change.

    python benchmarks/calibrate_confidence.py DUTS-TR MODEL... [--held-out N]

It uses the validation pairs that training holds out. Few of those fail, so each also has a degraded variant.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import spearmanr

import popout
from popout.datasets import exclude_pairs, find_pairs, load_pair, split
from popout.inference.confidence import CALIBRATION_PATH, compute_map_statistics, read_calibrations
from popout.training.recipe import DUTS_TR_EXCLUDED_NAMES

VARIANT_WEIGHT = 0.3
L2_PENALTY = 3e-4
FOLD_COUNT = 5


def reduce_contrast(rng, image, mask, other):
    """Move the object's colors toward the background's, and blur the image."""
    pixels, is_inside = image.astype(np.float32), mask > 0
    foreground, background = pixels[is_inside], pixels[~is_inside]
    pixels[is_inside] = (foreground - foreground.mean(0)) * rng.uniform(0.3, 0.8) + background.mean(0)
    return cv2.GaussianBlur(pixels.clip(0, 255).astype(np.uint8), (0, 0), rng.uniform(0.5, 2.5)), mask


def crop_off_center(rng, image, mask, other):
    height, width = (np.array(mask.shape) * rng.uniform(0.45, 0.7)).astype(int)
    top, left = rng.integers(0, np.subtract(mask.shape, (height, width)))
    return image[top : top + height, left : left + width], mask[top : top + height, left : left + width]


def add_second_object(rng, image, mask, other):
    """Paste another image's object behind this one's. Labelers disagree on such objects, so it is salient at random."""
    scale = rng.uniform(0.3, 0.8)
    matrix = np.column_stack([scale * np.eye(2), rng.uniform(0, 1 - scale, 2) * mask.shape[::-1]])
    other_image, other_mask = (cv2.warpAffine(array, matrix, mask.shape[::-1]) for array in other)
    is_pasted = (other_mask > 127) & (mask == 0)
    return np.where(is_pasted[..., None], other_image, image), mask | np.uint8(255) * is_pasted * (rng.random() < 0.5)


def collect_samples(model, pairs):
    """Return the statistics, IoU, weight and pair index of each sample in which the model finds a subject."""
    rng, rows = np.random.default_rng(0), []
    for index, pair in enumerate(pairs):
        original = load_pair(pair)
        degrade = (reduce_contrast, crop_off_center, add_second_object)[index % 3]
        variant = degrade(rng, *original, load_pair(pairs[index - len(pairs) // 2]))
        for (image, mask), weight in ((original, 1.0), (variant, VARIANT_WEIGHT)):
            probabilities = model.predict_probabilities([np.ascontiguousarray(image)])[0]
            predicted = cv2.resize(probabilities, mask.shape[::-1]) > 0.5
            if predicted.any() and mask.any():
                iou = (predicted & (mask > 0)).sum() / (predicted | (mask > 0)).sum()
                rows.append((compute_map_statistics(probabilities), iou, weight, index))
    return map(np.array, zip(*rows, strict=True))


def fit_calibration(statistics, ious, weights):
    """Return the coefficients of a logistic regression whose target is the IoU."""
    mean, std = statistics[:, 1:].mean(0), statistics[:, 1:].std(0) + 1e-6
    standardized = (statistics[:, 1:] - mean) / std

    def compute_loss(coefficients):
        logits = coefficients[0] + standardized @ coefficients[1:]
        cross_entropy = np.average(np.logaddexp(0, logits) - ious * logits, weights=weights)
        return cross_entropy + L2_PENALTY * np.square(coefficients[1:]).sum()

    intercept, *slopes = minimize(compute_loss, np.zeros(statistics.shape[1])).x
    return np.array([intercept - (slopes * mean / std).sum(), *(slopes / std)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--held-out", type=int, default=240, help="the number of validation pairs in training")
    arguments = parser.parse_args()
    pairs = split(
        exclude_pairs(find_pairs(arguments.dataset), DUTS_TR_EXCLUDED_NAMES, strict=False), arguments.held_out, 0
    )[1]
    calibrations = dict(read_calibrations())
    for model in map(popout.load, arguments.models):
        statistics, ious, weights, indices = collect_samples(model, pairs)
        estimates = np.empty_like(ious)
        for is_fold in indices % FOLD_COUNT == np.arange(FOLD_COUNT)[:, None]:
            coefficients = fit_calibration(statistics[~is_fold], ious[~is_fold], weights[~is_fold])
            estimates[is_fold] = expit(statistics[is_fold] @ coefficients)
        is_original = weights == 1
        print(
            f"{model.name}, cross-validated on {is_original.sum()} images: mean IoU {ious[is_original].mean():.3f}, "
            f"mean confidence {estimates[is_original].mean():.3f}, "
            f"Spearman correlation {spearmanr(estimates[is_original], ious[is_original]).statistic:.3f}"
        )
        calibrations[model.name] = tuple(fit_calibration(statistics, ious, weights).round(4).tolist())
        lines = [f"  {json.dumps(name)}: {json.dumps(values)}" for name, values in sorted(calibrations.items())]
        CALIBRATION_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
