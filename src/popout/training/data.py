"""Decoding, labelling and generating all of a run's samples, before its first step."""

import math
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from popout.concurrency import map_bounded
from popout.datasets import Pair, compute_mask_statistics, load_depth, load_pair, require_plausible_masks
from popout.images import read_image, resize
from popout.system import get_cpu_count
from popout.training.device import DeviceContext
from popout.training.graphics import create_graphic_sample
from popout.training.negatives import create_negative_sample
from popout.training.plan import TrainingPlan
from popout.training.samples import SampleStore, split_range
from popout.training.teacher import Teacher

MIN_OBJECT_AREA = 0.02  # smaller objects are drawn no more often than one of this area
CONFIDENCE_RANGE = 0.3, 0.9  # a pseudo-label's sampling weight is its confidence, clipped to this and squared
MAX_NEGATIVE_COUNT, MAX_GRAPHIC_COUNT = 1500, 5000
GENERATED_SAMPLES_PER_IMAGE = 4
MIN_PASTED_OBJECT_AREA = 0.04


@dataclass
class TrainingData:
    """Everything that a run samples its batches from.

    Attributes:
        store: the labelled, unlabelled, negative and graphic samples, in that order.
        weights: the sampling weight of each row of `store`. It is zero for `held_out_rows`.
        held_out_rows: the unlabelled images on which validation measures the agreement with the teacher.
        teacher_rows: the unlabelled images or, if there are none, the labelled images.
        teacher_features: int8 (M, C, G, G) features of `teacher_rows`, if the run distills them.
    """

    store: SampleStore
    weights: np.ndarray
    held_out_rows: range
    teacher_rows: range
    teacher_features: Tensor | None


def load_input(pair: Pair, depth: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's input, uint8 RGB with `depth` as a fourth channel, and the mask."""
    image, mask = load_pair(pair)
    return (np.dstack([image, load_depth(pair, image.shape)]) if depth else image), mask


def prepare_data(plan: TrainingPlan, context: DeviceContext, check_masks: bool = True) -> TrainingData:
    """Decode every file of `plan`, so that a corrupt one raises before any step, and add the generated samples."""
    recipe, augment = plan.recipe, plan.recipe.augment
    size, image_count = plan.decoded_size, len(plan.training) + len(plan.unlabelled)
    negative_count, graphic_count = (
        min(max_count, GENERATED_SAMPLES_PER_IMAGE * image_count) if probability else 0
        for probability, max_count in (
            (augment.negative_probability, MAX_NEGATIVE_COUNT),
            (augment.graphics_probability, MAX_GRAPHIC_COUNT),
        )
    )
    channel_count = plan.card.architecture.in_channels + 1
    store = SampleStore.allocate(image_count + negative_count + graphic_count, size, channel_count, context.device)
    labelled_rows = _add_pairs(store, plan, check_masks)

    def decode_unlabelled(index: int) -> np.ndarray:
        return np.pad(resize(read_image(plan.unlabelled[index]).rgb, (size, size)), [(0, 0), (0, 0), (0, 1)])

    unlabelled_rows = store.extend(map(str, plan.unlabelled), decode_unlabelled, "Decoding unlabelled images")
    negative_rows = store.extend(
        ["a negative sample"] * negative_count, partial(_create_negative, store, labelled_rows), "Drawing negatives"
    )
    whole_objects = (store.margins.min((1, 2)) > 0) & (store.areas > MIN_PASTED_OBJECT_AREA)
    object_rows = np.flatnonzero(whole_objects if whole_objects.any() else store.areas)
    graphic_rows = store.extend(
        ["a generated graphic"] * graphic_count, partial(_create_graphic, store, object_rows), "Drawing graphics"
    )

    confidences, teacher_features = np.ones(len(store.names)), None
    teacher_rows = unlabelled_rows or labelled_rows
    if plan.teacher_path and (unlabelled_rows or recipe.teacher_weight):
        digest = plan.unlabelled_digest or plan.data_digest
        outputs = Teacher(plan.teacher_path, store, context).get_outputs(teacher_rows, digest)
        if unlabelled_rows:
            confidences[unlabelled_rows] = _add_pseudo_labels(store, unlabelled_rows, outputs["map"])
        if recipe.teacher_weight:
            teacher_features = torch.from_numpy(outputs["features"]).to(store.pixels.device)

    held_out_rows = unlabelled_rows[: plan.held_out_count]
    weights = np.maximum(store.areas, MIN_OBJECT_AREA) ** -augment.small_object_exponent
    weights[image_count:] = 1
    weights *= confidences.clip(*CONFIDENCE_RANGE) ** 2
    weights[held_out_rows] = 0
    real_fraction = 1 - augment.negative_probability - augment.graphics_probability
    unlabelled_fraction = recipe.unlabelled_fraction if unlabelled_rows else 0
    for rows, fraction in (
        (labelled_rows, real_fraction * (1 - unlabelled_fraction)),
        (unlabelled_rows, real_fraction * unlabelled_fraction),
        (negative_rows, augment.negative_probability),
        (graphic_rows, augment.graphics_probability),
    ):
        if rows:
            weights[rows] *= fraction / weights[rows].sum()
    return TrainingData(store, weights, held_out_rows, teacher_rows, teacher_features)


def _add_pairs(store: SampleStore, plan: TrainingPlan, check_masks: bool) -> range:
    statistics = []

    def decode_pair(pair: Pair) -> np.ndarray:
        image, mask = (resize(x, (store.size, store.size)) for x in load_input(pair, plan.card.architecture.depth))
        statistics.append(compute_mask_statistics(mask))
        return np.dstack([image, mask])

    for _ in map_bounded(decode_pair, plan.validation, get_cpu_count()):
        pass  # validation decodes them again, at full resolution
    names = (pair.name for pair in plan.training)
    rows = store.extend(names, lambda index: decode_pair(plan.training[index]), "Decoding pairs")
    if check_masks:
        require_plausible_masks(statistics)
    return rows


def _add_pseudo_labels(store: SampleStore, rows: range, maps: np.ndarray) -> np.ndarray:
    """Set the masks of `rows` to the teacher's soft `maps`, and return its confidence in each."""

    def add_chunk(indices: range) -> list[float]:
        chunk = maps[indices.start : indices.stop]
        store.set_masks(rows[indices.start : indices.stop], np.stack([resize(x, (store.size,) * 2) for x in chunk]))
        return list(map(compute_label_confidence, chunk))

    return np.concatenate(list(map_bounded(add_chunk, split_range(range(len(rows)), 64), get_cpu_count())))


def compute_label_confidence(soft_map: np.ndarray) -> float:
    """Return the soft IoU of a uint8 map with its own binarization: 1 for a binary map, and 0 for an empty one."""
    binary = cv2.threshold(soft_map, 127, 255, cv2.THRESH_BINARY)[1]
    return cv2.sumElems(cv2.min(soft_map, binary))[0] / (cv2.sumElems(cv2.max(soft_map, binary))[0] + 1)


def _create_negative(store: SampleStore, labelled_rows: range, index: int) -> np.ndarray:
    rng = np.random.default_rng([2, index])
    sample = store.get_sample(int(rng.integers(len(labelled_rows))))
    image = create_negative_sample(np.ascontiguousarray(sample[..., :3]), sample[..., -1], store.size, rng)
    return np.pad(image, [(0, 0), (0, 0), (0, 1)])


def _create_graphic(store: SampleStore, object_rows: np.ndarray, index: int) -> np.ndarray:
    rng = np.random.default_rng([3, index])
    return create_graphic_sample(partial(_crop_object, store, object_rows, rng), store.size, rng)


def _crop_object(store: SampleStore, object_rows: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a random object as RGBA, cropped to its bounding box. Its mask is eroded to drop the color fringe."""
    row = rng.choice(object_rows)
    (left, right), (top, bottom) = np.rint(store.margins[row] * store.size).astype(int)
    layer = store.get_sample(row)[top : store.size - bottom, left : store.size - right].copy()
    layer[..., 3] = cv2.erode(layer[..., 3], np.ones((2, 2), np.uint8))
    return resize(layer, (math.ceil(layer.shape[1] * rng.uniform(0.9, 1.35)), layer.shape[0]))
