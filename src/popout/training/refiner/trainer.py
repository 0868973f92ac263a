"""The refiner's training loop, scheduled by the wall clock. Worker processes draw new layers while it runs."""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from popout.networks.refiner import Refiner, apply_affine, upsample
from popout.training.muon import BatchedMuon
from popout.training.refiner.composites import MattingBatch, create_batch, dilate, simulate_prior
from popout.training.refiner.layers import LAYER_SIZE, PHOTO_SIZE, create_sources

PairLoader = Callable[[Any], tuple[np.ndarray, np.ndarray]]

CHECKPOINT_NAME = "refiner.pt"
CHECKPOINT_INTERVAL_SECONDS = 60
# Each step's (batch size, composite size, downscaling factor), in rotation. A CPU gains more from many small steps.
STEP_SHAPES = {
    "cuda": ((15, 288, 1), (15, 288, 1), (15, 448, 2), (15, 288, 1), (15, 288, 1), (15, 384, 3)),
    "cpu": ((5, 128, 1), (7, 96, 1), (5, 192, 2), (5, 128, 1), (3, 192, 1), (7, 96, 1), (5, 128, 1), (5, 192, 3)),
}
PIXELS_PER_LAYER = 700_000  # a new layer is drawn each time the network has read this many pixels
MUON_LEARNING_RATE, ADAM_LEARNING_RATE = 0.01, 3e-3
WARMUP_STEPS, DECAY_FRACTION = 30, 0.8
SATURATION_MARGIN = 0.03  # how far past 0 and 1 the output is trained to go, so that clamping leaves no haze
MIN_POOL_SIZE = 48
STATISTICS_ROUNDS = 12


def load_sources(load_pair: PairLoader, pair: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
    cv2.setNumThreads(1)
    return create_sources(*load_pair(pair), seed)


class SourcePool:
    """Ring buffers of layers and photos on the device."""

    def __init__(self, executor: Executor, pairs: Sequence, load_pair: PairLoader, capacity: int, device: str) -> None:
        self.layers = torch.empty(capacity, 4, LAYER_SIZE, LAYER_SIZE, dtype=torch.uint8, device=device)
        self.photos = torch.empty(capacity, 4, PHOTO_SIZE, PHOTO_SIZE, dtype=torch.uint8, device=device)
        order = np.random.default_rng(0).permutation(len(pairs))
        self.jobs = (executor.submit(load_sources, load_pair, pairs[order[i % len(pairs)]], i) for i in count())
        self.pending: deque[Future] = deque(next(self.jobs) for _ in range(MIN_POOL_SIZE))
        self.received_count = 0

    def receive(self, max_count: int) -> tuple[Tensor, Tensor]:
        """Store finished jobs, up to `max_count` since the start, and return the valid layers and photos."""
        while self.received_count < MIN_POOL_SIZE or (self.received_count < max_count and self.pending[0].done()):
            for buffer, array in zip((self.layers, self.photos), self.pending.popleft().result(), strict=True):
                source = torch.from_numpy(array).to(buffer.device, non_blocking=True)
                buffer[self.received_count % len(buffer)] = source.permute(2, 0, 1)
            self.received_count += 1
            self.pending.append(next(self.jobs))
        return self.layers[: self.received_count], self.photos[: self.received_count]


def compute_alpha_error(prediction: Tensor, alpha: Tensor) -> Tensor:
    """Return the signed error of an unclamped `prediction`, which is free to overshoot where `alpha` is 0 or 1."""
    error = torch.where(alpha < 0.004, (prediction + SATURATION_MARGIN).clamp(min=0), prediction - alpha)
    return torch.where(alpha > 0.996, (prediction - 1 - SATURATION_MARGIN).clamp(max=0), error)


def compute_loss(network: Refiner, batch: MattingBatch, scale: int) -> tuple[Tensor, Tensor]:
    """Return the loss, and the mean absolute errors of the refined alpha and of the prior."""
    prior = simulate_prior(F.avg_pool2d(batch.alpha, scale))
    with torch.autocast("cuda", torch.bfloat16, enabled=prior.is_cuda):
        coefficients, estimates = network(torch.cat([F.avg_pool2d(batch.image, scale), prior], 1))
    if scale > 1:
        coefficients, prior = upsample(coefficients, scale), upsample(prior, scale)
    prediction = apply_affine(coefficients, batch.image)
    error = compute_alpha_error(prediction, batch.alpha) * batch.weight
    loss = error.abs().mean() + 0.5 * error.square().mean()
    loss = loss + 0.5 * (error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean())

    alpha, weight, foreground, background = (F.avg_pool2d(tensor, 4 * scale) for tensor in batch[1:])
    loss = loss + 0.3 * (compute_alpha_error(estimates[:, :1], alpha) * weight).abs().mean()
    alpha, colors = alpha[: len(foreground)], estimates[: len(foreground), 1:7]
    is_near_edge = dilate(((alpha > 0.02) & (alpha < 0.98)).float(), 1)
    foreground_error = (colors[:, :3] - foreground / (alpha + 1e-4)).abs() * (8 * alpha).clamp(max=1)
    background_error = (colors[:, 3:] - background).abs() * (8 - 8 * alpha).clamp(max=1)
    loss = loss + 0.4 * ((foreground_error + background_error) * is_near_edge).mean()
    outputs = torch.stack([prediction.detach().clamp(0, 1), prior])
    return loss, ((outputs - batch.alpha).abs() * batch.weight).flatten(1).mean(1)


def get_learning_rate_factor(step: int, remaining_fraction: float) -> float:
    """Warm up, stay constant, and decay linearly to 0 over the last DECAY_FRACTION of the time."""
    return min(step / WARMUP_STEPS, 1, max(remaining_fraction, 0) / DECAY_FRACTION)


@torch.no_grad()
def recompute_batch_statistics(network: Refiner, sources: tuple[Tensor, Tensor], device: str) -> None:
    """Average the batch norms' statistics over many batches, since their running averages cover only a few."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_running_stats()
            module.momentum = None
    for batch_size, size, scale in STEP_SHAPES[device] * STATISTICS_ROUNDS:
        compute_loss(network, create_batch(*sources, batch_size, size, scale), scale)


def save_checkpoint(network: Refiner, output_directory: Path) -> None:
    temporary_path = output_directory / f"{CHECKPOINT_NAME}.partial"
    torch.save({name: tensor.cpu() for name, tensor in network.state_dict().items()}, temporary_path)
    temporary_path.replace(output_directory / CHECKPOINT_NAME)


def train_refiner(
    pairs: Sequence,
    load_pair: PairLoader,
    output_directory: Path,
    *,
    seconds: float,
    device: str,
    pool_size: int = 2000,
    initial_checkpoint: Path | None = None,
) -> Refiner:
    """Train for `seconds` of wall time, and write CHECKPOINT_NAME to `output_directory` every minute and at the end.

    `load_pair` is picklable, and maps an item of `pairs` to a uint8 (H, W, 3) RGB image and its uint8 (H, W) mask.
    `device` is "cpu" or "cuda". `pool_size` layers and photos stay on `device`, at 1.6 MB for each.
    """
    deadline = time.monotonic() + seconds
    output_directory.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    with ProcessPoolExecutor(1 if device == "cpu" else 2, multiprocessing.get_context("spawn")) as executor:
        pool = SourcePool(executor, pairs, load_pair, pool_size, device)
        network = Refiner().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if initial_checkpoint:
            network.load_state_dict(torch.load(initial_checkpoint))
        parameters = dict(network.named_parameters())
        kernel_names = [name for name, parameter in parameters.items() if parameter.ndim == 4 and ".head." not in name]
        kernels = [parameters.pop(name) for name in kernel_names]
        muons = [BatchedMuon([kernel]) for kernel in kernels] if device == "cpu" else [BatchedMuon(kernels)]
        adam = torch.optim.AdamW(parameters.values(), betas=(0.9, 0.98), weight_decay=0)
        sources = pool.receive(MIN_POOL_SIZE)
        start = saved_at = time.monotonic()
        errors, shapes, pixel_count = [], STEP_SHAPES[device], 0
        for step in count(1):
            remaining_fraction = (deadline - time.monotonic()) / max(deadline - start, 1e-3)
            factor = get_learning_rate_factor(step, remaining_fraction)
            batch_size, size, scale = shapes[step % len(shapes)]
            pixel_count += batch_size * (size // scale) ** 2
            if step % len(shapes) == 0:  # not at every step, since an upload waits for the device
                sources = pool.receive(MIN_POOL_SIZE + pixel_count // PIXELS_PER_LAYER)
            batch = create_batch(*sources, batch_size, size, scale)
            loss, step_errors = compute_loss(network, batch, scale)
            network.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            adam.param_groups[0]["lr"] = ADAM_LEARNING_RATE * factor
            adam.step()
            for muon in muons:
                muon.step(MUON_LEARNING_RATE * factor)
            errors.append(step_errors)
            if remaining_fraction <= 0 or time.monotonic() - saved_at > CHECKPOINT_INTERVAL_SECONDS:
                refined, unrefined = torch.stack(errors).mean(0).tolist()
                if not np.isfinite(refined):
                    raise FloatingPointError(f"The alpha error is {refined} at step {step}.")
                save_checkpoint(network, output_directory)
                print(
                    f"step {step}, {pool.received_count} layers: error {refined:.4f}, prior {unrefined:.4f}", flush=True
                )
                saved_at, errors = time.monotonic(), []
            if remaining_fraction <= 0:
                break
        executor.shutdown(cancel_futures=True)
    recompute_batch_statistics(network, sources, device)
    save_checkpoint(network, output_directory)
    return network
