"""The dataset-level guard against masks that are nearly all empty or that look inverted."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from popout.datasets.catalog import MaskSource
from popout.datasets.loading import load_mask
from popout.errors import PopoutError
from popout.images import ImageError
from popout.images.mask_labels import MASK_THRESHOLD, compute_border_fraction

MAX_EMPTY_FRACTION = 0.9
MAX_INVERTED_FRACTION = 0.5  # of the nonempty masks; under 0.1 % in DUTS, ECSSD, PASCAL-S and HKU-IS
SAMPLE_SIZE = 32


class MaskStatistics(NamedTuple):
    """The foreground's fraction of all pixels (`area`) and of the pixels on the image border (`border`)."""

    area: float
    border: float

    @property
    def is_inverted(self) -> bool:
        """Whether the foreground covers most of the border, and at least as much of it as of the whole image."""
        return self.border > 0.5 and self.border >= self.area


def compute_mask_statistics(mask: np.ndarray) -> MaskStatistics:
    """Return the statistics of a uint8 (H, W) mask from `load_pair` or `load_mask`."""
    foreground = mask > MASK_THRESHOLD
    return MaskStatistics(np.count_nonzero(foreground) / foreground.size, compute_border_fraction(foreground))


def describe_implausible_masks(statistics: Sequence[MaskStatistics], dataset_name: str = "") -> str | None:
    """Return why the masks with these `statistics` cannot be what their author meant, or None if they can."""
    location = f" in {dataset_name}" if dataset_name else ""
    empty_count = sum(not entry.area for entry in statistics)
    inverted_count = sum(entry.is_inverted for entry in statistics)
    if statistics and empty_count >= MAX_EMPTY_FRACTION * len(statistics):
        return (
            f"{empty_count} of {len(statistics)} masks{location} are empty: no pixel is above {MASK_THRESHOLD} or has "
            "a class label. Save each object as 255 on a background of 0."
        )
    if inverted_count > MAX_INVERTED_FRACTION * (len(statistics) - empty_count):
        return (
            f"{inverted_count} of {len(statistics)} masks{location} look inverted: white covers most of the image "
            "border. Save each object as white (255) on a black (0) background."
        )
    return None


def require_plausible_masks(statistics: Sequence[MaskStatistics], dataset_name: str = "") -> None:
    """Raise a `PopoutError` if the masks with these `statistics` are nearly all empty or look inverted."""
    if message := describe_implausible_masks(statistics, dataset_name):
        raise PopoutError(message)


def check_masks(sources: Iterable[MaskSource], dataset_name: str = "") -> None:
    """Run `require_plausible_masks` before long work. It decodes a sample, and every mask only if the sample fails.

    Unreadable masks are skipped, because the work itself reports them.
    """
    sources = list(sources)
    if describe_implausible_masks(_read_statistics(sources[:: max(len(sources) // SAMPLE_SIZE, 1)])):
        require_plausible_masks(_read_statistics(sources), dataset_name)


def _read_statistics(sources: Sequence[MaskSource]) -> list[MaskStatistics]:
    statistics = []
    for source in sources:
        with suppress(ImageError):
            statistics.append(compute_mask_statistics(load_mask(source).values))
    return statistics
