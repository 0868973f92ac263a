"""Images with several objects, composited on the training device from a saliency dataset."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Segment indices. OTHER holds any number of salient objects, so no prompt selects it.
BACKGROUND, LARGEST, SECOND, OTHER, FIRST_PASTED, SECOND_PASTED, REGION, PART = range(8)
SEGMENT_COUNT = 8
MIN_INSTANCE_FRACTION = 0.15  # a component smaller than this fraction of the largest is a fragment of the largest
PASTE_PROBABILITIES = {FIRST_PASTED: 0.8, SECOND_PASTED: 0.35}


def sample_uniform(low: float, high: float, *shape: int, device: torch.device) -> Tensor:
    return torch.empty(shape, device=device).uniform_(low, high)


def sample_bernoulli(probability: float, *shape: int, device: torch.device) -> Tensor:
    return torch.rand(shape, device=device) < probability


def load_sample(image_path: Path, mask_path: Path, side: int) -> tuple[np.ndarray, list[float]]:
    """Return uint8 (5, side, side) as RGB, alpha and segment index, and the largest object's box in [-1, 1]."""
    image, mask = (
        cv2.resize(np.asarray(cv2.imread(str(path), mode)), (side, side), interpolation=cv2.INTER_LINEAR)
        for path, mode in ((image_path, cv2.IMREAD_COLOR), (mask_path, cv2.IMREAD_GRAYSCALE))
    )
    dilated = cv2.dilate((mask > 127).view(np.uint8), np.ones((5, 5), np.uint8))
    count, components, statistics, _ = cv2.connectedComponentsWithStats(dilated)
    areas = statistics[:, cv2.CC_STAT_AREA]
    segments = np.full(count, LARGEST, np.uint8)
    order = 1 + np.argsort(-areas[1:])
    for rank, index in enumerate(order):
        if areas[index] >= MIN_INSTANCE_FRACTION * areas[order[0]]:
            segments[index] = min(LARGEST + rank, OTHER)
    left, top, width, height = statistics[order[0] if count > 1 else 0, :4]
    box = [2 * value / side - 1 for value in (left, top, left + width, top + height)]
    return np.stack([*cv2.split(image)[::-1], mask, segments.take(np.asarray(components, np.int32))]), box


class CompositeSampler:
    """Holds a dataset on the device and draws batches of augmented images with pasted objects."""

    def __init__(self, paths: Sequence[tuple[Path, Path]], side: int, device: torch.device, worker_count: int) -> None:
        """`paths` holds (image, mask) files sorted by name, which in DUTS-TR makes neighbors the same class."""
        self.side, self.device = side, device
        self.samples = torch.empty((len(paths), 5, side, side), dtype=torch.uint8, device=device)
        boxes = []
        with ThreadPoolExecutor(worker_count) as executor:
            for index, (sample, box) in enumerate(
                executor.map(lambda pair: load_sample(pair[0], pair[1], side), paths)
            ):
                self.samples[index] = torch.from_numpy(sample)
                boxes.append(box)
        self.boxes = torch.tensor(boxes, dtype=torch.float32, device=device)
        self.centers = (torch.arange(side, device=device) + 0.5) * (2 / side) - 1

    def sample_batch(self, count: int) -> tuple[Tensor, Tensor]:
        """Return float (count, 3, side, side) images in [0, 1] and their int64 (count, side, side) segment indices."""
        device = self.device
        indices = torch.randint(len(self.samples), (count,), device=device)
        scale = sample_uniform(-0.5, 0.5, count, 1, device=device).exp()
        offset = sample_uniform(-1, 1, count, 2, device=device) * (1 - scale).abs()
        images, alpha, segments, is_outside = self._warp(indices, scale, offset, torch.zeros_like(offset))
        segments = torch.where(alpha[:, 0] > 0.5, torch.where(is_outside, OTHER, segments), BACKGROUND)
        for segment, probability in PASTE_PROBABILITIES.items():
            images, segments = self._paste(images, segments, indices, segment, probability)
        return images.clamp(0, 1), segments

    def _paste(
        self, images: Tensor, segments: Tensor, host_indices: Tensor, segment: int, probability: float
    ) -> tuple[Tensor, Tensor]:
        count, device = len(images), self.device
        neighbors = (host_indices + torch.randint(1, 6, (count,), device=device)) % len(self.samples)
        indices = torch.randint(len(self.samples), (count,), device=device)
        indices = torch.where(sample_bernoulli(0.35, count, device=device), neighbors, indices)
        start, end = self.boxes[indices].chunk(2, 1)
        extent = sample_uniform(0.3, 0.9, count, 1, device=device) ** 2 * 2
        scale = ((end - start).amax(1, keepdim=True) / extent).clamp(min=0.6)
        position = sample_uniform(-0.7, 0.7, count, 2, device=device)
        colors, alpha, source_segments, is_outside = self._warp(indices, scale, (start + end) / 2, position)
        is_visible = (
            (source_segments == LARGEST) & ~is_outside & sample_bernoulli(probability, count, 1, 1, device=device)
        )
        is_occluded = (segments != BACKGROUND) & sample_bernoulli(0.35, count, 1, 1, device=device)
        alpha = alpha * (is_visible & ~is_occluded)[:, None]
        return torch.lerp(images, colors, alpha), torch.where(alpha[:, 0] > 0.5, segment, segments)

    def _warp(
        self, indices: Tensor, scale: Tensor, source_center: Tensor, target_center: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return (colors, alpha, segments, is_outside) of samples that are flipped, scaled, moved and recolored."""
        count, device = len(indices), self.device
        scale = scale * sample_uniform(-0.15, 0.15, count, 2, device=device).exp()
        scale[:, 0] *= 1 - 2 * sample_bernoulli(0.5, count, device=device).float()
        x, y = ((self.centers - target_center[..., None]) * scale[..., None] + source_center[..., None]).unbind(1)
        grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
        samples = self.samples[indices].float()
        rgba = F.grid_sample(samples[:, :4], grid, padding_mode="reflection", align_corners=False) / 255
        segments = F.grid_sample(samples[:, 4:], grid, "nearest", "reflection", align_corners=False)[:, 0].long()
        gain = sample_uniform(0.7, 1.2, count, 1, 1, 1, device=device)
        gain = gain * sample_uniform(0.93, 1.07, count, 3, 1, 1, device=device)
        return rgba[:, :3] * gain, rgba[:, 3:], segments, (x.abs() > 1)[:, None, :] | (y.abs() > 1)[:, :, None]
