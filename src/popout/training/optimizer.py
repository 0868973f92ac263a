"""The optimizer, its learning rate schedule, frozen layers and weight averaging."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from popout.networks import Network
from popout.training.objective import Objective
from popout.training.recipe import OptimizerConfig

POLYNOMIAL_POWER = 0.9


def build_optimizer(objective: Objective, config: OptimizerConfig) -> torch.optim.Optimizer:
    """Freeze the configured layers, and return an optimizer whose groups hold their peak learning rate as "peak"."""
    learning_rates = dict.fromkeys(objective.parameters(), config.learning_rate)
    if isinstance(network := objective.network, Network):
        network.contexts[: config.frozen_contexts].requires_grad_(False)
        layers = network.backbone.get_parameter_groups()
        for depth, layer in enumerate(layers):
            for parameter in layer:
                parameter.requires_grad = depth >= round(config.frozen_backbone_fraction * len(layers))
                decay = config.layer_decay ** (len(layers) - 1 - depth)
                learning_rates[parameter] = config.backbone_learning_rate * decay

    groups: dict[tuple[float, float], dict[str, Any]] = {}
    for parameter, learning_rate in learning_rates.items():
        if parameter.requires_grad:
            # The papers' Adam decays every parameter; by convention the others exempt biases and norms.
            weight_decay = config.weight_decay if config.name == "adam" or parameter.ndim > 1 else 0.0
            group = {"params": [], "peak": learning_rate, "weight_decay": weight_decay}
            groups.setdefault((learning_rate, weight_decay), group)["params"].append(parameter)
    if config.name == "sgd":
        return torch.optim.SGD(list(groups.values()), momentum=config.momentum, nesterov=config.momentum > 0)
    optimizer_type = torch.optim.Adam if config.name == "adam" else torch.optim.AdamW
    return optimizer_type(list(groups.values()), betas=(config.momentum, 0.999), fused=True)


def get_lr_factor(config: OptimizerConfig, progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress`, from 0 to 1."""
    if progress < config.warmup_fraction:
        return 0.01 + 0.99 * progress / config.warmup_fraction
    remaining = (1 - progress) / (1 - config.warmup_fraction)
    return {
        "constant": 1.0,
        "linear": remaining,
        "cosine": (1 - math.cos(math.pi * remaining)) / 2,
        "polynomial": remaining**POLYNOMIAL_POWER,
    }[config.schedule]


def set_train_mode(network: nn.Module) -> None:
    """Switch to training mode, except that frozen batch norms keep their running statistics."""
    network.train()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d) and module.affine and not module.weight.requires_grad:
            module.eval()


class WeightAverage:
    """An exponential moving average of a network's parameters and batch norm statistics, in the copy `network`."""

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.network, self.decay = copy.deepcopy(source).requires_grad_(False), decay
        self._averages, self._sources = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.network, source)
        )

    def update(self, step: int) -> None:
        """Add the source's current weights. The decay warms up, so that the initial weights are forgotten."""
        get_ema_multi_avg_fn(min(self.decay, step / (step + 9)))(self._averages, self._sources, None)


def interpolate_weights(network: nn.Module, other_weights: Mapping[str, Tensor], fraction: float) -> nn.Module:
    """Return a copy of `network` whose weights and batch norm statistics are `fraction` of the way to the others."""
    interpolated = copy.deepcopy(network)
    for name, tensor in interpolated.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(other_weights[name].to(tensor.device), fraction)
    return interpolated
