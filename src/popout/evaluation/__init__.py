"""Scoring of a model on a dataset."""

from popout.evaluation.scoring import score_model

__all__ = ["score_model"]
