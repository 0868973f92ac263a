"""The decoders that the papers' ablations compare against."""

from torch import Tensor, nn

from popout.networks.decoders.base import Decoder
from popout.networks.layers import conv_bn_relu, resize_like


class TopLevelDecoder(Decoder):
    """The head on the coarsest level alone."""

    def __init__(self, width: int, stride_ratios: tuple[int, ...]) -> None:
        super().__init__()
        self.widths = (width,)
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        return self.head(levels[-1])


class FPN(Decoder):
    """Adds the levels from the top down, with a 3x3 after each sum."""

    def __init__(self, width: int, stride_ratios: tuple[int, ...]) -> None:
        super().__init__()
        self.widths = (width,) * 5
        self.smooth = nn.ModuleList(conv_bn_relu(width, width, 3) for _ in stride_ratios)
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        x = levels[4]
        for i in (3, 2, 1, 0):
            x = self.smooth[i](levels[i] + resize_like(x, levels[i]))
        return self.head(x)
