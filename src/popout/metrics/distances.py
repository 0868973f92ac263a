"""Exact Euclidean distances to the foreground, computed only where weighted F needs them.

A distance transform of the whole image takes longer than all other metrics together. Both functions here are separable
transforms, a pass along the columns and then one along the rows. `ground_truth` is uint8 (H, W), 0 or 255.
"""

from typing import Any

import cv2
import numpy as np

SEARCH_RADIUS = 4  # along an axis, from a pixel within the 7 x 7 blur of the foreground to its nearest foreground pixel
RANKS_PER_DISTANCE = 8  # orders the offsets that have one squared distance
BACKGROUND_RANK = 19 * RANKS_PER_DISTANCE  # above that of the largest squared distance within the blur, 18

MAX_DISTANCE = 96  # larger distances may be overestimated
COLUMN_DISTANCE_CAP = 100  # keeps every sum of squares within int16
SEGMENT_LENGTH = 16
CANDIDATE_COUNT = 18  # columns compared with a segment at once
MAX_BLOCK_SEGMENTS = 2048  # keeps the intermediate arrays in the cache
PADDING = MAX_DISTANCE + SEGMENT_LENGTH

WINDOW_SQUARES = (np.arange(-MAX_DISTANCE, MAX_DISTANCE) ** 2).astype(np.uint16)
POSITIONS = np.arange(SEGMENT_LENGTH, dtype=np.int16)[:, None]
CANDIDATES = np.arange(CANDIDATE_COUNT, dtype=np.int16)[:, None]
CROSS_TERMS = (POSITIONS * (POSITIONS - 2 * CANDIDATES[:, None])).astype(np.int16)  # (candidate, position, 1)


def propagate_nearest_values(values: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return uint8 (H, W) `values` with each background pixel set to the value of its nearest foreground pixel.

    The result is defined within 3 rows and 3 columns of the foreground. Ties go left, then up, as in SciPy.
    """
    # A key has the rank of (distance, tie order) in its high byte and the value in its low byte, so a minimum over
    # shifted keys selects the nearest pixel and carries its value.
    height, width = ground_truth.shape
    stride, radius = width + SEARCH_RADIUS, SEARCH_RADIUS
    channels = cv2.merge([values, ~ground_truth & BACKGROUND_RANK])
    padded = cv2.copyMakeBorder(channels, radius, radius, 0, radius, cv2.BORDER_CONSTANT, value=(0, BACKGROUND_RANK))
    keys, start, size = padded.view("<u2").ravel(), radius * stride, height * stride
    center = keys[start : start + size]
    nearest, shifted = center.copy(), np.empty_like(center)

    def compare_neighbor(step: int, offset: int, tie_rank: int) -> None:
        first = start + step * offset
        increment = (RANKS_PER_DISTANCE * offset**2 + tie_rank) << 8
        add: Any = np.add if abs(offset) < radius else cv2.add  # OpenCV is slower, but saturates where NumPy overflows
        add(keys[first : first + size], increment, shifted)
        np.minimum(nearest, shifted, out=nearest)

    offsets = [offset for offset in range(-radius, radius + 1) if offset]
    for offset in offsets:
        compare_neighbor(stride, offset, tie_rank=int(offset > 0))
    np.bitwise_and(nearest, 0xFEFF, out=center)  # clears the tie rank
    np.add(center, 3 << 8, out=nearest)
    for offset in offsets:
        compare_neighbor(1, offset, tie_rank=3 + max(-3, offset))
    return nearest.astype(np.uint8).reshape(height, stride)[:, :width]


def compute_segment_distances(
    ground_truth: np.ndarray, rows: np.ndarray, columns: np.ndarray, foreground_columns: slice = slice(None)
) -> np.ndarray:
    """Return the squared distances to the foreground along horizontal segments, int16 (`SEGMENT_LENGTH`, N).

    Segment n starts at (rows[n], columns[n]), in row-major order. Distances up to `MAX_DISTANCE` are exact.
    `foreground_columns` must contain the whole foreground.
    """
    height, width = ground_truth.shape
    stride = width + PADDING  # the padding at the end of a row is also that before the next row
    squares = np.full((height + 2) * stride, COLUMN_DISTANCE_CAP**2, np.uint16)
    distances = _compute_column_distances(ground_truth[:, foreground_columns]).astype(np.uint16)
    np.multiply(distances, distances, out=squares.reshape(-1, stride)[1:-1, :width][:, foreground_columns])
    starts = (rows + 1) * stride + columns
    blocks = range(0, len(starts), MAX_BLOCK_SEGMENTS)
    return np.concatenate([_minimize_along_rows(squares, starts[i : i + MAX_BLOCK_SEGMENTS]) for i in blocks], axis=1)


def _compute_column_distances(ground_truth: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the foreground in its own column, uint8 (H, W), up to `COLUMN_DISTANCE_CAP`."""
    distances = ~ground_truth & COLUMN_DISTANCE_CAP
    shifted = np.empty_like(distances)
    for step in (1, 2, 4, 8, 16, 32, 64):
        np.add(distances, step, out=shifted)
        np.minimum(distances[step:], shifted[:-step], out=distances[step:])
        np.minimum(distances[:-step], shifted[step:], out=distances[:-step])
    return distances


def _minimize_along_rows(squares: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return min over k of squares[k] + (k - x)², for each x in the segments at the flat indices `starts`.

    The best k never decreases with x. A full search at both ends of a segment therefore bounds it for the pixels
    between them, usually to no more than `CANDIDATE_COUNT` columns.
    """
    is_last = np.append(starts[1:] != starts[:-1] + SEGMENT_LENGTH, True)  # otherwise the next segment starts there
    ends = np.concatenate([starts, starts[is_last] + SEGMENT_LENGTH]) - MAX_DISTANCE
    windows = _view_windows(squares, len(WINDOW_SQUARES))[ends]
    windows += WINDOW_SQUARES
    best_columns = ends + windows.argmin(axis=1)
    first_columns, last_columns = best_columns[: len(starts)], np.append(best_columns[1 : len(starts)], 0)
    last_columns[is_last] = best_columns[len(starts) :]

    extra_counts = (last_columns - first_columns) // CANDIDATE_COUNT
    extra = np.repeat(np.arange(len(starts)), extra_counts)  # segments that need further sets of candidates
    extra_columns = first_columns[extra] + CANDIDATE_COUNT * (extra_counts.cumsum()[extra] - np.arange(len(extra)))
    columns = np.concatenate([first_columns, extra_columns])
    offsets = (columns - np.concatenate([starts, starts[extra]])).astype(np.int16)

    # (offset + candidate - position)² is expanded so that only one addition has all three axes.
    costs = (offsets + CANDIDATES) ** 2
    costs += _view_windows(squares, CANDIDATE_COUNT)[columns].T.view(np.int16)
    distances = (costs[:, None] + CROSS_TERMS).min(axis=0) - 2 * POSITIONS * offsets
    indices = extra + distances.shape[1] * np.arange(SEGMENT_LENGTH)[:, None]
    np.minimum.at(distances.ravel(), indices.ravel(), distances[:, len(starts) :].ravel())
    return distances[:, : len(starts)]


def _view_windows(array: np.ndarray, length: int) -> np.ndarray:
    """Return `sliding_window_view(array, length)`, without its overhead per call."""
    return np.ndarray((len(array) - length + 1, length), array.dtype, array, strides=array.strides * 2)
