"""The matting refiner: an image and a saliency map in, per-pixel affine coefficients of alpha out.

It has two stages, so that the expensive one runs only near the edge. `RefinerContext` reads the whole image at half
resolution and has a receptive field of several hundred pixels. `RefinerDetail` reads the full resolution and has a
receptive field of 12 pixels in each direction, so it can run in tiles with a small overlap. Both predict corrections
to a linear discriminant of the local colors, so the untrained network is already a closed-form matting method.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CONTEXT_WIDTHS = (32, 48, 64, 80)  # at strides 4, 8, 16 and 32
DETAIL_WIDTH = 32  # at stride 2
LEARNED_CHANNELS = 8  # coarse alpha, foreground RGB, background RGB, and the weight of the discriminant
ESTIMATE_CHANNELS = LEARNED_CHANNELS + 4  # and the discriminant: an RGB direction and an offset
NOISE_VARIANCE = (6 / 255) ** 2
CONTRAST_EPSILON = 0.01  # regularizes the division by the squared distance between foreground and background


def build_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def build_zero_head(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv2d:
    """Return a convolution whose output starts at zero, so that training starts from the closed form."""
    head = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def upsample(features: Tensor, factor: int) -> Tensor:
    return F.interpolate(features, scale_factor=factor, mode="bilinear")


def fold_pixels(features: Tensor) -> Tensor:
    """Return (N, 4 C, H / 2, W / 2) in channels-last memory format."""
    return F.pixel_unshuffle(features, 2).contiguous(memory_format=torch.channels_last)


def blur_box(features: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(features, side, 1, side // 2, count_include_pad=False)


def compute_color_statistics(image: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the local weighted mean (N, 3, H / 2, W / 2) and covariance (N, 6, ...; upper triangle) of the colors."""

    def multiply_pairs(colors: Tensor) -> Tensor:
        return torch.cat([colors[:, :1] * colors, colors[:, 1:2] * colors[:, 1:], colors[:, 2:].square()], 1)

    weight = weight.square().square().square() + 1e-7
    sums = F.avg_pool2d(torch.cat([weight, weight * image, weight * multiply_pairs(image)], 1), 2)
    middle = blur_box(F.avg_pool2d(sums, 4), 3)
    sums = blur_box(blur_box(sums, 3), 3) + upsample(0.03 * middle + 0.001 * blur_box(middle, 5), 4)
    mean, squares = (sums[:, 1:] / sums[:, :1]).split([3, 6], 1)
    return mean, squares - multiply_pairs(mean)


def solve_symmetric(matrix: Tensor, vector: Tensor) -> Tensor:
    """Solve (matrix + NOISE_VARIANCE I) x = vector at each pixel by Cramer's rule, since ONNX has no solver."""
    a, b, c, d, e, f = (matrix / NOISE_VARIANCE).split(1, 1)
    a, d, f = a + 1, d + 1, f + 1
    adjugate = d * f - e * e, c * e - b * f, b * e - c * d, a * f - c * c, b * c - a * e, a * d - b * b
    determinant = (a * adjugate[0] + b * adjugate[1] + c * adjugate[2]).clamp(min=1)
    x, y, z = vector.split(1, 1)
    rows = [adjugate[i] * x + adjugate[j] * y + adjugate[k] * z for i, j, k in ((0, 1, 2), (1, 3, 4), (2, 4, 5))]
    return torch.cat(rows, 1) / (determinant * NOISE_VARIANCE)


def fit_discriminant(image: Tensor, prior: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return, at half the size: the two mean colors, the discriminant, its precision, and its weight against `prior`.

    The discriminant has 4 channels, and discriminant . (R, G, B, 1) is the estimate of alpha from the color alone.
    """
    image, prior = image[..., ::2, ::2], F.avg_pool2d(prior, 2)  # point samples keep the variance of the texture
    blurred_prior = blur_box(blur_box(prior, 3), 3)
    confidence = (prior + blurred_prior) / 2
    foreground, foreground_covariance = compute_color_statistics(image, confidence)
    background, background_covariance = compute_color_statistics(image, 1 - confidence)
    direction = solve_symmetric((foreground_covariance + background_covariance) / 2, foreground - background)
    precision = (direction * (foreground - background)).sum(1, keepdim=True).clamp(min=0)
    offset = 0.5 - (direction * background).sum(1, keepdim=True)
    discriminant = upsample(torch.cat([direction, offset], 1) / (precision + 1), 2)
    precision = upsample(precision, 2)
    evidence = 3 * (blurred_prior * (1 - blurred_prior) - 0.02).clamp(min=0) * precision
    return upsample(torch.cat([foreground, background], 1), 2), discriminant, precision, evidence / (1 + evidence)


def apply_affine(coefficients: Tensor, image: Tensor) -> Tensor:
    """Return coefficients . (R, G, B, 1) at each pixel."""
    return (coefficients[:, :3] * image).sum(1, keepdim=True) + coefficients[:, 3:]


def compute_color_features(image: Tensor, colors: Tensor) -> tuple[Tensor, Tensor]:
    """Return 7 channels that locate each pixel between the two `colors`, and the gradient of alpha in RGB."""
    foreground, background = colors[:, :3], colors[:, 3:]
    contrast, difference = foreground - background, image - background
    direction = contrast / (contrast.square().sum(1, keepdim=True) + CONTRAST_EPSILON)
    projection = (difference * direction).sum(1, keepdim=True).clamp(-0.5, 1.5)
    return torch.cat([3 * (image - foreground), 3 * difference, 2 * projection - 1], 1), direction


class ResidualBlock(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(build_conv_block(width, width) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class RefinerContext(nn.Module):
    """A U-Net that corrects the prior at stride 4 and estimates the foreground and background colors."""

    def __init__(self) -> None:
        super().__init__()
        first, steps = CONTEXT_WIDTHS[0], list(pairwise(CONTEXT_WIDTHS))
        self.stem = nn.Sequential(build_conv_block(4 * 14, first), ResidualBlock(first, 1))
        self.encoder = nn.ModuleList(
            nn.Sequential(build_conv_block(fine, coarse, 2), ResidualBlock(coarse, 2)) for fine, coarse in steps
        )
        self.laterals = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.decoder = nn.ModuleList(ResidualBlock(fine, 1 if fine > first else 2) for fine, _ in reversed(steps))
        self.head = build_zero_head(first, LEARNED_CHANNELS, 1)
        self.projection = nn.Conv2d(first, DETAIL_WIDTH, 1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map (N, 4, H / 2, W / 2), RGB and prior in [0, 1], to estimates and features at stride 4.

        H and W are multiples of 32. The estimates have ESTIMATE_CHANNELS channels and are not clamped.
        """
        image, prior = inputs[:, :3], inputs[:, 3:]
        colors, discriminant, precision, weight = fit_discriminant(image, prior)
        color_features, _ = compute_color_features(image, upsample(colors, 2))
        color_alpha = apply_affine(upsample(discriminant, 2), image).clamp(-0.5, 1.5)
        reliability = upsample(torch.cat([0.3 * (precision + 1).log() - 1, weight], 1), 2)
        levels = [
            self.stem(fold_pixels(torch.cat([2 * inputs - 1, color_features, 2 * color_alpha - 1, reliability], 1)))
        ]
        for stage in self.encoder:
            levels.append(stage(levels[-1]))
        features = levels.pop()
        for lateral, stage in zip(self.laterals, self.decoder, strict=True):
            features = stage(levels.pop() + upsample(lateral(features), 2).to(features.dtype))
        coarse_prior = F.avg_pool2d(prior, 2)
        coarse_alpha = coarse_prior + weight * (F.avg_pool2d(color_alpha, 2) - coarse_prior)
        estimates = torch.cat([1.1 * coarse_alpha - 0.05, colors, weight], 1) + 0.25 * self.head(features).float()
        return torch.cat([estimates, discriminant], 1), self.projection(features)


class RefinerDetail(nn.Module):
    """Four convolutions at stride 2 that predict alpha as an affine function of the color, as a guided filter does."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = build_conv_block(4 * 10, DETAIL_WIDTH)
        self.body = ResidualBlock(DETAIL_WIDTH, 2)
        self.head = build_zero_head(DETAIL_WIDTH, 4 * 6, 3)

    def forward(self, inputs: Tensor, estimates: Tensor, features: Tensor) -> Tensor:
        """Map (N, 4, H, W), RGB and prior in [0, 1], and the context's outputs to (N, 4, H, W) coefficients.

        alpha = clamp(coefficients . (R, G, B, 1), 0, 1). The coefficients can be upsampled and applied to the same
        image at a higher resolution.
        """
        image, prior = inputs[:, :3], inputs[:, 3:]
        coarse_alpha, colors, weight, discriminant = upsample(estimates, 4).split([1, 6, 1, 4], 1)
        opacity, colors = coarse_alpha.detach().clamp(0, 1), colors.detach()
        color_features, direction = compute_color_features(image, colors)
        color_alpha = apply_affine(discriminant, image).clamp(-0.5, 1.5)
        alphas = torch.cat([opacity - 0.5, prior - opacity, color_alpha - opacity], 1)
        hidden = self.stem(fold_pixels(torch.cat([color_features, 2 * alphas], 1)))
        hidden = self.body(hidden + upsample(features, 2).to(hidden.dtype))
        gain, direction_weight, bias, weight_change = (
            F.pixel_shuffle(self.head(hidden), 2).float().split([3, 1, 1, 1], 1)
        )
        gain, weight = 0.3 * (gain + direction_weight * direction), weight + 0.3 * weight_change
        mixture = colors[:, 3:] + opacity * (colors[:, :3] - colors[:, 3:])
        bias = coarse_alpha + 0.1 * bias - (gain * mixture).sum(1, keepdim=True) - weight * opacity
        return torch.cat([gain, bias], 1) + weight * discriminant


class Refiner(nn.Module):
    """Both stages, as they are trained."""

    def __init__(self) -> None:
        super().__init__()
        self.context, self.detail = RefinerContext(), RefinerDetail()

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map (N, 4, H, W), RGB and prior in [0, 1], to the coefficients and the context's estimates."""
        estimates, features = self.context(F.avg_pool2d(inputs, 2))
        return self.detail(inputs, estimates, features), estimates
