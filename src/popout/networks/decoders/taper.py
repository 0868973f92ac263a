"""The decoder of `accurate` and `fast`, designed for low latency on a CPU."""

from torch import Tensor, nn

from popout.networks.decoders.base import Decoder
from popout.networks.layers import build_pixel_shuffle, conv_bn_relu, resize_like

MIN_CHANNELS = 16


class PixelShuffleDecoder(Decoder):
    """A top-down path whose channels halve as its size doubles, so that every level costs the same.

    Upsampling is by sub-pixel convolution, so a coarse cell can encode the position of an edge inside it. The head is
    one too: its logits are `head_scale` times as fine as the finest level.
    """

    def __init__(self, width: int, stride_ratios: tuple[int, ...], head_scale: int = 2) -> None:
        super().__init__()
        widths = [width]
        for ratio in reversed(stride_ratios):
            widths.insert(0, max(MIN_CHANNELS, widths[0] // ratio))
        self.widths = tuple(widths)
        self.enlarge = nn.ModuleList(
            build_pixel_shuffle(widths[i + 1], widths[i], ratio) if ratio > 1 else nn.Identity()
            for i, ratio in enumerate(stride_ratios)
        )
        self.refine = nn.ModuleList(conv_bn_relu(channels, channels, 3) for channels in widths[:4])
        self.head = build_pixel_shuffle(widths[0], 1, head_scale)

    def forward(self, levels: list[Tensor]) -> Tensor:
        x = levels[4]
        for i in (3, 2, 1, 0):
            x = levels[i] + resize_like(self.enlarge[i](x), levels[i])
            x = x + self.refine[i](x)
        return self.head(x)
