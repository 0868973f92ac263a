"""The segmentation losses. Each maps float32 (N, 1, H, W) logits and masks in [0, 1] to the batch's mean loss."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from popout.networks import LOSSES, register_loss

PIXEL_DIMS = (1, 2, 3)
F3NET_EDGE_WEIGHT, F3NET_WINDOW = 5, 31
SSIM_WINDOW, SSIM_SIGMA, SSIM_C1, SSIM_C2 = 11, 1.5, 0.01**2, 0.03**2

Loss = Callable[[Tensor, Tensor], Tensor]


@register_loss("bce")
def compute_bce_loss(logits: Tensor, masks: Tensor, weights: Tensor | None = None) -> Tensor:
    """Binary cross-entropy, averaged with per-pixel `weights`."""
    errors = F.binary_cross_entropy_with_logits(logits, masks, reduction="none")
    return errors.mean() if weights is None else ((weights * errors).sum(PIXEL_DIMS) / weights.sum(PIXEL_DIMS)).mean()


@register_loss("iou")
def compute_iou_loss(logits: Tensor, masks: Tensor, weights: Tensor | None = None) -> Tensor:
    """One minus the smoothed soft IoU, with per-pixel `weights`."""
    intersection, total = _compute_overlap(logits, masks, weights)
    return (1 - (intersection + 1) / (total - intersection + 1)).mean()


@register_loss("dice")
def compute_dice_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """One minus the smoothed soft Dice coefficient."""
    intersection, total = _compute_overlap(logits, masks, None)
    return (1 - (2 * intersection + 1) / (total + 1)).mean()


@register_loss("f3net")
def compute_f3net_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """F3Net's weighted BCE plus weighted IoU (Wei et al., AAAI 2020), with its 31 x 31 window."""
    rows = F.avg_pool2d(masks, (1, F3NET_WINDOW), 1, (0, F3NET_WINDOW // 2))
    weights = 1 + F3NET_EDGE_WEIGHT * (F.avg_pool2d(rows, (F3NET_WINDOW, 1), 1, (F3NET_WINDOW // 2, 0)) - masks).abs()
    return compute_bce_loss(logits, masks, weights) + compute_iou_loss(logits, masks, weights)


@register_loss("ssim")
def compute_ssim_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """One minus the mean SSIM over 11 x 11 Gaussian windows, as in BASNet (Qin et al., CVPR 2019)."""
    kernel = (
        -((torch.arange(SSIM_WINDOW, device=masks.device) - SSIM_WINDOW // 2) ** 2) / (2 * SSIM_SIGMA**2)
    ).softmax(0)
    x, y = logits.sigmoid(), masks
    moments = F.conv2d(torch.cat([x, y, x * x + y * y, x * y]), kernel.view(1, 1, 1, -1))
    mean_x, mean_y, square_sum, product = F.conv2d(moments, kernel.view(1, 1, -1, 1)).chunk(4)
    mean_product, mean_square_sum = mean_x * mean_y, mean_x**2 + mean_y**2
    luminance = (2 * mean_product + SSIM_C1) / (mean_square_sum + SSIM_C1)
    return 1 - (luminance * (2 * (product - mean_product) + SSIM_C2) / (square_sum - mean_square_sum + SSIM_C2)).mean()


def build_loss(loss_weights: Mapping[str, float], edge_weight: float = 0.0) -> Loss:
    """Return the weighted sum of the registered losses named in `loss_weights`.

    In "bce" and "iou", a pixel weighs 1 plus `edge_weight` times its difference from its neighborhood's mean.
    """
    terms = {name: (LOSSES[name], weight) for name, weight in loss_weights.items() if weight}
    return partial(_compute_weighted_sum, terms, edge_weight)


def _compute_weighted_sum(
    terms: Mapping[str, tuple[Callable[..., Tensor], float]], edge_weight: float, logits: Tensor, masks: Tensor
) -> Tensor:
    pixel_weights = 1 + edge_weight * (_compute_local_mean(masks) - masks).abs() if edge_weight else None
    losses = [
        weight * (function(logits, masks, pixel_weights) if name in ("bce", "iou") else function(logits, masks))
        for name, (function, weight) in terms.items()
    ]
    return torch.stack(losses).sum()


def _compute_overlap(logits: Tensor, masks: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return each image's soft intersection, and the sum of the two areas."""
    maps, scale = logits.sigmoid(), 1 if weights is None else weights
    return (scale * maps * masks).sum(PIXEL_DIMS), (scale * (maps + masks)).sum(PIXEL_DIMS)


def _compute_local_mean(masks: Tensor) -> Tensor:
    """Return the mean over a square window a twelfth of the image wide, as two banded matrix products."""
    radius = max(masks.shape[-2:]) // 24
    rows, columns = (masks.new_ones(side, side).tril(radius).triu(-radius) for side in masks.shape[-2:])
    return (rows / rows.sum(1, keepdim=True)) @ masks @ (columns / columns.sum(0))
