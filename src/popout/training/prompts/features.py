"""The frozen network's outputs on composites. They are cached, so that each costly backbone pass serves many steps."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from popout.inference.registry import read_card
from popout.training.extraction import load_extractor
from popout.training.prompts.composites import CompositeSampler

FINE_STRIDE = 4  # of the finest feature level, in composite pixels; the head is trained at this stride


class Sample(NamedTuple):
    """One composite, at the resolution of the finest feature level."""

    levels: list[Tensor]  # float16 (1, C, h, w), fine to coarse
    saliency: Tensor  # float32 (1, 1, S, S)
    segments: Tensor  # int64 (1, S, S)


def generate_samples(model_path: Path, sampler: CompositeSampler, batch_size: int) -> Iterator[Sample]:
    """Yield single samples without end, computed `batch_size` at a time."""
    card, extract = read_card(model_path), load_extractor(model_path, sampler.device, torch.bfloat16)
    mean, std = (torch.tensor(values, device=sampler.device)[:, None, None] for values in (card.mean, card.std))
    while True:
        images, segments = sampler.sample_batch(batch_size)
        saliency, *levels = extract((F.interpolate(images, (card.size, card.size), mode="bicubic") - mean) / std)
        segments = segments[:, FINE_STRIDE // 2 :: FINE_STRIDE, FINE_STRIDE // 2 :: FINE_STRIDE].contiguous()
        saliency = F.interpolate(saliency, segments.shape[1:], mode="bilinear")
        levels = [level.to(torch.float16, memory_format=torch.channels_last) for level in levels]
        for index in range(batch_size):
            item = slice(index, index + 1)
            yield Sample([level[item] for level in levels], saliency[item], segments[item])
