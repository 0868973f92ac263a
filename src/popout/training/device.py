"""Where a run computes: the device, the precision, and the other processes under `torchrun`."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from popout.errors import UsageError, make_unknown_name_error
from popout.images import raise_pillow_pixel_limit
from popout.system import disable_malloc_trim, get_cpu_count


@dataclass(frozen=True)
class DeviceContext:
    device: torch.device
    bf16: bool
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this process writes the run directory and logs."""
        return self.rank == 0

    @property
    def inference_batch_size(self) -> int:
        """The batch size for validation and for a teacher."""
        return 64 if self.device.type == "cuda" else 2

    def describe_hardware(self) -> str:
        """Return the devices and the precision, as a model card records them."""
        if self.device.type == "cuda":
            device = torch.cuda.get_device_name(self.device)
        elif self.device.type == "cpu":
            threads, kernels = torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()
            device = f"{threads} CPU thread{'s' * (threads > 1)} ({platform.machine()}, {kernels})"
        else:
            device = self.device.type.upper()
        return f"{f'{self.world_size} x ' if self.world_size > 1 else ''}{device}, {'bf16' if self.bf16 else 'fp32'}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        """Return `module` with its gradients averaged over the processes."""
        return DistributedDataParallel(module, find_unused_parameters=True) if self.world_size > 1 else module

    def all_gather(self, *values: float) -> list[list[float]]:
        """Return, for each value, that of every process. It waits for the processes, but not for their devices."""
        if self.world_size == 1:
            return [[value] for value in values]
        local = torch.tensor(values, dtype=torch.float64)
        gathered = [torch.empty_like(local) for _ in range(self.world_size)]
        dist.all_gather(gathered, local)
        return torch.stack(gathered, 1).tolist()


@contextmanager
def open_device(device: str, precision: str) -> Iterator[DeviceContext]:
    """Select the device, and join the process group if `torchrun` started this process."""
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device == "auto":
        device = next(name for name, is_available in availability.items() if is_available)
    if device not in availability:
        raise make_unknown_name_error("device", device, ["auto", *availability])
    if not availability[device]:
        raise UsageError(f"PyTorch finds no {device.upper()} device on this machine.")
    torch_device = torch.device(device)
    if device == "cuda":
        torch_device = torch.device(device, int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(torch_device)
    bf16 = precision == "bf16" or (precision == "auto" and _has_native_bf16(device))

    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DeviceContext(torch_device, bf16)
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
    try:
        yield DeviceContext(torch_device, bf16, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


def configure_process() -> None:
    """Apply the process-wide settings for training. Commands call this; the library does not."""
    raise_pillow_pixel_limit()
    disable_malloc_trim()
    torch.set_num_threads(min(torch.get_num_threads(), get_cpu_count()))
    torch.backends.cudnn.benchmark = True


def _has_native_bf16(device: str) -> bool:
    """Emulated bfloat16 is slower than float32, and float16 overflows in DDA's products."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()
