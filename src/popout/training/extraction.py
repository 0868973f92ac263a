"""Running a frozen model for both its map and its backbone's features."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from popout.inference.registry import read_card
from popout.networks.weights import load_network
from popout.runtime.session import open_session

Extractor = Callable[[Tensor], list[Tensor]]  # normalized images to [probabilities, *levels], fine to coarse


def load_extractor(model_path: Path, device: torch.device, dtype: torch.dtype) -> Extractor:
    """Return the extractor of a model file. On a CPU the file's own graph is about twice as fast as torch.

    Torch, in `dtype`, runs it on other devices, and where the graph has no feature outputs.
    """
    card = read_card(model_path)
    if device.type == "cpu" and card.feature_levels:
        session = open_session(model_path, threads=torch.get_num_threads(), features=True)
        name = session.get_inputs()[0].name
        return lambda images: list(map(torch.from_numpy, session.run(None, {name: images.contiguous().numpy()})))

    network = load_network(model_path).to(device, dtype).eval().requires_grad_(False)

    def extract(images: Tensor) -> list[Tensor]:
        levels = network.backbone(images.to(dtype))
        logits = network.decode(network.apply_contexts(levels[-len(network.contexts) :]), images)[0]
        return [(logits * card.sharpness).sigmoid(), *levels]

    return extract
