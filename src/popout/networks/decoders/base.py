"""The base class of decoders."""

from torch import nn


class Decoder(nn.Module):
    """Maps a list of feature levels, fine to coarse, to (N, 1, h, w) logits of any size.

    A subclass is built as `cls(width, stride_ratios)`, where `stride_ratios` holds the stride of each of the backbone's
    levels divided by that of the level before. Its `forward(levels)` returns the logits, or a list of the logits and
    then side outputs for deep supervision.

    Attributes:
        widths: The channels required at each level that it reads. With fewer entries than the backbone has levels, it
            receives the coarsest levels.
    """

    widths: tuple[int, ...]
