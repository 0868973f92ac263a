"""Splitting a map into separate objects."""

from collections.abc import Iterator

import cv2
import numpy as np

from popout.inference.regions import Regions, compute_distance
from popout.rendering.morphology import dilate

MIN_OBJECT_FRACTION = 0.05  # of the largest region's area; a smaller region near an object is a fragment of it
MIN_ISOLATED_FRACTION = 0.002  # a smaller region is noise, unless it is near an object
FRAGMENT_DISTANCE_FRACTION = 0.02  # of the map's longer side


def split_objects(probabilities: np.ndarray, mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a copy of `probabilities` for each object in the bool `mask`, largest first, with the others zeroed.

    Soft edges and nearby fragments belong to the nearest object. Objects that touch are one object.
    """
    regions = Regions.from_mask(mask, connectivity=8)
    if len(regions.areas) <= 2:
        yield probabilities
        return
    max_distance = max(2, round(FRAGMENT_DISTANCE_FRACTION * max(mask.shape)))
    relative_areas = regions.areas / regions.areas[1:].max()
    is_object = relative_areas >= MIN_OBJECT_FRACTION
    is_fragment = regions.count_pixels(mask & (compute_distance(regions.create_mask(is_object)) <= max_distance)) > 0
    is_object |= ~is_fragment & (relative_areas >= MIN_ISOLATED_FRACTION)
    is_object[0] = False

    seeds = regions.create_mask(is_object)
    owners = regions.find_nearest_labels(seeds)
    owners[~dilate(regions.create_mask(is_object | is_fragment), max_distance)] = 0
    areas = np.bincount(owners[mask], minlength=len(is_object))
    for index in sorted(np.flatnonzero(is_object), key=lambda index: -areas[index]):
        yield cv2.copyTo(probabilities, (owners == index).view(np.uint8))
