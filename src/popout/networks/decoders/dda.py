"""MFDANet's dense dual-stream aggregation (Electronics 2023, 12(13), 2880, Eq. 2)."""

from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor, nn

from popout.networks.decoders.base import Decoder
from popout.networks.layers import SqueezeExcitationGate, conv_bn_relu, resize_like

STREAMS: dict[str, Callable[[list[Tensor]], Tensor]] = {
    "sum": partial(reduce, torch.add),
    "product": partial(reduce, torch.mul),
    "concat": partial(torch.cat, dim=1),
}


class ChannelAttentionBlock(nn.Module):
    """CBR(x + x * SE(x))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = SqueezeExcitationGate(width)
        self.mix = conv_bn_relu(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(x * (1 + self.gate(x)))


class DDA(Decoder):
    """Combines each level with every deeper level and the previous output, once for each of `streams`."""

    def __init__(
        self, width: int, stride_ratios: tuple[int, ...], streams: tuple[str, ...] = ("sum", "product")
    ) -> None:
        super().__init__()
        self.widths, self.streams = (width,) * 5, streams
        self.merge = nn.ModuleList(
            conv_bn_relu(width * sum(operands if stream == "concat" else 1 for stream in streams), width)
            for operands in (6, 5, 4, 3)
        )
        self.attend = nn.ModuleList(ChannelAttentionBlock(width) for _ in range(5))
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        x = self.attend[4](levels[4])
        for i in (3, 2, 1, 0):
            # Deepest first, so that the runtime can share the work of the two finest levels, which have one size.
            operands = [resize_like(operand, levels[i]) for operand in (*reversed(levels[i:]), x)]
            x = self.attend[i](self.merge[i](torch.cat([STREAMS[stream](operands) for stream in self.streams], 1)))
        return self.head(x)
