"""The context modules that the papers' ablations compare against."""

import torch
from torch import Tensor, nn

from popout.networks.layers import conv_bn, conv_bn_relu


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling: a 1x1, three dilated 3x3s and the image's mean, in parallel."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.reduce = conv_bn_relu(in_channels, width)
        self.branches = nn.ModuleList(
            [conv_bn_relu(width, width), *(conv_bn_relu(width, width, 3, dilation=d) for d in (6, 12, 18))]
        )
        self.pooled = nn.Conv2d(width, width, 1)  # no batch norm: a batch of one would give it a single value
        self.fuse = conv_bn_relu(5 * width, width)

    def forward(self, level: Tensor) -> Tensor:
        x = self.reduce(level)
        pooled = self.pooled(x.mean((2, 3), keepdim=True)).relu().expand_as(x)
        return self.fuse(torch.cat([*(branch(x) for branch in self.branches), pooled], 1))


class RFB(nn.Module):
    """Receptive field block: four branches of increasing dilation, fused, plus a shortcut."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList([conv_bn(in_channels, width)])
        for k in (3, 5, 7):
            self.branches.append(
                nn.Sequential(
                    conv_bn(in_channels, width),
                    conv_bn(width, width, (1, k)),
                    conv_bn(width, width, (k, 1)),
                    conv_bn(width, width, 3, dilation=k),
                )
            )
        self.fuse = conv_bn(4 * width, width)
        self.shortcut = conv_bn(in_channels, width)

    def forward(self, level: Tensor) -> Tensor:
        return (self.fuse(torch.cat([branch(level) for branch in self.branches], 1)) + self.shortcut(level)).relu()
