"""The losses, the optimizer and the schedule."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter
from scipy.special import expit
from skimage.metrics import structural_similarity
from torch import nn

from popout.networks import Architecture, Network
from popout.training.gpu_layers import AlignedConv2d, replace_gpu_layers
from popout.training.loss import build_loss
from popout.training.objective import Objective
from popout.training.optimizer import WeightAverage, build_optimizer, get_lr_factor, set_train_mode
from popout.training.recipe import OptimizerConfig, Recipe
from popout.training.schedule import Schedule, TrainerState
from tests.helpers.training_helpers import CPU


def compute_expected_losses(logits, mask):
    p = expit(logits)
    errors = -(mask * np.log(p) + (1 - mask) * np.log(1 - p))
    w = 1 + 5 * np.abs(uniform_filter(mask, 31, mode="constant") - mask)
    return {
        "bce": errors.mean(),
        "iou": 1 - ((p * mask).sum() + 1) / ((p + mask - p * mask).sum() + 1),
        "dice": 1 - (2 * (p * mask).sum() + 1) / ((p + mask).sum() + 1),
        "f3net": np.average(errors, weights=w)
        + 1
        - ((w * p * mask).sum() + 1) / ((w * (p + mask - p * mask)).sum() + 1),
        "ssim": 1 - structural_similarity(p, mask, gaussian_weights=True, use_sample_covariance=False, data_range=1),
    }


@given(seed=st.integers(0, 2**32), area=st.sampled_from([0, 0.3, 1]))
def test_losses_match_their_definitions(seed, area):
    rng = np.random.default_rng(seed)
    logits, masks = rng.normal(0, 3, (2, 1, 33, 40)), (rng.random((2, 1, 33, 40)) < area).astype(float)
    per_image = [compute_expected_losses(x[0], mask[0]) for x, mask in zip(logits, masks, strict=True)]
    weights = {name: rng.uniform(0.5, 2) for name in per_image[0]}
    expected = np.mean([sum(weights[name] * losses[name] for name in weights) for losses in per_image])
    actual = build_loss(weights)(torch.tensor(logits).float(), torch.tensor(masks).float())
    assert actual.item() == pytest.approx(expected, rel=1e-4)


def test_edge_weight_raises_the_gradient_at_edges_and_large_logits_stay_finite():
    masks = F.pad(torch.ones(1, 1, 48, 24), (24, 0))
    logits, compute_loss = torch.zeros_like(masks, requires_grad=True), build_loss({"bce": 1, "iou": 1}, 5)
    compute_loss(logits, masks).backward()
    assert logits.grad[0, 0, 9, 23] > 2 * logits.grad[0, 0, 9, 0] > 0
    assert compute_loss(torch.full_like(masks, 1e4), masks).isfinite()


def test_frozen_layers_get_no_gradient_and_keep_their_statistics():
    network = Network(Architecture("test_resnet", "plain", "fpn", 16), pretrained_backbone=False)
    config = OptimizerConfig(learning_rate=1, backbone_learning_rate=0.1, layer_decay=0.5, frozen_backbone_fraction=0.4)
    optimizer = build_optimizer(Objective(network, Recipe(), CPU), config)
    assert sorted({group["peak"] for group in optimizer.param_groups}) == [0.025, 0.05, 0.1, 1]
    set_train_mode(network)
    blocks = network.backbone.trunk.layer1[0], network.backbone.trunk.layer2[0]
    assert [(block.bn1.training, block.conv1.weight.requires_grad) for block in blocks] == [(False,) * 2, (True,) * 2]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("linear", [0.75, 0]), ("cosine", [0.8536, 0]), ("polynomial", [0.75**0.9, 0]), ("constant", [1, 1])],
)
def test_learning_rate_warms_up_and_follows_its_schedule(schedule, expected):
    config = OptimizerConfig(warmup_fraction=0.2, schedule=schedule)
    assert [get_lr_factor(config, x) for x in (0, 0.2, 0.4, 1)] == pytest.approx([0.01, 1, *expected], abs=1e-4)


def test_weight_average_covers_parameters_and_statistics():
    norm = nn.BatchNorm2d(1)
    average = WeightAverage(norm, 0.9)
    norm.weight.data.fill_(3)
    norm.running_mean.fill_(10)
    average.update(1000)
    assert [average.network.weight.item(), average.network.running_mean.item()] == pytest.approx([1.2, 1])


def test_aligned_convolution_has_the_same_output_and_gradient():
    plain, x = nn.Conv2d(68, 70, (1, 3), padding=(0, 2), dilation=2, bias=False), torch.randn(2, 68, 5, 6)
    aligned = copy.deepcopy(plain)
    replace_gpu_layers(aligned)
    assert isinstance(aligned, AlignedConv2d)
    outputs = [layer(x) for layer in (plain, aligned)]
    sum(output.square().mean() for output in outputs).backward()
    torch.testing.assert_close((outputs[1], aligned.weight.grad), (outputs[0], plain.weight.grad))


def test_schedule_excludes_suspended_time():
    schedule = Schedule(Recipe(minutes=1, progressive_sizes=(32,)), 64, 10, TrainerState(step=5, seconds=6))
    for duration in (1, 1, 3600, 1):
        schedule.advance(duration)
    assert (schedule.progress < 0.25, schedule.get_input_size()) == (True, 32)
    while schedule.progress < 1:
        schedule.advance(1)
    assert (schedule.state.seconds, schedule.get_input_size()) == (60, 64)


def test_schedule_counts_waiting_for_the_device():
    schedule = Schedule(Recipe(minutes=1), 64, 10, TrainerState())
    for duration in (0.02, 0.02, 0.96) * 10:
        schedule.advance(duration)
    assert schedule.state.seconds == pytest.approx(10)


def test_multi_scale_sizes_cycle_after_the_progressive_sizes():
    schedule = Schedule(Recipe(steps=8, progressive_sizes=(32,), multi_scale_sizes=(64, 96)), 64, 10, TrainerState())
    sizes = []
    while schedule.progress < 1:
        sizes.append(schedule.get_input_size())
        schedule.advance(1)
    assert sizes == [32] * 4 + [64, 96] * 2
