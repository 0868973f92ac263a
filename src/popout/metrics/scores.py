"""The result types of scoring: the metric values of a dataset, a row for each image, and curves."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from popout.errors import UsageError, make_unknown_name_error
from popout.metrics.statistics import interval

SCORES_FORMAT_VERSION = 1
NOT_COMPUTED: Any = None  # the value of a metric that was not requested

LABELS = {
    "mae": "MAE",
    "adaptive_f": "adaptive F",
    "mean_f": "mean F",
    "max_f": "max F",
    "mean_f_from_pr": "mean F, from mean P and R",
    "max_f_from_pr": "max F, from mean P and R",
    "weighted_f": "weighted F",
    "adaptive_e": "adaptive E",
    "mean_e": "mean E",
    "max_e": "max E",
    "s_measure": "S-measure",
    "iou": "IoU",
    "dice": "Dice",
}
"""The display names of the default metrics."""

BOUNDARY_LABELS = {"boundary_iou": "boundary IoU", "mean_boundary_accuracy": "mean boundary accuracy"}
MATTING_LABELS = {"sad": "SAD", "mse": "MSE", "gradient_error": "gradient error"}
ALL_LABELS = LABELS | BOUNDARY_LABELS | MATTING_LABELS
"""The display names of all metrics."""

METRIC_GROUPS = {"default": LABELS, "boundary": BOUNDARY_LABELS, "matting": MATTING_LABELS, "all": ALL_LABELS}

CURVE_METRICS = ("max_f", "mean_f_from_pr", "max_f_from_pr", "max_e")
"""The metrics that are computed from a dataset's mean curves. All others are means of per-image values."""

AVERAGED = tuple(metric for metric in LABELS if metric not in CURVE_METRICS)
"""The default metrics that are means of per-image values, and so have confidence intervals and paired tests."""


def resolve_metrics(metrics: str | Iterable[str] | None) -> tuple[str, ...]:
    """Expand metric and group names, given as an iterable or separated by commas, in the order of `ALL_LABELS`.

    Raises:
        UsageError: A name is unknown, or there is none.
    """
    if metrics is None:
        return tuple(LABELS)
    if not isinstance(metrics, Iterable):
        raise UsageError(f"`metrics` must be a list of metric names, not {metrics!r}.")
    requested: set[str] = set()
    for name in (str(name).strip() for name in (metrics.split(",") if isinstance(metrics, str) else metrics)):
        if name not in ALL_LABELS and name not in METRIC_GROUPS:
            raise make_unknown_name_error("metric", name, [*ALL_LABELS, *METRIC_GROUPS])
        requested.update(METRIC_GROUPS.get(name, [name]))
    if not requested:
        raise UsageError("`metrics` is empty: name at least one metric.")
    return tuple(metric for metric in ALL_LABELS if metric in requested)


class ImageScores(NamedTuple):
    """The metric values of one image. A metric that was not requested is None.

    `area` is the object's fraction of the pixels. `max_f` and `max_e` are at the image's own best threshold.
    """

    name: str
    area: float
    mae: float = NOT_COMPUTED
    adaptive_f: float = NOT_COMPUTED
    mean_f: float = NOT_COMPUTED
    max_f: float = NOT_COMPUTED
    weighted_f: float = NOT_COMPUTED
    adaptive_e: float = NOT_COMPUTED
    mean_e: float = NOT_COMPUTED
    max_e: float = NOT_COMPUTED
    s_measure: float = NOT_COMPUTED
    iou: float = NOT_COMPUTED
    dice: float = NOT_COMPUTED
    boundary_iou: float = NOT_COMPUTED
    mean_boundary_accuracy: float = NOT_COMPUTED
    sad: float = NOT_COMPUTED
    mse: float = NOT_COMPUTED
    gradient_error: float = NOT_COMPUTED


class Curves(NamedTuple):
    """Means over the images, each float64 (256,). At index t, the pixel values from t upward are foreground."""

    precision: np.ndarray
    recall: np.ndarray
    f: np.ndarray
    e: np.ndarray


@dataclass(frozen=True, kw_only=True, repr=False)
class Scores:
    """The metric values of a dataset. A metric that was not requested is None.

    Attributes:
        images: The number of images.
        metrics: The names of the metrics that were computed.
        per_image: A row for each image.
        curves: Precision, recall, F and E by threshold; None unless a mean or max F or E was requested.
        missing: The names of the masks that a subset left out.
        ignored: The names of the predictions that have no mask.
    """

    images: int
    mae: float = NOT_COMPUTED
    adaptive_f: float = NOT_COMPUTED
    mean_f: float = NOT_COMPUTED
    max_f: float = NOT_COMPUTED
    mean_f_from_pr: float = NOT_COMPUTED
    max_f_from_pr: float = NOT_COMPUTED
    weighted_f: float = NOT_COMPUTED
    adaptive_e: float = NOT_COMPUTED
    mean_e: float = NOT_COMPUTED
    max_e: float = NOT_COMPUTED
    s_measure: float = NOT_COMPUTED
    iou: float = NOT_COMPUTED
    dice: float = NOT_COMPUTED
    boundary_iou: float = NOT_COMPUTED
    mean_boundary_accuracy: float = NOT_COMPUTED
    sad: float = NOT_COMPUTED
    mse: float = NOT_COMPUTED
    gradient_error: float = NOT_COMPUTED
    metrics: tuple[str, ...] = tuple(LABELS)
    per_image: tuple[ImageScores, ...]
    curves: Curves = field(compare=False)
    missing: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()

    def __repr__(self) -> str:
        names = ["images", *self.metrics, *["missing"] * bool(self.missing)]
        return f"Scores({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def column(self, metric: str) -> np.ndarray:
        """Return one metric, or `area`, for every image: float64 (images,), in the order of `per_image`.

        Raises:
            UsageError: `metric` was not computed or has no per-image value.
        """
        if metric not in (available := self._get_columns()[1:]):
            raise make_unknown_name_error("per-image metric", metric, available)
        return np.array([getattr(row, metric) for row in self.per_image])

    def as_dict(self, *, per_image: bool = False, curves: bool = False, intervals: bool = False) -> dict[str, Any]:
        """Return the object that `popout evaluate --json` prints. Each argument adds the key of its name.

        Raises:
            UsageError: `curves` is true, but no curves were computed.
        """
        result: dict[str, Any] = {"format": SCORES_FORMAT_VERSION, "images": self.images, "subset": bool(self.missing)}
        result |= {metric: getattr(self, metric) for metric in self.metrics}
        if self.missing:
            result["missing"] = list(self.missing)
        if intervals:
            averaged = (metric for metric in self.metrics if metric not in CURVE_METRICS)
            result["intervals"] = {metric: interval(self.column(metric))._asdict() for metric in averaged}
        if per_image:
            columns = self._get_columns()
            result["per_image"] = [{column: getattr(row, column) for column in columns} for row in self.per_image]
        if curves:
            if self.curves is None:
                raise UsageError("No curves were computed: add max_f to the metrics.")
            result["curves"] = {name: curve.tolist() for name, curve in self.curves._asdict().items()}
        return result

    def _get_columns(self) -> list[str]:
        return ["name", "area", *(metric for metric in self.metrics if metric in ImageScores._fields)]
