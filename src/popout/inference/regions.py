"""Connected components of masks, and distances from them."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Regions:
    """Connected components. Index 0 is the complement, and each property has one entry for each index."""

    labels: np.ndarray  # int32 (H, W)
    statistics: np.ndarray  # int32 (count, 5): left, top, width, height, area

    @classmethod
    def from_mask(cls, mask: np.ndarray, connectivity: int) -> "Regions":
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=connectivity)
        return cls(labels, statistics)

    @property
    def areas(self) -> np.ndarray:
        return self.statistics[:, 4]

    @property
    def extents(self) -> np.ndarray:
        return self.statistics[:, 2:4].max(1)

    @property
    def touches_border(self) -> np.ndarray:
        start, size = self.statistics[:, :2], self.statistics[:, 2:4]
        return ((start == 0) | (start + size == self.labels.shape[::-1])).any(1)

    def count_pixels(self, mask: np.ndarray) -> np.ndarray:
        """Return how many pixels of each region are set in the bool (H, W) `mask`."""
        return np.bincount(self.labels[mask], minlength=len(self.statistics))

    def create_mask(self, is_selected: np.ndarray) -> np.ndarray:
        """Return the bool (H, W) union of the selected regions. Index 0 is never selected."""
        return np.concatenate([[False], is_selected[1:]]).take(self.labels)

    def find_enclosing_labels(self, complement: "Regions") -> np.ndarray:
        """Return, for each region, the label in `complement` of the pixel above its top row, or 0 if there is none."""
        rows, columns = np.nonzero((self.labels[:-1] == 0) & (self.labels[1:] > 0))
        indices = self.labels[rows + 1, columns]
        is_top_row = rows + 1 == self.statistics[indices, 1]
        labels = np.zeros(len(self.statistics), np.int32)
        labels[indices[is_top_row]] = complement.labels[rows[is_top_row], columns[is_top_row]]
        return labels

    def find_nearest_labels(self, seeds: np.ndarray) -> np.ndarray:
        """Return int32 (H, W): the label of the nearest pixel in the non-empty bool `seeds`, a union of regions."""
        _, nearest = cv2.distanceTransformWithLabels((~seeds).view(np.uint8), cv2.DIST_L2, 3)
        nearest = np.asarray(nearest, np.int32)
        table = np.zeros(nearest.max() + 1, np.int32)
        table[nearest[seeds]] = self.labels[seeds]
        return table.take(nearest)


def compute_distance(mask: np.ndarray) -> np.ndarray:
    """Return float32 (H, W): the distance in pixels to the nearest set pixel of the bool `mask`."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
