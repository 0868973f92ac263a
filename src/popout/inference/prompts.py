"""Points and boxes that choose objects, and how they change a saliency map."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import cv2
import numpy as np

from popout.errors import UsageError
from popout.images import resize
from popout.images.resizing import fit_within
from popout.inference.regions import Regions
from popout.parsing import parse_box, parse_point
from popout.rendering.morphology import dilate

Points: TypeAlias = Iterable[Sequence[float] | str] | np.ndarray
BoxLike: TypeAlias = Sequence[float] | str | np.ndarray

MAX_POINT_COUNT = 256
MAX_REGION_SIDE = 1024  # regions of a larger map are labeled at this size
MIN_KEPT_COVERAGE, MAX_DROPPED_COVERAGE = 0.9, 0.1
MAX_REMOVED_COVERAGE = 0.03  # with remove points alone, what remains of a region may be a small object
CLICK_TOLERANCE_FRACTION = 0.008  # of the map's longer side: a click may miss a thin stroke by this much


@dataclass(frozen=True, eq=False)
class Prompts:
    """Validated prompts, as fractions of the image's width and height.

    Attributes:
        points: float32 (P, 2), as (x, y).
        labels: float32 (P,): 1 keeps and -1 removes.
        box: float32 (4,) as (left, top, right, bottom), or None.
    """

    points: np.ndarray
    labels: np.ndarray
    box: np.ndarray | None

    @classmethod
    def parse(cls, keep: Points, remove: Points, box: BoxLike | None, image_size: tuple[int, int]) -> Self | None:
        """Return prompts from pixel coordinates, or None if there are none. A box is clipped to the image."""
        keep_points, remove_points = parse_points(keep, "keep", image_size), parse_points(remove, "remove", image_size)
        if box is None and not keep_points and not remove_points:
            return None
        if conflicts := set(keep_points) & set(remove_points):
            raise UsageError(f"The point {min(conflicts)} is in both keep and remove.")
        bounds = None if box is None else np.divide(parse_box(box), image_size * 2, dtype=np.float32).clip(0, 1)
        if bounds is not None and (bounds[2:] <= bounds[:2]).any():
            raise UsageError(f"The box {box} is outside the image, which is {image_size[0]} x {image_size[1]} pixels.")
        points = (np.reshape(keep_points + remove_points, (-1, 2)) + 0.5) / image_size
        labels = [1] * len(keep_points) + [-1] * len(remove_points)
        return cls(points.astype(np.float32), np.array(labels, np.float32), bounds)

    @property
    def is_remove_only(self) -> bool:
        return self.box is None and not (self.labels > 0).any()

    def get_pixels(self, label: int, shape: tuple[int, ...]) -> list[tuple[int, int]]:
        """Return the (x, y) of the points with `label` in a map of `shape`."""
        pixels = np.minimum(self.points[self.labels == label] * shape[::-1], np.subtract(shape[::-1], 1))
        return [(int(x), int(y)) for x, y in pixels]

    def create_box_mask(self, shape: tuple[int, ...], margin: float = 0) -> np.ndarray:
        """Return a bool mask of `shape` for the box, grown by `margin` times its size. With no box it is empty."""
        mask = np.zeros(shape, bool)
        if self.box is not None:
            start, end = self.box.reshape(2, 2) * shape[::-1]
            left, top = np.floor(start - margin * (end - start)).clip(0).astype(int)
            right, bottom = np.ceil(end + margin * (end - start)).astype(int)
            mask[top:bottom, left:right] = True
        return mask


def parse_points(points: Points | None, name: str, image_size: tuple[int, int]) -> list[tuple[int, int]]:
    if points is None:
        return []
    items = list(points) if isinstance(points, Iterable) and not isinstance(points, str) else None
    if items is None or not all(isinstance(item, Iterable) for item in items):
        raise UsageError(f"{name} must be a list of (x, y) points, such as [(120, 80)], not {points!r}.")
    if len(items) > MAX_POINT_COUNT:
        raise UsageError(f"{name} has {len(items)} points, and the limit is {MAX_POINT_COUNT}.")
    parsed, (width, height) = [parse_point(item) for item in items], image_size
    for x, y in parsed:
        if not (0 <= x < width and 0 <= y < height):
            raise UsageError(f"The {name} point ({x}, {y}) is outside the image, which is {width} x {height} pixels.")
    return parsed


def find_clicked_regions(regions: Regions, pixels: list[tuple[int, int]]) -> np.ndarray:
    """Return which regions are under a pixel, or are the nearest one within the click tolerance."""
    is_clicked = np.zeros(len(regions.areas), bool)
    radius = max(1, round(CLICK_TOLERANCE_FRACTION * max(regions.labels.shape)))
    for x, y in pixels:
        left, top = max(0, x - radius), max(0, y - radius)
        window = regions.labels[top : y + radius + 1, left : x + radius + 1]
        rows, columns = np.nonzero(window)
        if len(rows):
            nearest = np.argmin(np.hypot(columns + left - x, rows + top - y))
            is_clicked[window[rows[nearest], columns[nearest]]] = True
    return is_clicked


def find_prompted_pixels(mask: np.ndarray, prompts: Prompts) -> np.ndarray:
    """Return the pixels near the bool `mask` that it connects to a keep point or the box, across narrow gaps."""
    groups = Regions.from_mask(dilate(mask, max(1, round(CLICK_TOLERANCE_FRACTION * max(mask.shape)))), connectivity=8)
    has_keep = find_clicked_regions(groups, prompts.get_pixels(1, mask.shape))
    return groups.create_mask(has_keep | (groups.count_pixels(prompts.create_box_mask(mask.shape)) > 0))


def apply_selection(
    probabilities: np.ndarray, selection: np.ndarray, prompts: Prompts, *, is_exact: bool, can_grow: bool
) -> np.ndarray:
    """Combine the prompt head's coarse `selection` with the finer map that was computed without prompts.

    A region of `probabilities` that is selected or rejected as a whole keeps its own edges or disappears without a rim.

    Args:
        probabilities: float32 map without prompts, of any size.
        selection: float32 output of the prompt head.
        prompts: The prompts of `selection`.
        is_exact: Whether the regions come from a flat background or a cut-out. A prompt selects those as a whole.
        can_grow: Whether the result may include pixels that `probabilities` excludes.
    """
    full_size = probabilities.shape[1], probabilities.shape[0]
    size = fit_within(full_size, MAX_REGION_SIDE)
    mask, selection = resize(probabilities, size) > 0.5, resize(selection, size)
    regions = Regions.from_mask(mask, connectivity=8)
    has_keep, has_remove = (find_clicked_regions(regions, prompts.get_pixels(label, mask.shape)) for label in (1, -1))
    if (prompts.labels > 0).any():
        selection = selection * find_prompted_pixels(mask | (selection > 0.5), prompts)
    if is_exact:
        box_coverage = regions.count_pixels(mask & prompts.create_box_mask(mask.shape)) / np.maximum(regions.areas, 1)
        is_chosen = has_keep | (box_coverage >= MIN_KEPT_COVERAGE) | prompts.is_remove_only
        is_cut_by_box = ~is_chosen & (box_coverage > MAX_DROPPED_COVERAGE)
        is_kept, is_dropped = is_chosen & ~has_remove, ~has_keep & ~is_cut_by_box & (has_remove | ~is_chosen)
    else:
        coverage = regions.count_pixels(mask & (selection > 0.5)) / np.maximum(regions.areas, 1)
        is_kept = ~has_remove & ((coverage >= MIN_KEPT_COVERAGE) | prompts.is_remove_only)
        max_coverage = MAX_REMOVED_COVERAGE if prompts.is_remove_only else MAX_DROPPED_COVERAGE
        is_dropped = ~has_keep & ~is_kept & (coverage <= max_coverage)

    weights = selection
    if mask.any():
        owners = regions.find_nearest_labels(mask)
        is_near = dilate(mask, max(size) // 50)
        weights = np.where(is_kept.take(owners) & is_near, np.float32(1), selection * ~is_dropped.take(owners))
    combined = probabilities * resize(weights, full_size)
    if can_grow and not prompts.is_remove_only and not (is_exact and is_kept[1:].any()):
        radius = max(1, max(size) // 300)
        # Slivers along the map's edge are the head's imprecision. Thicker additions are objects or parts.
        cores = ~dilate(mask | (selection <= 0.5), radius)
        additions = selection * (dilate(cores, 4 * radius) | ~dilate(mask, 2 * radius))
        combined = cv2.max(combined, resize(additions, full_size))
    return combined
