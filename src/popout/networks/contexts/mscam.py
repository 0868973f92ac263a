"""GSCINet's multi-scale context attention module (Electronics 2022, 11(13), 1964, Eq. 1 to 4)."""

import torch
from torch import Tensor, nn

from popout.networks.layers import SqueezeExcitationGate, conv_bn_relu

DILATIONS = (1, 2, 4, 6)


class MSCAM(nn.Module):
    """A chain of separable convolutions at growing dilation, each gated by channel attention, plus a shortcut."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.reduce = conv_bn_relu(in_channels, width)
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, 1, d, d, groups=width, bias=False), conv_bn_relu(width, width))
            for d in DILATIONS
        )
        self.gates = nn.ModuleList(SqueezeExcitationGate(width) for _ in DILATIONS)
        self.fuse = conv_bn_relu(len(DILATIONS) * width, width)

    def forward(self, level: Tensor) -> Tensor:
        x = self.reduce(level)
        scales: list[Tensor] = []
        for branch in self.branches:
            scales.append(branch(x + scales[-1] if scales else x))
        gated = [scale * gate(scale) for scale, gate in zip(scales, self.gates, strict=True)]
        return self.fuse(torch.cat(gated, 1)) + x
