"""Simulated users: a target among an image's segments, the prompts that select it, and corrective clicks."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from popout.training.prompts.composites import (
    BACKGROUND,
    OTHER,
    PART,
    REGION,
    SEGMENT_COUNT,
    sample_bernoulli,
    sample_uniform,
)

INITIAL_POINT_COUNT = 3
MIN_SEGMENT_CELLS = 12
UNCERTAIN_AFFINITY_MARGIN = 0.06


@dataclass(frozen=True)
class Episode:
    """A batch of prompts with their targets. `PromptDecoder.forward` documents the prompts."""

    saliency: Tensor  # (N, 1, S, S)
    points: Tensor
    labels: Tensor
    box: Tensor
    target: Tensor  # (N, 1, S, S), 0 or 1
    loss_weights: Tensor  # (N, 1, S, S); 0 where the target is uncertain
    is_remove_only: Tensor  # (N,)


def blur_maps(maps: Tensor, radius: int) -> Tensor:
    """Return the box blur of square maps, as two matrix products, which are faster than pooling."""
    band = maps.new_full(maps.shape[-2:], 1 / (2 * radius + 1)).tril(radius).triu(-radius)
    return band @ maps @ band


def find_peaks(scores: Tensor) -> Tensor:
    """Return the (x, y) in [0, 1] of the maximum of each (..., S, S) map, jittered within its cell."""
    side, index = scores.shape[-1], scores.flatten(-2).argmax(-1)
    cells = torch.stack([index % side, index // side], -1).float()
    return (cells + torch.rand_like(cells)) / side


def sample_interior_points(masks: Tensor) -> Tensor:
    """Return one random point in each of the (N, K, S, S) masks, more probably far from its boundary."""
    return find_peaks(masks * blur_maps(masks, 3) ** 4 / -torch.rand_like(masks).clamp(1e-9, 1 - 1e-7).log())


def sample_one_hot(is_allowed: Tensor) -> Tensor:
    """Return bool (N, K) with one random allowed entry set in each row that has any."""
    scores = (1 + torch.rand(is_allowed.shape, device=is_allowed.device)) * is_allowed
    return (scores == scores.amax(1, keepdim=True)) & is_allowed


def sample_affinity_region(tokens: Tensor, is_allowed: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
    """Return bool (N, S, S) masks of a region whose features resemble a random seed's, and of its uncertain border.

    Saliency datasets label neither background objects nor parts. These regions substitute for both.
    """
    count, _, side, _ = tokens.shape
    size, device = is_allowed.shape[-1], tokens.device
    coverage = F.avg_pool2d(is_allowed[:, None].float(), size // side).flatten(1)
    keys = tokens.flatten(2).float()
    mean = (keys * coverage[:, None]).sum(2, keepdim=True) / coverage.sum(1).clamp(min=1)[:, None, None]
    distinctness = (keys - mean).norm(dim=1) * (1 + torch.rand_like(coverage))
    seeds = (coverage**2 * distinctness).argmax(1)
    keys = F.normalize(keys - mean, dim=1)
    affinity = (keys * keys.gather(2, seeds[:, None, None].expand(-1, keys.shape[1], 1))).sum(1)
    cells = torch.arange(side * side, device=device)
    distance = torch.hypot(
        (cells % side - seeds[:, None] % side) / side, (cells // side - seeds[:, None] // side) / side
    )
    score = affinity - 0.5 * distance - sample_uniform(low, high, count, 1, device=device)
    score = F.interpolate(score.view(count, 1, side, side), (size, size), mode="bilinear")[:, 0]
    return is_allowed & (score > 0), is_allowed & (score.abs() < UNCERTAIN_AFFINITY_MARGIN)


def lookup_segments(values: Tensor, segments: Tensor) -> Tensor:
    """Return float (N, 1, S, S): each pixel's entry in the (N, K) per-segment `values`."""
    return values.float().gather(1, segments.flatten(1)).view_as(segments)[:, None]


def corrupt_saliency(saliency: Tensor, segments: Tensor, tokens: Tensor, is_remove_only: Tensor) -> Tensor:
    """Add the errors of unseen images to a map of training images: missed objects, missed parts and false regions."""
    count, device = len(saliency), saliency.device
    is_missed = sample_bernoulli(0.2, count, SEGMENT_COUNT, device=device)
    is_missed[:, BACKGROUND] = False
    missed_part = sample_affinity_region(tokens, segments != BACKGROUND, -0.1, 0.3)[0]
    missed = lookup_segments(is_missed, segments) + missed_part[:, None] * sample_bernoulli(
        0.2, count, 1, 1, 1, device=device
    )
    missed = (3 * blur_maps(missed, 1)).clamp(max=1) + sample_bernoulli(0.1, count, 1, 1, 1, device=device)
    saliency = saliency * (1 - missed.clamp(max=1) * ~is_remove_only[:, None, None, None])
    false_region = (segments == REGION)[:, None] & sample_bernoulli(0.4, count, 1, 1, 1, device=device)
    return torch.maximum(saliency, false_region.float())


def compute_jittered_boxes(masks: Tensor) -> Tensor:
    """Return (N, 4) boxes in [0, 1] around (N, S, S) masks, as loosely as a user draws them."""
    side = masks.shape[-1]
    occupied = torch.stack([masks.amax(1), masks.amax(2)], 1)
    start, end = occupied.argmax(2) / side, 1 - occupied.flip(2).argmax(2) / side
    margins = sample_uniform(-0.04, 0.15, 2, len(masks), 2, device=masks.device) * (end - start)
    return torch.cat([start - margins[0], end + margins[1]], 1).clamp(0, 1)


def sample_episode(segments: Tensor, saliency: Tensor, tokens: Tensor) -> Episode:
    """Choose targets and initial prompts for (N, S, S) segments, given the network's map and its tokens."""
    count, device = len(segments), segments.device
    mode = torch.rand(count, 1, device=device)
    is_remove_only, has_box = mode < 0.15, mode > 0.85

    region, region_border = sample_affinity_region(tokens, segments == BACKGROUND, 0.1, 0.35)
    part, part_border = sample_affinity_region(tokens, segments != BACKGROUND, 0.0, 0.3)
    has_region, has_part = (sample_bernoulli(p, count, 1, 1, device=device) for p in (0.35, 0.12))
    segments = torch.where(region & has_region, REGION, torch.where(part & has_part, PART, segments))
    saliency = corrupt_saliency(saliency, segments, tokens, is_remove_only[:, 0])

    index = torch.arange(SEGMENT_COUNT, device=device)
    masks = (segments[:, None] == index[:, None, None]).float()
    areas = masks.sum((2, 3))
    is_present = (areas >= MIN_SEGMENT_CELLS) & (index != BACKGROUND)
    is_salient = ((masks * saliency).sum((2, 3)) > 0.5 * areas) & (index != BACKGROUND)
    is_selectable = is_present & (index != OTHER) & (index != PART)

    is_extra = sample_bernoulli(0.1, count, SEGMENT_COUNT, device=device) & is_selectable & ~has_box
    is_kept = (sample_one_hot(is_selectable) | is_extra) & ~is_remove_only
    is_removed = sample_one_hot(is_present & is_salient & ~is_kept & (index != OTHER))
    is_removed &= is_remove_only | sample_bernoulli(0.15, count, 1, device=device)
    is_removed |= is_present & (index == PART)
    has_box = has_box & is_kept.any(1, keepdim=True)
    is_remove_only = is_remove_only | ~is_kept.any(1, keepdim=True)
    is_target = torch.where(is_remove_only, is_salient & ~is_removed, is_kept)

    target = lookup_segments(is_target, segments)
    is_clicked = is_kept & (~has_box | sample_bernoulli(0.15, count, 1, device=device))
    is_uncertain = (region_border & is_target[:, REGION, None, None] & has_region) | (part_border & has_part)
    labels = is_clicked.float() - is_removed.float()
    clicked_segments = labels.abs().topk(INITIAL_POINT_COUNT).indices
    return Episode(
        saliency=saliency,
        points=sample_interior_points((segments[:, None] == clicked_segments[..., None, None]).float()),
        labels=labels.gather(1, clicked_segments),
        box=compute_jittered_boxes(target[:, 0]) * has_box,
        target=target,
        loss_weights=(~is_uncertain)[:, None].float(),
        is_remove_only=is_remove_only[:, 0],
    )


def add_corrective_click(episode: Episode, logits: Tensor) -> Episode:
    """Return the episode with one more point, inside the thickest error of `logits`."""
    error = (episode.target - (logits > 0).float()) * episode.loss_weights
    errors = (torch.cat([error * ~episode.is_remove_only[:, None, None, None], -error], 1) > 0.6).float()
    scores = errors * blur_maps(blur_maps(errors, 2), 4) * (1 + 0.3 * torch.rand_like(errors))
    false_negative, false_positive = scores.amax((2, 3)).unbind(1)
    return replace(
        episode,
        points=torch.cat([episode.points, find_peaks(scores.amax(1, keepdim=True))], 1),
        labels=torch.cat([episode.labels, (false_negative - false_positive).sign()[:, None]], 1),
    )
