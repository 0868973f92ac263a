"""Validation of a network in training, with the preprocessing that prediction uses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import nn

from popout.concurrency import map_bounded
from popout.images import preprocess_batch, resize
from popout.images.mask_labels import binarize_mask
from popout.metrics import Accumulator, Scores, interval
from popout.model_card import Card
from popout.system import get_cpu_count
from popout.training.data import TrainingData, load_input
from popout.training.device import DeviceContext
from popout.training.objective import predict_logits
from popout.training.plan import TrainingPlan

REPORTED_METRICS = ("mae", "adaptive_f", "weighted_f", "adaptive_e", "s_measure", "iou")
AGREEMENT_METRICS = ("mae", "weighted_f")
AGREEMENT_PREFIX = "teacher_"
PREVIEW_COUNT, PREVIEW_SIZE = 8, 160

Sample = tuple[np.ndarray, np.ndarray]  # the network's uint8 input, and its mask


@dataclass(frozen=True)
class ValidationResult:
    """Mean scores, their 95 % intervals, and an RGB preview whose rows are images, masks and maps."""

    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    preview: np.ndarray


def get_selection_score(scores: dict[str, float]) -> float:
    """Return the score that selects the best weights: weighted F, averaged over the labelled and unlabelled signals."""
    return (scores["weighted_f"] + scores.get(f"{AGREEMENT_PREFIX}weighted_f", scores["weighted_f"])) / 2


def validate(network: nn.Module, plan: TrainingPlan, data: TrainingData, context: DeviceContext) -> ValidationResult:
    """Score the validation pairs, and the agreement with the teacher on the held-out unlabelled images."""
    pairs = map_bounded(partial(load_input, depth=plan.card.architecture.depth), plan.validation, get_cpu_count())
    scores, preview = score_samples(network, plan.card, pairs, context)
    columns = {name: scores.column(name) for name in REPORTED_METRICS}
    # Weighted F is undefined for an empty mask.
    if rows := [row for row in data.held_out_rows if data.store.areas[row]]:
        samples = ((x[..., :-1].copy(), binarize_mask(x[..., -1].copy())) for x in map(data.store.get_sample, rows))
        scores, _ = score_samples(network, plan.card, samples, context)
        columns |= {AGREEMENT_PREFIX + name: scores.column(name) for name in AGREEMENT_METRICS}
    means = {name: float(np.mean(values)) for name, values in columns.items()}
    intervals = {name: interval(values) for name, values in columns.items()}
    return ValidationResult(means, {name: (low, high) for name, (low, high) in intervals.items()}, preview)


def score_samples(
    network: nn.Module, card: Card, samples: Iterable[Sample], context: DeviceContext
) -> tuple[Scores, np.ndarray]:
    """Return the scores of `network` on `samples`, and a preview of the first few."""
    accumulator = Accumulator(REPORTED_METRICS)
    columns: list[np.ndarray] = []
    for image, mask, probabilities in _predict_maps(network, card, iter(samples), context):
        prediction = np.rint(resize(probabilities, mask.shape[::-1]) * 255).astype(np.uint8)
        accumulator.update(prediction, mask)
        if len(columns) < PREVIEW_COUNT:
            tiles = image[..., :3], np.dstack([mask] * 3), np.dstack([prediction] * 3)
            columns.append(np.vstack([resize(tile, (PREVIEW_SIZE, PREVIEW_SIZE)) for tile in tiles]))
    return accumulator.compute(), np.hstack(columns)


def _predict_maps(
    network: nn.Module, card: Card, samples: Iterator[Sample], context: DeviceContext
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    network.eval()
    while batch := list(islice(samples, context.inference_batch_size)):
        images, masks = zip(*batch, strict=True)
        inputs = torch.from_numpy(preprocess_batch(images, card.size, card.mean, card.std)).to(context.device)
        with torch.no_grad(), context.autocast():
            maps = (predict_logits(network, inputs)[0][:, 0] * card.sharpness).sigmoid().cpu().numpy()
        yield from zip(images, masks, maps, strict=True)
