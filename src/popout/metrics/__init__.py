"""Saliency, boundary and matting metrics of a prediction against its ground truth. docs/scoring.md defines them."""

from popout.metrics.accumulator import Accumulator
from popout.metrics.evaluation import evaluate, match_maps, score_maps
from popout.metrics.scores import ALL_LABELS, AVERAGED, LABELS, Curves, ImageScores, Scores
from popout.metrics.statistics import Difference, Interval, interval, paired_test

__all__ = [
    "ALL_LABELS",
    "AVERAGED",
    "LABELS",
    "Accumulator",
    "Curves",
    "Difference",
    "ImageScores",
    "Interval",
    "Scores",
    "evaluate",
    "interval",
    "match_maps",
    "paired_test",
    "score_maps",
]
