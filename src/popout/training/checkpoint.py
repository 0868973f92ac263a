"""Checkpoints: everything that resuming needs, in one safetensors file, so that an update is atomic."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from popout.filesystem import write_atomically
from popout.training.schedule import TrainerState

Weights = dict[str, Tensor]


def copy_weights_to_host(module: nn.Module) -> Weights:
    """Return a copy of the module's state on the CPU."""
    return {key: value.to("cpu", copy=True) for key, value in module.state_dict().items()}


def save_checkpoint(
    path: Path, modules: Mapping[str, nn.Module], optimizer: torch.optim.Optimizer, best: Weights, state: TrainerState
) -> None:
    """Write the named `modules`, the optimizer's state, the `best` weights so far and `state`."""
    sections = {name: copy_weights_to_host(module) for name, module in modules.items()} | {"best": best}
    sections |= {str(index): moments for index, moments in optimizer.state_dict()["state"].items()}
    tensors = {f"{name}/{key}": value.contiguous() for name in sections for key, value in sections[name].items()}
    write_atomically(path, save(tensors, {"position": msgspec.json.encode(state).decode()}), durable=True)


def load_checkpoint(
    path: Path, modules: Mapping[str, nn.Module], optimizer: torch.optim.Optimizer
) -> tuple[Weights, TrainerState]:
    """Restore `modules` and `optimizer` in place. Return the best weights so far and the trainer's state."""
    sections: dict[str, Weights] = {}
    with safe_open(path, "pt") as file:
        state = msgspec.json.decode(file.metadata()["position"], type=TrainerState)
        for name in file.offset_keys():
            section, _, key = name.partition("/")
            sections.setdefault(section, {})[key] = file.get_tensor(name).clone()
    for name, module in modules.items():
        module.load_state_dict(sections.pop(name, {}))
    best = sections.pop("best", {})
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    optimizer_state = {
        # The fused optimizers require each moment to have its parameter's memory layout.
        int(index): {
            key: torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
            for key, value in moments.items()
        }
        for index, moments in sections.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})
    return best, state
