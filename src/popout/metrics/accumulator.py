"""Incremental scoring, one image or one batch at a time."""

from collections.abc import Iterable, Sequence
from math import fsum
from os import PathLike
from typing import Any, Self

import cv2
import numpy as np

from popout.datasets import Annotation, MaskStatistics, load_mask
from popout.errors import UsageError
from popout.images import convert_to_array
from popout.images.mask_labels import MASK_THRESHOLD, Mask, compute_border_fraction
from popout.images.masks import MapSource, read_map
from popout.images.shapes import require_matching_shape
from popout.metrics.image_metrics import THRESHOLD_SWEEP_METRICS, compute_f_measure, compute_image_metrics
from popout.metrics.scores import CURVE_METRICS, NOT_COMPUTED, Curves, ImageScores, Scores, resolve_metrics

GroundTruth = MapSource | Annotation | Mask


class Accumulator:
    """Accumulates the metric values of images. It keeps a row for each image and no pixels.

    Use one per thread or process, then `merge` them. It can be pickled.

    Args:
        metrics: The metrics to compute: keys of `ALL_LABELS`, or the groups "default", "boundary", "matting" and
            "all". The default is the 13 saliency metrics in `LABELS`.

    Attributes:
        metrics: The names of the metrics that are computed.
        mask_statistics: The statistics of each mask so far, for `datasets.require_plausible_masks`.

    Raises:
        UsageError: A metric is unknown.
    """

    def __init__(self, metrics: str | Iterable[str] | None = None) -> None:
        self.metrics = resolve_metrics(metrics)
        self.reset()

    def __len__(self) -> int:
        return len(self._rows)

    def reset(self) -> None:
        """Remove all images."""
        self.mask_statistics: list[MaskStatistics] = []
        self._rows: list[ImageScores] = []
        self._curve_sums = np.zeros((len(Curves._fields), 256))

    def update(
        self,
        prediction: MapSource | Sequence[MapSource],
        ground_truth: GroundTruth | Sequence[GroundTruth],
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """Score one prediction or a batch against the ground truth.

        Args:
            prediction: A file, a PIL image, or an (H, W) or (1, H, W) array or tensor: boolean, 8-bit, 16-bit, or
                floats in [0, 1]. A batch is (N, H, W), (N, 1, H, W) or a list. Tensors may be on any device, have any
                floating-point type and require grad. A prediction of another size is resized to its ground truth.
            ground_truth: The same forms, or `Pair.ground_truth`.
            name: The name of the image, or one for each image of a batch. The default is the image's index.

        Returns:
            The image's `ImageScores`, or a list of them for a batch. An array that holds one image is not a batch.

        Raises:
            ImageError: An input cannot be decoded, or is rotated against the other. No image of the batch is added.
            UsageError: The numbers of predictions, masks and names differ.
        """
        predictions, is_batch = _unbatch(prediction)
        masks, _ = _unbatch(ground_truth)
        indices = map(str, range(len(self), len(self) + len(predictions)))
        names = list(indices if name is None else name if isinstance(name, list | tuple | np.ndarray) else [name])
        for role, count in (("masks", len(masks)), ("names", len(names))):
            if count != len(predictions):
                raise UsageError(f"The number of predictions is {len(predictions)}, but that of {role} is {count}.")
        results = [self._score_image(*item) for item in zip(predictions, masks, names, strict=True)]
        for row, curves, statistics in results:
            self._rows.append(row)
            self.mask_statistics.append(statistics)
            if curves is not None:
                self._curve_sums += curves
        return [row for row, _, _ in results] if is_batch else results[0][0]

    def merge(self, other: "Accumulator") -> Self:
        """Append the images of `other`, which must compute the same metrics, and return this accumulator."""
        if not isinstance(other, Accumulator) or other.metrics != self.metrics:
            raise UsageError(f"Only an Accumulator with the same metrics can be merged: {', '.join(self.metrics)}.")
        self._rows += other._rows
        self.mask_statistics += other.mask_statistics
        self._curve_sums += other._curve_sums
        return self

    def compute(self) -> Scores:
        """Return the scores so far, with equal weight for each image. Raises `UsageError` if there is no image."""
        if not self._rows:
            raise UsageError("There is nothing to score: no image has been added.")
        curves = Curves(*self._curve_sums / len(self))
        f_from_pr = compute_f_measure(curves.precision, curves.recall)
        curve_values = {
            "max_f": curves.f.max(),
            "mean_f_from_pr": f_from_pr.mean(),
            "max_f_from_pr": f_from_pr.max(),
            "max_e": curves.e.max(),
        }
        values: dict[str, Any] = {
            metric: float(curve_values[metric])
            if metric in CURVE_METRICS
            else fsum(getattr(row, metric) for row in self._rows) / len(self)
            for metric in self.metrics
        }
        return Scores(
            images=len(self),
            metrics=self.metrics,
            per_image=tuple(self._rows),
            curves=NOT_COMPUTED if THRESHOLD_SWEEP_METRICS.isdisjoint(self.metrics) else curves,
            **values,
        )

    def _score_image(
        self, prediction: MapSource, ground_truth: GroundTruth, name: object
    ) -> tuple[ImageScores, np.ndarray | None, MaskStatistics]:
        values, mask = read_map(prediction), load_mask(ground_truth)
        if values.shape != mask.values.shape:
            descriptions = _describe(prediction, f"Prediction {name}"), _describe(ground_truth, "its mask")
            require_matching_shape(values.shape, mask.values.shape, *descriptions, stretch=True)
            values = cv2.resize(values, mask.values.shape[::-1], interpolation=cv2.INTER_LINEAR)
        row, curves = compute_image_metrics(values, mask, str(name), self.metrics)
        return row, curves, MaskStatistics(row.area, compute_border_fraction(mask.values, MASK_THRESHOLD))


def _unbatch(source: Any) -> tuple[Sequence[Any], bool]:
    """Return the images in `source`, and whether it is a batch."""
    if type(source) in (list, tuple) and not (source and type(source[0]) in (list, tuple)):  # nested lists are rows
        return source, True
    if not hasattr(source, "ndim"):
        return [source], False
    array = convert_to_array(source)
    is_channels_last = array.ndim == 3 and array.shape[2] in (1, 3, 4)
    return (list(array), True) if array.ndim > 2 and len(array) != 1 and not is_channels_last else ([array], False)


def _describe(source: object, default: str) -> str:
    return str(source) if isinstance(source, str | PathLike | Annotation) else default
