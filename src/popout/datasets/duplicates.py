"""Detection of identical files, and of images that are resized, recompressed or mirrored copies of others."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from hashlib import blake2b
from pathlib import Path

import cv2
import numpy as np

SIGNATURE_SIDE = 24
HIGH_PASS_SIGMA = 3
MIN_CORRELATION = 0.9
MAX_BLOCK_ELEMENTS = 1 << 24  # of the correlation matrix at one time


def find_duplicates(files: Iterable[Path]) -> list[list[Path]]:
    """Return the groups of `files` with identical bytes. Only files that share their size with another are read."""
    return [
        duplicates
        for same_size in _find_collisions(files, lambda file: file.stat().st_size)
        for duplicates in _find_collisions(same_size, lambda file: blake2b(file.read_bytes()).digest())
    ]


def compute_signature(image: np.ndarray) -> np.ndarray:
    """Return a float32 (576,) signature of a uint8 RGB (H, W, 3) or gray (H, W) image, for `find_near_duplicates`.

    It is a high-pass filtered thumbnail of unit length, or close to zero for a flat image, which matches nothing.
    """
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    thumbnail = cv2.resize(gray, (SIGNATURE_SIDE, SIGNATURE_SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    thumbnail -= cv2.GaussianBlur(thumbnail, (0, 0), HIGH_PASS_SIGMA)
    return thumbnail.ravel() / max(float(np.linalg.norm(thumbnail)), 1.0)


def find_near_duplicates(
    queries: np.ndarray, references: np.ndarray, min_correlation: float = MIN_CORRELATION
) -> np.ndarray:
    """Find which images are near-duplicates of others, also when mirrored horizontally.

    Args:
        queries: (N, 576) results of `compute_signature`.
        references: (M, 576) results of `compute_signature`.
        min_correlation: The dot product of two signatures, up to 1, above which they match.

    Returns:
        int64 (N,): for each query, the index of the most similar reference, or -1 if none matches.
    """
    matches = np.full(len(queries), -1, np.int64)
    if not len(references):
        return matches
    thumbnails = np.asarray(references, np.float32).reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE)
    candidates = np.concatenate([thumbnails, thumbnails[..., ::-1]]).reshape(-1, SIGNATURE_SIDE**2)
    block_size = max(MAX_BLOCK_ELEMENTS // len(candidates), 1)
    for start in range(0, len(queries), block_size):
        correlations = np.asarray(queries[start : start + block_size], np.float32) @ candidates.T
        best = correlations.argmax(axis=1)
        is_match = correlations[np.arange(len(best)), best] > min_correlation
        matches[start : start + block_size] = np.where(is_match, best % len(references), -1)
    return matches


def _find_collisions(files: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return [group for group in groups.values() if len(group) > 1]
