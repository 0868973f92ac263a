"""Layers that the backbones, contexts and decoders share."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

KernelSize = int | tuple[int, int]
SQUEEZE_RATIO = 16


def conv_bn(
    in_channels: int, out_channels: int, kernel_size: KernelSize = 1, *, dilation: int = 1, stride: int = 1
) -> nn.Sequential:
    """Return a convolution without bias, then batch normalization. The padding keeps the size at `stride` 1."""
    height, width = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
    padding = (height // 2 * dilation, width // 2 * dilation)
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


def conv_bn_relu(
    in_channels: int, out_channels: int, kernel_size: KernelSize = 1, *, dilation: int = 1, stride: int = 1
) -> nn.Sequential:
    """Return `conv_bn` followed by a ReLU."""
    layers = conv_bn(in_channels, out_channels, kernel_size, dilation=dilation, stride=stride)
    return layers.append(nn.ReLU(inplace=True))


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (N, C, H, W) bilinearly to `size`, which is (height, width)."""
    if x.shape[-2:] == tuple(size):
        return x
    if x.is_cuda and x.requires_grad:
        return resize_by_matmul(x, size)
    return F.interpolate(x, tuple(size), mode="bilinear")


def resize_like(x: Tensor, reference: Tensor) -> Tensor:
    """Resize (N, C, H, W) bilinearly to the height and width of `reference`."""
    return resize(x, reference.shape[-2:])


def resize_by_matmul(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resize bilinearly with two matrix products, whose gradients need none of `interpolate`'s atomic additions."""
    batch_size, channels, height, width = x.shape
    row_weights = _build_interpolation_matrix(height, size[0], x)
    column_weights = _build_interpolation_matrix(width, size[1], x)
    with torch.autocast(x.device.type, enabled=False):  # float32 logits must stay float32
        if channels == 1:
            return row_weights @ (x @ column_weights.T)
        rows = x.movedim(1, -1).flatten(0, 1)
        rows = torch.bmm(column_weights.expand(len(rows), -1, -1), rows)
        images = torch.bmm(row_weights.expand(batch_size, -1, -1), rows.reshape(batch_size, height, -1))
    return images.unflatten(2, (size[1], channels)).movedim(-1, 1)


def _build_interpolation_matrix(input_size: int, output_size: int, reference: Tensor) -> Tensor:
    """Return (output_size, input_size) linear interpolation weights, with the dtype and device of `reference`."""
    centers = (torch.arange(output_size, device=reference.device) + 0.5) * (input_size / output_size) - 0.5
    distances = centers.clamp(0, input_size - 1)[:, None] - torch.arange(input_size, device=reference.device)
    return (1 - distances.abs()).relu().to(reference.dtype)


def global_avg_pool(x: Tensor) -> Tensor:
    """Return each channel's mean, (N, C, 1, 1), with a channels-last gradient, which is faster for earlier layers."""
    return x.movedim(1, -1).mean((1, 2))[..., None, None] if x.requires_grad else x.mean((2, 3), keepdim=True)


def build_pixel_shuffle(in_channels: int, out_channels: int, scale: int) -> nn.Sequential:
    """Return a learned upsampling by `scale`, initialized as nearest-neighbor to avoid checkerboard artifacts."""
    convolution = nn.Conv2d(in_channels, out_channels * scale**2, 1)
    for parameter in convolution.parameters():
        parameter.data = parameter.data[:out_channels].repeat_interleave(scale**2, dim=0)
    return nn.Sequential(convolution, nn.PixelShuffle(scale))


def double_pixel_shuffle_scale(layers: nn.Module) -> None:
    """Modify a `build_pixel_shuffle` module so that its output is upsampled 2 times more, by nearest neighbor."""
    convolution, shuffle = layers.children()
    assert isinstance(convolution, nn.Conv2d) and isinstance(shuffle, nn.PixelShuffle)
    scale = shuffle.upscale_factor
    for parameter in convolution.parameters():
        phases = parameter.data.unflatten(0, (-1, scale, scale))
        parameter.data = phases.repeat_interleave(2, dim=1).repeat_interleave(2, dim=2).flatten(0, 2)
    convolution.out_channels *= 4
    shuffle.upscale_factor *= 2


class SqueezeExcitationGate(nn.Module):
    """Squeeze and excitation (Hu et al., CVPR 2018): (N, C, H, W) to (N, C, 1, 1) weights in (0, 1)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(channels, channels // SQUEEZE_RATIO, 1, bias=False)
        self.excite = nn.Conv2d(channels // SQUEEZE_RATIO, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.excite(self.squeeze(global_avg_pool(x)).relu()).sigmoid()
