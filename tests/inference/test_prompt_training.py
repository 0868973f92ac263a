"""The prompt head's training, from generated composites to a trained module."""

import itertools

import pytest
import torch

from popout.datasets import find_pairs
from popout.inference.registry import get_builtin_path
from popout.training.prompts.composites import BACKGROUND, FIRST_PASTED, LARGEST, CompositeSampler
from popout.training.prompts.features import generate_samples
from popout.training.prompts.head import SCALE
from popout.training.prompts.simulation import add_corrective_click
from popout.training.prompts.trainer import (
    build_maps,
    compute_affinity_loss,
    compute_loss,
    start_episodes,
    train_prompt_head,
)


@pytest.fixture(scope="module")
def samples(dataset_directory):
    torch.manual_seed(0)
    paths = [(pair.image, pair.mask) for pair in find_pairs(dataset_directory)]
    sampler = CompositeSampler(paths, 352, torch.device("cpu"), worker_count=1)
    return list(itertools.islice(generate_samples(get_builtin_path("accurate"), sampler, 1), 3))


def test_simulated_points_agree_with_their_targets(samples):
    for _ in range(5):
        _, episode = start_episodes(samples)
        episode = add_corrective_click(episode, episode.saliency - 0.5)
        columns, rows = (episode.points * episode.target.shape[-1]).long().unbind(2)
        targets = episode.target[torch.arange(len(rows))[:, None], 0, rows, columns]
        assert torch.equal((2 * targets - 1) * episode.labels.abs(), episode.labels)


def test_affinity_loss_prefers_keys_that_separate_the_objects():
    token_segments = torch.tensor([[[BACKGROUND, LARGEST], [LARGEST, FIRST_PASTED]]])
    segments = token_segments.repeat_interleave(SCALE, 1).repeat_interleave(SCALE, 2)
    by_object, by_saliency = (torch.eye(8)[x.flatten(1)] for x in (token_segments, token_segments.clamp(max=1)))
    assert compute_affinity_loss(by_object, segments) < 0.05 < 0.5 < compute_affinity_loss(by_saliency, segments)


def test_training_lowers_the_loss(samples):
    levels, episode = start_episodes(samples)

    def compute_trained_loss(step_count):
        head = train_prompt_head(samples, step_count + 1, 1, clock=itertools.count().__next__)
        return compute_loss(head(levels, build_maps(episode), episode.points, episode.labels, episode.box), episode)[0]

    assert compute_trained_loss(25) < 0.9 * compute_trained_loss(0)
