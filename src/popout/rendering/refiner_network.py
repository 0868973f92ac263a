"""Runs the two ONNX stages of the matting refiner (`popout.networks.refiner`), the second only in edge tiles."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from popout.images import resize
from popout.rendering.cropping import Box
from popout.rendering.morphology import dilate
from popout.runtime.session import open_session

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
MIN_PROBABILITY = 0.1  # a prior this close to 0 or 1 is confident

# In pixels of the network's input:
SIZE_MULTIPLE = 32
CONTEXT_STRIDE = 4
MAX_EDGE_SHIFT = 48  # further from the prior's edge, the prior decides alone
TILE_SIZE, TILE_OVERLAP = 32, 12
MAX_RUN_LENGTH = 8  # tiles that are merged along each axis


@lru_cache(maxsize=1)
def open_refiner(thread_count: int, process_id: int) -> tuple[Any, Any]:
    """Return the context and detail sessions. `process_id` keeps a forked child from using its parent's threads."""
    context, detail = (WEIGHTS_DIRECTORY / name for name in ("context.onnx", "detail.onnx"))
    return open_session(context, "cpu", thread_count), open_session(detail, "cpu", thread_count)


def find_tiles(is_active: np.ndarray) -> Iterator[Box]:
    """Yield disjoint boxes, in input pixels, that cover the cells of `is_active`. Adjacent tiles are merged."""
    cells = TILE_SIZE // CONTEXT_STRIDE
    remaining = is_active.reshape(len(is_active) // cells, cells, -1, cells).max(axis=(1, 3))
    for top, left in np.argwhere(remaining).tolist():
        if remaining[top, left]:
            width = int(remaining[top, left : left + MAX_RUN_LENGTH].cumprod().sum())
            height = int(remaining[top : top + MAX_RUN_LENGTH, left : left + width].all(axis=1).cumprod().sum())
            remaining[top : top + height, left : left + width] = False
            yield Box(*(TILE_SIZE * index for index in (left, top, left + width, top + height)))


def run_network(rgb: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (4, H, W) coefficients for colors in [0, 1], the unclamped (H, W) alpha, and (6, H / 4, W / 4) colors.

    The sides of `rgb` and `prior` are multiples of SIZE_MULTIPLE.
    """
    context, detail = open_refiner(cv2.getNumThreads(), os.getpid())
    size = prior.shape[1], prior.shape[0]
    inputs = np.stack([*(channel * np.float32(1 / 255) for channel in cv2.split(rgb)), prior])
    halved = np.stack([resize(plane, (size[0] // 2, size[1] // 2)) for plane in inputs])
    estimates, features = context.run(None, {"inputs": halved[None]})
    coarse_alpha = estimates[0, 0]
    coarse_prior = resize(prior, coarse_alpha.shape[::-1])
    is_near_edge = dilate(coarse_prior > MIN_PROBABILITY, MAX_EDGE_SHIFT // CONTEXT_STRIDE)
    is_near_edge &= dilate(coarse_prior < 1 - MIN_PROBABILITY, MAX_EDGE_SHIFT // CONTEXT_STRIDE)
    coarse_alpha = np.where(is_near_edge, coarse_alpha, coarse_prior.round())
    is_active = dilate(coarse_alpha > 0.01, 1) & dilate(coarse_alpha < 0.99, 1)

    alpha = cv2.resize(coarse_alpha.round().clip(0, 1), size, interpolation=cv2.INTER_NEAREST)
    coefficients = np.zeros_like(inputs)
    coefficients[3] = alpha
    for tile in find_tiles(is_active):
        window = tile.expand(TILE_OVERLAP).clip(size)
        cells = Box(*(bound // CONTEXT_STRIDE for bound in window)).slices
        feeds = {
            "inputs": inputs[None, :, *window.slices],
            "estimates": estimates[:, :, *cells],
            "features": features[:, :, *cells],
        }
        top, left = tile.top - window.top, tile.left - window.left
        output = detail.run(None, feeds)[0][0, :, top : top + tile.size[1], left : left + tile.size[0]]
        coefficients[:, *tile.slices] = output
        alpha[tile.slices] = (output[:3] * inputs[:3, *tile.slices]).sum(axis=0) + output[3]
    return coefficients, alpha, estimates[0, 1:7]
