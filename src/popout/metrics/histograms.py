"""The pixel-value histograms of a prediction on the background and on the foreground of its ground truth."""

from dataclasses import dataclass

import cv2
import numpy as np

EPS = 2.0**-52
MAX_EXACT_COUNT = 1 << 24  # OpenCV returns counts as float32


@dataclass(frozen=True)
class Histograms:
    """A prediction after min-max normalization, its ground truth, and their histograms. Images are uint8 (H, W).

    Attributes:
        prediction: The pixel values minus their minimum, so that 0 stands for 0 and `span` for 1.
        ground_truth: 0 or 255.
        background_error: `prediction` on the background, and 0 on the foreground.
        box: The rows and columns of the foreground's bounding box, which is empty if the foreground is.
        box_truth: `ground_truth[box]`, contiguous.
        span: The range of the pixel values, or 255 for a constant prediction, which is not normalized.
        normalized_values: float64 (256,): the number that each value of `prediction` stands for.
        counts: int64 (2, 256): how often each value occurs on the background and on the foreground.
        foreground_count: The number of foreground pixels.
    """

    prediction: np.ndarray
    ground_truth: np.ndarray
    background_error: np.ndarray
    box: tuple[slice, slice]
    box_truth: np.ndarray
    span: int
    normalized_values: np.ndarray
    counts: np.ndarray
    foreground_count: int

    @property
    def pixel_count(self) -> int:
        return self.prediction.size

    def compute_pixelwise_mean(self, region: tuple[slice, ...] = ()) -> float:
        """Return the normalized mean with the rounding of a pixelwise sum, which decides ties in PySODMetrics."""
        return float(self.normalized_values[self.prediction][region].mean())


def compute_histograms(prediction: np.ndarray, ground_truth: np.ndarray) -> Histograms:
    """Return the histograms of a uint8 (H, W) `prediction` against a `ground_truth` of 0 and 255."""
    minimum, maximum = map(int, cv2.minMaxLoc(prediction)[:2])
    if minimum == maximum:
        minimum, maximum = 0, 255
    span = maximum - minimum
    prediction = prediction - minimum if minimum else prediction
    unit_values = np.arange(minimum, minimum + 256) / 255
    normalized_values = (unit_values - minimum / 255) / (maximum / 255 - minimum / 255)

    left, top, width, height = cv2.boundingRect(ground_truth)
    box = slice(top, top + height), slice(left, left + width)
    background_error = cv2.subtract(prediction, ground_truth)
    box_truth = ground_truth[box].copy()
    foreground_count = cv2.countNonZero(box_truth) if width else 0
    foreground_error = span - prediction[box]
    foreground_error &= box_truth
    counts = np.zeros((2, 256), np.int64)
    counts[0] = _count_errors(background_error, prediction.size - foreground_count)
    counts[1, span::-1] = _count_errors(foreground_error, foreground_count)[: span + 1]
    return Histograms(
        prediction, ground_truth, background_error, box, box_truth, span, normalized_values, counts, foreground_count
    )


def _count_errors(error: np.ndarray, region_size: int) -> np.ndarray:
    """Return the int64 (256,) histogram of `error` within a region of `region_size` pixels, outside which it is 0.

    Most pixels have no error, and skipping them eight at a time is several times faster than counting them.
    """
    pixels = error.ravel()
    word_end = len(pixels) // 8 * 8
    words = pixels[:word_end].view(np.uint64)
    remaining = words.take((words != 0).nonzero()[0]).view(np.uint8)
    counts = np.bincount(pixels[word_end:], minlength=256)
    for start in range(0, len(remaining), MAX_EXACT_COUNT):
        block = remaining[None, start : start + MAX_EXACT_COUNT]
        counts += cv2.calcHist([block], [0], None, [256], [0, 256]).ravel().astype(np.int64)
    counts[0] = region_size - counts[1:].sum()
    return counts
