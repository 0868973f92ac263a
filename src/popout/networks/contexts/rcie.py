"""MFDANet's residual context information extraction module (Electronics 2023, 12(13), 2880)."""

import torch
from torch import Tensor, nn

from popout.networks.layers import conv_bn, conv_bn_relu

DILATIONS = (1, 2, 4, 6)
KERNELS = (1, 3, 5, 7)


class RCIE(nn.Module):
    """A chain of dilated convolutions that feeds a chain of asymmetric ones, plus a shortcut."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.reduce = conv_bn_relu(in_channels, width)
        self.dilated = nn.ModuleList(conv_bn_relu(width, width, 3, dilation=d) for d in DILATIONS)
        self.asymmetric = nn.ModuleList(
            nn.Sequential(conv_bn(width, width, (1, k)), conv_bn_relu(width, width, (k, 1))) for k in KERNELS
        )
        self.fuse = conv_bn_relu((len(KERNELS) + 1) * width, width)
        self.shortcut = conv_bn_relu(width, width)

    def forward(self, level: Tensor) -> Tensor:
        x = self.reduce(level)
        dilated_outputs: list[Tensor] = []
        scales: list[Tensor] = []
        for dilated, asymmetric in zip(self.dilated, self.asymmetric, strict=True):
            dilated_outputs.append(dilated(x + dilated_outputs[-1] if dilated_outputs else x))
            scales.append(asymmetric(dilated_outputs[-1] + scales[-1] if scales else dilated_outputs[-1]))
        return self.fuse(torch.cat([*scales, x], 1)) + self.shortcut(x)
