"""Training batches. A batch depends only on the seed and its index, so resuming needs no sampler state."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from popout.model_card import Card
from popout.training.augmentation import (
    apply_color_jitter,
    sample_affine_matrices,
    sample_color_parameters,
    warp_samples,
)
from popout.training.data import TrainingData
from popout.training.device import DeviceContext
from popout.training.recipe import Recipe
from popout.training.samples import copy_to_device


class Batch(NamedTuple):
    """Augmented samples on the training device."""

    images: Tensor  # normalized (N, C, size, size), channels last
    masks: Tensor  # (N, 1, size, size) in [0, 1]
    affine_matrices: Tensor  # (N, 2, 3): from a sample's coordinates to its source image's
    teacher_features: Tensor | None  # of the whole source images; zero outside `TrainingData.teacher_rows`


class BatchSampler:
    """Draws and augments batches. Each process takes its own part of the global batch."""

    def __init__(self, data: TrainingData, recipe: Recipe, card: Card, context: DeviceContext) -> None:
        self.data, self.recipe, self.context = data, recipe, context
        self.mean, self.std = (torch.tensor(x, device=context.device)[:, None, None] for x in (card.mean, card.std))
        self._epoch, self._epoch_rows = -1, np.empty(0, int)

    def get_rows(self, batch_index: int) -> np.ndarray:
        """Return the rows of the store that this process's batch number `batch_index` shows."""
        start = (batch_index * self.context.world_size + self.context.rank) * self.recipe.batch_size
        return np.array([self._get_row(position) for position in range(start, start + self.recipe.batch_size)])

    def create_batch(self, batch_index: int, size: int) -> Batch:
        """Return a batch at `size` pixels. On a GPU this only enqueues work."""
        rows, device, config = self.get_rows(batch_index), self.context.device, self.recipe.augment
        rng = np.random.default_rng([self.recipe.seed, 1, batch_index, self.context.rank])
        matrices = copy_to_device(sample_affine_matrices(self.data.store.margins[rows], config, rng), device)
        samples = warp_samples(self.data.store.gather(rows, device), matrices, size)
        if config.color_jitter:
            parameters = copy_to_device(sample_color_parameters(len(rows), config.color_jitter, rng), device)
            samples[:, :3] = apply_color_jitter(samples[:, :3], parameters)
        images = ((samples[:, :-1] - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return Batch(images, samples[:, -1:].contiguous(), matrices, self._get_teacher_features(rows))

    def _get_teacher_features(self, rows: np.ndarray) -> Tensor | None:
        features = self.data.teacher_features
        if features is None:
            return None
        offsets = rows - self.data.teacher_rows.start
        clipped = offsets.clip(0, len(features) - 1)
        indices, has_features = (copy_to_device(x, features.device) for x in (clipped, clipped == offsets))
        selected = features[indices] * has_features[:, None, None, None]
        return copy_to_device(selected, self.context.device)

    def _get_row(self, position: int) -> int:
        """Systematic sampling: an epoch draws each row in proportion to its weight, once each if all are equal."""
        count = len(self.data.weights)
        epoch, index = divmod(position, count)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.recipe.seed, 0, epoch])
            shuffled_rows = rng.permutation(count)
            cumulative_weights = np.cumsum(self.data.weights[shuffled_rows])
            drawn = np.searchsorted(cumulative_weights, (np.arange(count) + 0.5) * cumulative_weights[-1] / count)
            self._epoch, self._epoch_rows = epoch, rng.permutation(shuffled_rows[drawn])
        return int(self._epoch_rows[index])
