"""Reading the weights of a model file into a torch module."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

from popout.errors import PopoutError, UsageError
from popout.model_card import parse_card
from popout.networks.network import Network
from popout.runtime.graph_rewriting import read_model
from popout.runtime.tensor_names import SCALE_NAME


def load_network(path: Path, *, drop_path: float = 0.0) -> Network:
    """Return the network in the model file `path`, in training mode and with its `card`. int8 weights are dequantized.

    No code is imported on behalf of the card: its parts must already be registered.

    Raises:
        UsageError: A part is not registered, or the file was saved from a module that is not a `Network`.
        PopoutError: The file is not a model, or its weights do not match its architecture.
    """
    model = read_model(path)
    card = parse_card({entry.key: entry.value for entry in model.metadata_props}, path)
    if card.architecture.is_custom:
        raise UsageError(
            f"{path} was saved from a custom torch module, which its card cannot rebuild. In Python, create the module "
            "and call popout.networks.load_weights(module, path)."
        )
    network = Network(card.architecture, pretrained_backbone=False, drop_path=drop_path)
    network.set_input_size(card.size)
    network.card = card
    copy_weights(network, model, path)
    return network


def load_weights(module: nn.Module, path: str | Path) -> None:
    """Copy the weights in the model file `path` into `module`.

    Raises:
        PopoutError: A floating-point entry of the module's `state_dict` is missing or has another shape.
    """
    copy_weights(module, read_model(Path(path)), Path(path))


def copy_weights(module: nn.Module, model: onnx.ModelProto, path: Path) -> None:
    """Copy the initializers of `model` into `module`. `path` names the file in errors."""
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    for name, tensor in module.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if name not in initializers or tuple(initializers[name].dims) != tensor.shape:
            raise PopoutError(f"{path} does not match the network: it has no {name} of shape {tuple(tensor.shape)}.")
        weight = numpy_helper.to_array(initializers[name]).astype(np.float32)
        if (scale_name := SCALE_NAME.format(name)) in initializers:
            weight *= numpy_helper.to_array(initializers[scale_name])
        tensor.copy_(torch.from_numpy(weight))
