"""The decoded training samples: one uint8 tensor, resident on the device if it fits and memory-mapped otherwise."""

import math
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from popout.concurrency import map_bounded
from popout.filesystem import get_cache_directory
from popout.system import get_cpu_count

MAX_DEVICE_MEMORY_FRACTION = 0.6
DECODING_CHUNK_SIZE = 16
BOX_THRESHOLD = 64


@dataclass
class SampleStore:
    """Square samples, with the statistics that sampling and augmentation need on the host.

    Attributes:
        pixels: uint8 (N, S, S, C): RGB, then depth if the network takes it, then the mask.
        names: the name of each sample, for error messages.
        areas: (N,) fractions of each sample that are object.
        margins: (N, 2, 2) fractions before and after the object's bounding box, along x and y; zero if it is empty.
    """

    pixels: Tensor
    names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.areas, self.margins = np.zeros(len(self.pixels)), np.zeros((len(self.pixels), 2, 2))

    @classmethod
    def allocate(cls, count: int, size: int, channel_count: int, device: torch.device) -> "SampleStore":
        """Return an empty store with room for `count` samples."""
        shape = count, size, size, channel_count
        if device.type == "cuda" and math.prod(shape) < MAX_DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info()[0]:
            return cls(torch.empty(shape, dtype=torch.uint8, device=device))
        # The cache directory is on disk, whereas the system's temporary directory may be in memory.
        (directory := get_cache_directory()).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory) as file:
            return cls(torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=shape)))

    @property
    def size(self) -> int:
        """The side of a sample, in pixels."""
        return self.pixels.shape[1]

    def extend(self, names: Iterable[str], create_sample: Callable[[int], np.ndarray], description: str) -> range:
        """Append `create_sample(i)` for the i-th of `names`, on all cores. Return the new rows."""
        start = len(self.names)
        self.names += names
        rows = range(start, len(self.names))

        def write_chunk(chunk: range) -> int:
            samples = np.stack([create_sample(row - start) for row in chunk])
            self.pixels[chunk.start : chunk.stop] = torch.from_numpy(samples)
            self._update_statistics(chunk, samples[..., -1])
            return len(chunk)

        with tqdm(total=len(rows), desc=description, unit=" images", disable=None, leave=False) as progress_bar:
            for count in map_bounded(write_chunk, split_range(rows, DECODING_CHUNK_SIZE), get_cpu_count()):
                progress_bar.update(count)
        return rows

    def set_masks(self, rows: range, masks: np.ndarray) -> None:
        """Replace the masks of `rows` by uint8 (len(rows), S, S) `masks`."""
        self.pixels[rows.start : rows.stop, ..., -1] = torch.tensor(masks, device=self.pixels.device)
        self._update_statistics(rows, masks)

    def get_sample(self, row: int) -> np.ndarray:
        """Return one (S, S, C) sample on the host."""
        return self.pixels[row].cpu().numpy()

    def gather(self, rows: np.ndarray, device: torch.device) -> Tensor:
        """Return the samples of `rows` on `device`, without waiting for it."""
        return copy_to_device(self.pixels.index_select(0, copy_to_device(rows, self.pixels.device)), device)

    def _update_statistics(self, rows: range, masks: np.ndarray) -> None:
        for row, mask in zip(rows, masks, strict=True):
            is_object = (mask > BOX_THRESHOLD).view(np.uint8)
            left, top, width, height = cv2.boundingRect(is_object)
            self.areas[row] = cv2.countNonZero(is_object) / mask.size
            margins = np.array([[left, self.size - left - width], [top, self.size - top - height]])
            self.margins[row] = margins / self.size if width else 0


def copy_to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `values` on `device`. A copy to a CUDA device goes through pinned memory, so the host does not wait."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def split_range(rows: range, chunk_size: int) -> list[range]:
    """Return consecutive parts of `rows`, each of at most `chunk_size`."""
    return [rows[start : start + chunk_size] for start in range(0, len(rows), chunk_size)]
