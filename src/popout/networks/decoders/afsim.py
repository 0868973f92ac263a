"""GSCINet's adjacent feature shrinking and interweaving module (Electronics 2022, 11(13), 1964, Eq. 5 to 7)."""

import torch.nn.functional as F
from torch import Tensor, nn

from popout.networks.decoders.base import Decoder
from popout.networks.layers import resize_like

TOTAL_WEIGHT = 44  # the five levels enter the sum 4, 8, 14, 11 and 7 times


class AFSIM(Decoder):
    """A fixed sum of resized levels. It is linear, so the head runs first and the sum needs only one channel."""

    def __init__(self, width: int, stride_ratios: tuple[int, ...]) -> None:
        super().__init__()
        self.widths = (width,) * 5
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        o = [F.conv2d(level, self.head.weight).float() for level in levels]
        t1, t2, t3 = (resize_like(o[i], o[i + 1]) + o[i + 1] + resize_like(o[i + 2], o[i + 1]) for i in range(3))
        t2 = t2 + resize_like(t3, t2)
        t1 = t1 + resize_like(t2, t1)
        t2 = t2 + resize_like(t1, t2)
        t3 = t3 + resize_like(t2, t3)
        total = t1 + resize_like(t2, t1) + resize_like(t3, t1) + resize_like(o[4], t1) + resize_like(o[0], t1)
        return total / TOTAL_WEIGHT + self.head.get_parameter("bias")
