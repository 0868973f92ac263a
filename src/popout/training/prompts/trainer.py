"""Training the prompt head on cached features, for a fixed time."""

import random
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from popout.inference.prompt_head import build_prompt_maps
from popout.inference.prompts import Prompts
from popout.training.muon import BatchedMuon
from popout.training.prompts.composites import BACKGROUND, OTHER, REGION
from popout.training.prompts.encoding import render_gaussians
from popout.training.prompts.features import Sample
from popout.training.prompts.head import SCALE, PromptHead
from popout.training.prompts.simulation import Episode, add_corrective_click, sample_episode

LEARNING_RATE, PROJECTION_LEARNING_RATE, WEIGHT_DECAY = 5e-3, 1e-3, 0.02
WARMUP_STEPS, DECAY_FRACTION = 40, 0.7
EPISODES_PER_IMAGE = 3  # they share the encoder's pass
CONTINUE_PROBABILITY, MAX_POINT_COUNT = 0.6, 8  # of a further corrective click
PENDING_BATCH_COUNT = 16  # so that consecutive steps see different images
CLICK_SIGMA, CLICK_LOSS_WEIGHT = 0.01, 0.1
MUON_LEARNING_RATE, MIN_MUON_SIDE = 0.02, 16
AFFINITY_SCALE, AFFINITY_MARGIN = 12, 0.5  # from the cosine of two instance keys to a logit
INITIALIZATION_SAMPLE_COUNT = 24
REGION_CHANNEL_STRIDE = 6  # a subset of the channels is enough for the simulation's affinity regions
LOG_COUNT = 20


def stack_levels(samples: Sequence[Sample]) -> list[Tensor]:
    return [torch.cat(levels).float() for levels in zip(*(sample.levels for sample in samples), strict=True)]


def start_episodes(samples: Sequence[Sample]) -> tuple[list[Tensor], Episode]:
    """Return the samples' levels, and `EPISODES_PER_IMAGE` consecutive episodes for each."""
    levels = stack_levels(samples)
    segments, saliency = torch.cat([item.segments for item in samples]), torch.cat([item.saliency for item in samples])
    inputs = segments, saliency, levels[-2][:, ::REGION_CHANNEL_STRIDE]
    return levels, sample_episode(*(tensor.repeat_interleave(EPISODES_PER_IMAGE, 0) for tensor in inputs))


def build_maps(episode: Episode) -> Tensor:
    """Return the decoder's `maps`, from the same function as in inference."""
    arrays = (tensor.cpu().numpy() for tensor in (episode.saliency[:, 0], episode.points, episode.labels))
    rows = zip(*arrays, strict=True)
    maps = [build_prompt_maps(saliency, Prompts(points, labels, None)) for saliency, points, labels in rows]
    return torch.from_numpy(np.stack(maps)).to(episode.saliency.device)


def compute_loss(logits: Tensor, episode: Episode) -> tuple[Tensor, Tensor]:
    """Return the loss (cross-entropy, soft IoU and cross-entropy at the points) and the mean soft IoU."""
    pixels = (1, 2, 3)
    errors = F.binary_cross_entropy_with_logits(logits, episode.target, episode.loss_weights, reduction="none")
    probabilities, target = logits.sigmoid() * episode.loss_weights, episode.target * episode.loss_weights
    intersection = (probabilities * target).sum(pixels)
    iou = ((intersection + 1) / ((probabilities + target).sum(pixels) - intersection + 1)).mean()
    clicks = render_gaussians(episode.points, errors.shape[-1], CLICK_SIGMA)
    clicks = (clicks * episode.labels.abs()[..., None, None]).sum(1, keepdim=True)
    click_loss = (clicks * errors).sum() / clicks.sum().clamp(min=1)
    return 2 * errors.mean() + 1 - iou + CLICK_LOSS_WEIGHT * click_loss, iou.detach()


def compute_affinity_loss(keys: Tensor, segments: Tensor) -> Tensor:
    """Return the mean loss of selecting each object token's object by its similarity in (N, T, C) `keys`.

    A click supervises one token of an image. This supervises every token of every object in the (N, S, S) `segments`.
    """
    indices = torch.arange(REGION, device=segments.device)[:, None, None]
    coverage = F.avg_pool2d((segments[:, None] == indices).float(), SCALE).flatten(2)
    is_member = (coverage > 0.5) & (indices[:, 0] != BACKGROUND) & (indices[:, 0] != OTHER)
    weights = (is_member / is_member.sum(2, keepdim=True).clamp(min=1)).sum(1)  # each object has the same total
    targets = is_member.float().mT @ coverage
    logits = AFFINITY_SCALE * (keys @ keys.mT - AFFINITY_MARGIN)
    probabilities = logits.sigmoid()
    intersection = (probabilities * targets).sum(2)
    losses = 1 - intersection / ((probabilities + targets).sum(2) - intersection)
    losses = losses + 2 * F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(2)
    return (losses * weights).sum() / weights.sum().clamp(min=1)


def create_optimizers(head: PromptHead) -> tuple[torch.optim.Optimizer, list[BatchedMuon]]:
    """Return AdamW, and Muon for the hidden matrices. The wide projections of the features learn more slowly."""
    encoder = head.encoder
    projections = [encoder.tokens.weight, encoder.instance_keys.input.weight, *encoder.keys.parameters()]
    others = [item for item in head.parameters() if item not in set(projections)]
    matrices = [item for item in others if item.ndim > 1 and min(item.shape[:2]) >= MIN_MUON_SIDE]
    groups = [
        {"params": projections, "peak_lr": PROJECTION_LEARNING_RATE},
        {"params": [item for item in others if item not in set(matrices)], "peak_lr": LEARNING_RATE},
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
    shapes = dict.fromkeys(item.shape for item in matrices)
    return adam, [BatchedMuon([item for item in matrices if item.shape == shape]) for shape in shapes]


def train_prompt_head(
    samples: Sequence[Sample], seconds: float, batch_size: int, clock: Callable[[], float] = time.monotonic
) -> PromptHead:
    """Return a head that was trained on the samples' device for `seconds` of `clock`, `batch_size` images a step."""
    torch.manual_seed(0)
    rng, head = random.Random(0), PromptHead().to(samples[0].saliency.device)
    head.encoder.initialize(stack_levels(samples[:INITIALIZATION_SAMPLE_COUNT]))
    adam, muons = create_optimizers(head)
    pending: deque[tuple[list[Tensor], Episode]] = deque()
    start, step, log_count, ious = clock(), 0, 0, []
    while (progress := (clock() - start) / seconds) < 1:
        step += 1
        factor = min(step / WARMUP_STEPS, (1 - progress) / DECAY_FRACTION, 1)
        for group in adam.param_groups:
            group["lr"] = group["peak_lr"] * factor
        batch = rng.choices(samples, k=batch_size) if len(pending) < PENDING_BATCH_COUNT else []
        levels, episode = start_episodes(batch) if batch else pending.popleft()
        embedding = head.encoder(*levels)
        logits = head.decode(embedding, build_maps(episode), episode.points, episode.labels, episode.box)
        loss, iou = compute_loss(logits, episode)
        if batch:
            loss = loss + compute_affinity_loss(embedding.keys[:, -1], torch.cat([item.segments for item in batch]))
        head.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        adam.step()
        for muon in muons:
            muon.step(MUON_LEARNING_RATE * factor)
        if episode.labels.shape[1] < MAX_POINT_COUNT and rng.random() < CONTINUE_PROBABILITY:
            pending.append((levels, add_corrective_click(episode, logits.detach())))
        ious.append(iou)
        if progress * LOG_COUNT > log_count + 1:
            print(f"{progress:4.0%}, step {step}: soft IoU {torch.stack(ious).mean():.3f}", flush=True)
            log_count, ious = log_count + 1, []
    return head.cpu().eval()
