"""Bootstrap confidence intervals and paired permutation tests for means over images. Both are seeded."""

from collections.abc import Iterator
from contextlib import suppress
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from popout.errors import UsageError

RESAMPLES = 2000
MAX_BLOCK_ELEMENTS = 1 << 18


class Interval(NamedTuple):
    """The bounds of a confidence interval."""

    low: float
    high: float


class Difference(NamedTuple):
    """The mean of first minus second, its confidence interval, and the two-sided p-value."""

    mean: float
    low: float
    high: float
    p_value: float


def interval(values: ArrayLike, *, confidence: float = 0.95, resamples: int = RESAMPLES, seed: int = 0) -> Interval:
    """Return the percentile bootstrap interval of the mean of `values`.

    Args:
        values: One finite value per image, as `Scores.column` returns them.
        confidence: The coverage, between 0 and 1.
        resamples: The number of bootstrap samples.
        seed: The seed of the random generator.

    Raises:
        UsageError: An argument is empty or out of range.
    """
    _check_options(confidence, resamples)
    sample, rng = _convert_sample(values), np.random.default_rng(seed)
    means = [
        sample[rng.integers(len(sample), size=shape)].mean(axis=1)
        for shape in _iterate_block_shapes(resamples, len(sample))
    ]
    low, high = np.quantile(np.concatenate(means), [(1 - confidence) / 2, (1 + confidence) / 2])
    return Interval(float(low), float(high))


def paired_test(
    first: ArrayLike, second: ArrayLike, *, confidence: float = 0.95, resamples: int = RESAMPLES, seed: int = 0
) -> Difference:
    """Compare two methods' per-image values for the same images, in the same order.

    The p-value is the fraction of random sign flips of the differences whose mean is at least as far from 0 as the
    observed mean. It is at least 1 / (resamples + 1). The other arguments and the errors are those of `interval`.
    """
    _check_options(confidence, resamples)
    first, second = _convert_sample(first), _convert_sample(second)
    if len(first) != len(second):
        raise UsageError(f"A paired test needs the same images on both sides, not {len(first)} and {len(second)}.")
    differences, rng = first - second, np.random.default_rng(seed)
    flipped = [
        (rng.choice([-1.0, 1.0], shape) * differences).mean(axis=1)
        for shape in _iterate_block_shapes(resamples, len(differences))
    ]
    extreme_count = int(np.count_nonzero(np.abs(np.concatenate(flipped)) >= abs(differences.mean()) * (1 - 1e-9)))
    low, high = interval(differences, confidence=confidence, resamples=resamples, seed=seed)
    return Difference(float(differences.mean()), low, high, (extreme_count + 1) / (resamples + 1))


def _convert_sample(values: ArrayLike) -> np.ndarray:
    with suppress(TypeError, ValueError):
        sample = np.asarray(values, dtype=np.float64)
        if sample.ndim == 1 and sample.size and np.isfinite(sample).all():
            return sample
    raise UsageError("Expected one finite number for each image, and at least one image.")


def _check_options(confidence: float, resamples: int) -> None:
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise UsageError(f"`confidence` must be between 0 and 1, not {confidence!r}.")
    if not isinstance(resamples, Integral) or resamples < 1:
        raise UsageError(f"`resamples` must be a positive integer, not {resamples!r}.")


def _iterate_block_shapes(resamples: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield the shapes (rows, size) of the random draws, so that memory does not grow with their product."""
    step = max(MAX_BLOCK_ELEMENTS // size, 1)
    return ((min(step, resamples - start), size) for start in range(0, resamples, step))
