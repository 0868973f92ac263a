"""Classifying pixels by the color histograms of an image's own foreground and background."""

import cv2
import numpy as np

BIN_COUNT = 32  # for each channel


def compute_log_likelihood_ratio(rgb: np.ndarray, foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return float32 (H, W): the log ratio of each color's likelihoods under the two non-empty bool masks."""
    bins = np.ravel_multi_index(tuple(cv2.split(rgb // (256 // BIN_COUNT))), (BIN_COUNT,) * 3)
    return np.log(estimate_color_density(bins[foreground]) / estimate_color_density(bins[background])).take(bins)


def estimate_color_density(bins: np.ndarray) -> np.ndarray:
    """Return the smoothed float32 frequency of each color bin."""
    histogram = np.bincount(bins, minlength=BIN_COUNT**3).reshape((BIN_COUNT,) * 3) / len(bins)
    kernel = np.eye(BIN_COUNT) * 0.7 + (np.eye(BIN_COUNT, k=1) + np.eye(BIN_COUNT, k=-1)) * 0.15
    smoothed = np.einsum("ijk,ia,jb,kc->abc", histogram, kernel, kernel, kernel, optimize=True)
    return (smoothed.ravel() + 1 / BIN_COUNT**3).astype(np.float32)
