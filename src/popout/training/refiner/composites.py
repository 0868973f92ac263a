"""Training batches, composited and augmented on the device, with priors that imitate a saliency network's errors."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

REAL_FRACTION = 0.2  # of each batch: photos with their own masks, which are not supervised next to the edge
LABEL_TOLERANCE = 2  # pixels around a photo's labeled edge that the loss ignores


class MattingBatch(NamedTuple):
    """float32 (N, C, H, W) tensors in [0, 1]. The layers cover only the composites, which come first."""

    image: Tensor
    alpha: Tensor
    weight: Tensor  # 0 where `alpha` is unreliable
    foreground: Tensor  # premultiplied by alpha
    background: Tensor


def sample_uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """Return (N, channels, 1, 1): one draw for each sample of `like`."""
    return torch.empty(len(like), channels, 1, 1, device=like.device).uniform_(low, high)


def sample_log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return sample_uniform(like, math.log(low), math.log(high)).exp()


def sample_flags(like: Tensor, probability: float) -> Tensor:
    return (sample_uniform(like, 0, 1) < probability).float()


def sample_field(like: Tensor, cell_size: int, channels: int = 1) -> Tensor:
    """Return smooth noise of about unit variance, at the size of `like`."""
    cell_count = like.shape[-1] // cell_size + 2
    cells = torch.randn(len(like), channels, cell_count, cell_count, device=like.device)
    return 1.4 * F.interpolate(cells, like.shape[-2:], mode="bilinear")


def blur_gaussian(images: Tensor, sigma: Tensor) -> Tensor:
    """Blur square images, each by its own `sigma`, with two matrix products whose cost does not depend on it."""
    positions = torch.arange(images.shape[-1], device=images.device)
    exponents = -0.5 * ((positions[:, None] - positions) / sigma.clamp(min=0.05)).square()
    kernel = exponents.clamp(min=-25).softmax(-1)  # the clamp avoids subnormal numbers, which are slow on a CPU
    return kernel @ images @ kernel.mT


def dilate(images: Tensor, radius: int) -> Tensor:
    rows = F.max_pool2d(images, (1, 2 * radius + 1), 1, (0, radius))
    return F.max_pool2d(rows, (2 * radius + 1, 1), 1, (radius, 0))


def sample_edge_points(alpha: Tensor) -> Tensor:
    """Return (N, 2, 1, 1): an (x, y) in [-1, 1] for each alpha, drawn in proportion to its gradient."""
    coarse = alpha[:, 0, 4::8, 4::8]
    weights = (coarse.diff(dim=1)[:, :, 1:].abs() + coarse.diff(dim=2)[:, 1:].abs()).sqrt() + 1e-4
    indices, side = torch.multinomial(weights.flatten(1), 1), weights.shape[-1]
    return 2 * (torch.cat([indices % side, indices // side], 1)[..., None, None] + 1) / (side + 1) - 1


def sample_views(pool: Tensor, count: int, size: int, zoom_range: tuple[float, float], *, on_edge: bool) -> Tensor:
    """Return (count, 4, size, size): rotated, mirrored and zoomed views of random uint8 (4, S, S) entries of `pool`."""
    sources = pool[torch.randint(len(pool), (count,), device=pool.device)].float().mul_(1 / 255)
    scale = size / pool.shape[-1] / sample_log_uniform(sources, *zoom_range)
    angle = sample_uniform(sources, -math.pi, math.pi) * sample_flags(sources, 0.6)
    cosine, sine, mirror = scale * angle.cos(), scale * angle.sin(), 2 * sample_flags(sources, 0.5) - 1
    center = sample_uniform(sources, -0.6, 0.6, 2)
    if on_edge:
        center = sample_edge_points(sources[:, 3:]) + center * scale
    matrices = torch.cat([cosine * mirror, -sine, center[:, :1], sine * mirror, cosine, center[:, 1:]], 1)
    grid = F.affine_grid(matrices.view(count, 2, 3), [count, 4, size, size], align_corners=False)
    return F.grid_sample(sources, grid, "bicubic", "reflection", align_corners=False).clamp(0, 1)


def apply_color_jitter(images: Tensor) -> Tensor:
    gray = images.mean(1, keepdim=True)
    chroma = torch.lerp(images, images.roll(1, 1), sample_flags(images, 0.2)) - gray
    gain = sample_uniform(images, 0.7, 1.25) * sample_uniform(images, 0.9, 1.1, 3)
    return ((gray + chroma * sample_uniform(images, 0.4, 1.6)) * gain).clamp(0, 1)


def create_backgrounds(photos: Tensor, foreground: Tensor, alpha: Tensor) -> Tensor:
    """Return sharp, defocused or plain backgrounds, some with the object's shadow or near its mean color."""
    background = apply_color_jitter(sample_views(photos, len(alpha), alpha.shape[-1], (0.9, 3), on_edge=False)[:, :3])
    background = blur_gaussian(background, sample_log_uniform(alpha, 0.7, 9) * sample_flags(alpha, 0.5))
    plain = sample_uniform(alpha, 0, 1.2) + sample_uniform(alpha, -0.35, 0.35, 3) * sample_flags(alpha, 0.5)
    plain = plain + sample_uniform(alpha, 0, 0.06) * sample_field(alpha, 200)
    background = torch.lerp(background, plain.clamp(0, 1), sample_flags(alpha, 0.2))
    mean_color = foreground.mean((2, 3), keepdim=True) / (alpha.mean((2, 3), keepdim=True) + 1e-3)
    similarity = sample_flags(alpha, 0.2) * sample_uniform(alpha, 0.3, 0.85)
    background = background + similarity * (mean_color - background.mean((2, 3), keepdim=True))
    shadow = blur_gaussian(alpha.roll(int(torch.randint(2, 20, ())), 2), sample_log_uniform(alpha, 2, 16))
    return (background * (1 - shadow * sample_flags(alpha, 0.3) * sample_uniform(alpha, 0.2, 0.9))).clamp(0, 1)


def simulate_camera(images: Tensor) -> Tensor:
    """Add sharpening halos, sensor noise, chroma subsampling and the quantization of JPEG's 8 x 8 blocks."""
    sharpening = sample_flags(images, 0.4) * sample_uniform(images, 0, 1)
    images = images + sharpening * (images - blur_gaussian(images, sample_uniform(images, 0.7, 1.6)))
    images = images + torch.randn_like(images) * sample_log_uniform(images, 0.001, 0.02)
    luma = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
    is_compressed = sample_flags(images, 0.5)
    chroma = blur_gaussian(images - luma, is_compressed * sample_uniform(images, 0.4, 1.3))
    index = torch.arange(8, device=images.device)
    basis = torch.cos(math.pi / 8 * index[:, None] * (index + 0.5)) * torch.where(index == 0, 8**-0.5, 0.5)[:, None]
    block_count = images.shape[-1] // 8
    transform = torch.kron(torch.eye(block_count, device=images.device), basis)
    steps = (1 + 0.6 * (index[:, None] + index)).repeat(block_count, block_count) * sample_uniform(images, 0.002, 0.02)
    compressed = transform.T @ ((transform @ luma @ transform.T / steps).round() * steps) @ transform
    return (torch.lerp(luma, compressed, is_compressed) + chroma).clamp(0, 1)


def create_batch(layers: Tensor, photos: Tensor, count: int, size: int, scale: int) -> MattingBatch:
    """Return `count` samples of `size` pixels a side, which the refiner will read downscaled by `scale`."""
    real_count = round(REAL_FRACTION * count)
    views = sample_views(layers, count - real_count, size, (0.65, 1.5 + 0.3 * scale), on_edge=True)
    alpha = ((views[:, 3:] - 0.004) / 0.992).clamp(0, 1)
    layer = torch.cat([apply_color_jitter(views[:, :3]) * alpha, alpha], 1)
    layer = blur_gaussian(layer, sample_uniform(alpha, 0.2, 0.8))
    defocus = (sample_field(alpha, 200) + sample_uniform(alpha, -0.5, 2.5)).clamp(0, 1) * sample_flags(alpha, 0.3)
    layer = torch.lerp(layer, blur_gaussian(layer, sample_log_uniform(alpha, 0.8, 4 + 2 * scale)), defocus)
    foreground, alpha = layer[:, :3], layer[:, 3:].clamp(0, 1)
    background = create_backgrounds(photos, foreground, alpha)
    gamma = 1 + sample_flags(alpha, 0.5) * sample_uniform(alpha, 0.5, 1.2)  # a lens mixes light before the tone curve
    colors = (foreground / (alpha + 1e-5)).clamp(0, 1)
    image = simulate_camera(torch.lerp(background**gamma, colors**gamma, alpha).clamp(min=0) ** (1 / gamma))

    real = sample_views(photos, real_count, size, (0.9 * scale, 1.6 * scale), on_edge=True)
    mask = (real[:, 3:] > 0.5).float()
    radius = LABEL_TOLERANCE * scale
    is_reliable = 1 - dilate(mask, radius) * dilate(1 - mask, radius)
    return MattingBatch(
        torch.cat([image, apply_color_jitter(real[:, :3])]),
        torch.cat([alpha, mask]),
        torch.cat([torch.ones_like(alpha), 0.6 * is_reliable]),
        foreground,
        background,
    )


def simulate_prior(alpha: Tensor) -> Tensor:
    """Return what a low-resolution network makes of `alpha`: smoothed, displaced, thresholded and locally unsure."""
    exact = F.avg_pool2d(alpha, 2)
    severity = sample_log_uniform(exact, 0.25, 3.2)
    closed = 1 - dilate(1 - dilate(exact, radius := int(torch.randint(2, 9, ()))), radius)
    field = torch.lerp(exact, closed, sample_flags(exact, 0.3) * (sample_field(exact, 50) + 1).clamp(0, 1))
    field = blur_gaussian(field, severity * sample_uniform(exact, 0.6, 1.6))

    size = exact.shape[-1]
    outliers = (sample_field(exact, 24).abs() - 1).clamp(min=0) * sample_flags(exact, 0.4)
    shifts = 0.4 * sample_field(exact, 8, 2) + sample_field(exact, 24, 2) * (0.5 + 4 * outliers)
    identity = torch.eye(2, 3, device=alpha.device).expand(len(alpha), 2, 3)
    grid = F.affine_grid(identity, list(exact.shape), align_corners=False)
    grid = grid + (shifts * severity * sample_uniform(exact, 0.3, 1.1) * 2 / size).permute(0, 2, 3, 1)
    field = F.grid_sample(field, grid, padding_mode="border", align_corners=False)

    threshold = (sample_uniform(exact, 0.25, 0.65) + 0.13 * sample_field(exact, 30)).clamp(0.12, 0.85)
    softness = threshold * (1 - threshold) / 0.25
    prior = (1.04 * ((field - threshold) / softness * sample_log_uniform(exact, 9, 36)).sigmoid() - 0.02).clamp(0, 1)
    uncertainty = (sample_field(exact, 30) - 0.4).clamp(0, 1) * sample_flags(exact, 0.35)
    prior = torch.lerp(prior, blur_gaussian(prior, sample_log_uniform(exact, 3, 16)), uncertainty)
    prior = torch.lerp(prior, exact, sample_flags(exact, 0.15))  # a map that is already right
    prior = blur_gaussian(prior, sample_log_uniform(exact, 0.25, 1) * (0.7 + 0.3 * severity))
    return F.interpolate(prior, scale_factor=2, mode="bilinear").clamp(0, 1)
