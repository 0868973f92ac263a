"""The data from which a report is rendered: methods, datasets, and each method's scores on each dataset."""

from dataclasses import dataclass, field
from pathlib import Path

from popout.datasets import MaskSource, Pair
from popout.metrics import Scores
from popout.model_card import Card


@dataclass(frozen=True)
class ReportDataset:
    """A dataset's files, keyed by image name.

    `pairs` is empty if the dataset has only masks. `excluded_count` is the number of masks outside a subset.
    """

    name: str
    directory: Path
    masks: dict[str, MaskSource]
    pairs: dict[str, Pair]
    excluded_count: int = 0

    @property
    def label(self) -> str:
        count = len(self.masks)
        return f"{self.name} (subset: {count} of {count + self.excluded_count})" if self.excluded_count else self.name

    @property
    def heading(self) -> str:
        return self.label if self.excluded_count else f"{self.name} (n = {len(self.masks)})"


@dataclass(frozen=True)
class MethodResult:
    """One method on one dataset. All results of a dataset cover the same images in the same order."""

    scores: Scores
    map_paths: dict[str, Path]


@dataclass(frozen=True)
class ModelProfile:
    """A model's size and latency."""

    card: Card
    file_bytes: int
    latency_seconds: float
    hardware: str


@dataclass(frozen=True)
class ReportData:
    """`results[dataset name][method name]` is absent where a method has no maps for a dataset."""

    method_names: list[str]
    datasets: list[ReportDataset]
    results: dict[str, dict[str, MethodResult]]
    profiles: dict[str, ModelProfile] = field(default_factory=dict)

    def get_score(self, method_name: str, dataset: ReportDataset, metric: str) -> float | None:
        result = self.results[dataset.name].get(method_name)
        return getattr(result.scores, metric) if result else None
