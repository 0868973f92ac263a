"""The base class of backbones."""

from typing import Any

from timm.models import group_parameters
from torch import nn


class Backbone(nn.Module):
    """Maps (N, C, H, W) images to a list of (N, channels[i], h, w) feature levels, fine to coarse.

    The built-in decoders read five levels.

    Attributes:
        channels: The channels of each level.
        stride_ratios: The stride of each level after the first, divided by that of the level before.
        size_multiple: If nonzero, an exported file can run at other multiples of this input side.
        fixed_size: The side to which it resizes every input, if any. `set_input_size` may change it.
    """

    channels: tuple[int, ...]
    stride_ratios: tuple[int, ...]
    size_multiple: int = 0
    fixed_size: int | None = None

    def get_parameter_groups(self) -> list[list[nn.Parameter]]:
        """Return the pretrained parameters by depth, from the input on, for freezing and learning rate decay."""
        return [list(self.parameters())]

    def set_input_size(self, size: int) -> None:
        """Precompute what depends only on the input's side, such as position embeddings."""


class TimmBackbone(Backbone):
    """A backbone whose pretrained part is the timm model `trunk`."""

    trunk: Any

    def get_parameter_groups(self) -> list[list[nn.Parameter]]:
        groups = group_parameters(self.trunk, self.trunk.group_matcher(coarse=True))
        return [[self.trunk.get_parameter(name) for name in groups[depth]] for depth in sorted(groups)]
