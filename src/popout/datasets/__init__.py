"""Finding, pairing, decoding, splitting and validating the files of a dataset. Nothing here writes."""

from popout.datasets.annotations import Annotation
from popout.datasets.catalog import MaskSource
from popout.datasets.duplicates import compute_signature, find_duplicates, find_near_duplicates
from popout.datasets.layouts import is_dataset
from popout.datasets.loading import load_depth, load_mask, load_pair
from popout.datasets.pairs import (
    Pair,
    compute_dataset_digest,
    compute_pair_digest,
    exclude_pairs,
    find_masks,
    find_pairs,
)
from popout.datasets.plausibility import MaskStatistics, check_masks, compute_mask_statistics, require_plausible_masks
from popout.datasets.splits import split
from popout.datasets.validation import Findings, Problem, check

__all__ = [
    "Annotation",
    "Findings",
    "MaskSource",
    "MaskStatistics",
    "Pair",
    "Problem",
    "check",
    "check_masks",
    "compute_dataset_digest",
    "compute_mask_statistics",
    "compute_pair_digest",
    "compute_signature",
    "exclude_pairs",
    "find_duplicates",
    "find_masks",
    "find_near_duplicates",
    "find_pairs",
    "is_dataset",
    "load_depth",
    "load_mask",
    "load_pair",
    "require_plausible_masks",
    "split",
]
