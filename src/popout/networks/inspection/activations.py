"""Recording a network's intermediate activations."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from popout.networks.contexts.mscam import MSCAM
from popout.networks.decoders.dda import DDA
from popout.networks.network import Network


@dataclass(frozen=True)
class Activations:
    """One image's activations. Each dict is keyed by level number, from 1 for the backbone's finest level.

    A feature map is reduced to (h, w) as the root mean square over its channels.

    Attributes:
        probabilities: The (H, W) saliency map.
        backbone: Each level before its context module.
        context: Each level after it.
        gates: MSCAM's (dilations, channels) attention weights, in (0, 1). Empty for other contexts.
        streams: DDA's streams by name, such as "sum" and "product". Empty for other decoders.
    """

    probabilities: np.ndarray
    backbone: dict[int, np.ndarray]
    context: dict[int, np.ndarray]
    gates: dict[int, np.ndarray]
    streams: dict[str, dict[int, np.ndarray]]


@torch.no_grad()
def record_activations(network: Network, images: Tensor) -> Activations:
    """Run `network` on normalized (1, C, H, W) `images`, and return what its modules received and produced."""
    inputs: dict[nn.Module, Tensor] = {}
    outputs: dict[nn.Module, Tensor] = {}

    def record(module: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        inputs[module], outputs[module] = arguments[0][0], output[0].clone()

    first_level = len(network.backbone.channels) - len(network.contexts) + 1
    contexts = dict(enumerate(network.contexts, first_level))
    gates = {level: module.gates for level, module in contexts.items() if isinstance(module, MSCAM)}
    decoder = network.decoder
    merges = dict(enumerate(decoder.merge, first_level)) if isinstance(decoder, DDA) else {}
    module_groups: list[Iterable[nn.Module]] = [contexts.values(), merges.values(), *gates.values()]
    with ExitStack() as hooks:
        for modules in module_groups:
            for module in modules:
                hooks.enter_context(module.register_forward_hook(record))
        probabilities = network(images).sigmoid()

    stream_names = decoder.streams if isinstance(decoder, DDA) else ()
    return Activations(
        probabilities=probabilities[0, 0].cpu().numpy(),
        backbone={level: _compute_rms(inputs[module]) for level, module in contexts.items()},
        context={level: _compute_rms(outputs[module]) for level, module in contexts.items()},
        gates={level: np.stack([outputs[gate].flatten().cpu().numpy() for gate in gates[level]]) for level in gates},
        streams={
            name: {level: _compute_rms(inputs[merges[level]].chunk(len(stream_names))[index]) for level in merges}
            for index, name in enumerate(stream_names)
        },
    )


def _compute_rms(features: Tensor) -> np.ndarray:
    return features.double().square().mean(0).sqrt().cpu().numpy()
