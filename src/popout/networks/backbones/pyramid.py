"""Backbones whose stages already form a feature pyramid: convolutional networks and hierarchical transformers."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from popout.errors import UsageError
from popout.networks.backbones.base import TimmBackbone
from popout.networks.layers import resize

MAX_STRIDE = 32
SUPPORTED_STRIDES = ([2, 4, 8, 16, 32], [4, 8, 16, 32])


class PyramidBackbone(TimmBackbone):
    """Levels at strides 4, 4, 8, 16 and 32: the max-pooled stem and four stages. A stride-4 stem repeats stage one.

    Args:
        trunk: A timm model with `feature_info` and `forward_intermediates`.
        fixed_size: The only input side that `trunk` accepts, if it has one. Images are resized to it.
    """

    def __init__(self, trunk: Any, fixed_size: int | None = None) -> None:
        super().__init__()
        stages = trunk.feature_info[-5:] if isinstance(getattr(trunk, "feature_info", None), list) else []
        strides = [stage["reduction"] for stage in stages]
        if strides not in SUPPORTED_STRIDES or not hasattr(trunk, "prune_intermediate_layers"):
            raise UsageError(
                f"{type(trunk).__name__} cannot be a backbone: use a network with stages at strides 4, 8, 16 and 32 "
                "(such as ResNet, MobileNet, ConvNeXt, Swin, PVTv2, Hiera or MambaOut), a plain ViT or DeiT, or "
                "register_backbone."
            )
        trunk.prune_intermediate_layers(len(stages), prune_norm=True, prune_head=True)
        self.trunk, self.stage_count, self.fixed_size = trunk, len(stages), fixed_size
        self.channels = (stages[0]["num_chs"], *(stage["num_chs"] for stage in stages[-4:]))
        self.stride_ratios = (1, 2, 2, 2)
        # Window attention pads by amounts that depend on the size, which a traced graph cannot follow.
        has_windows = any(hasattr(module, "window_size") for module in trunk.modules())
        self.size_multiple = 0 if fixed_size or has_windows else MAX_STRIDE

    def forward(self, images: Tensor) -> list[Tensor]:
        images = resize(images, [self.fixed_size or self._round_side(side) for side in images.shape[-2:]])
        levels = self.trunk.forward_intermediates(images, indices=self.stage_count, intermediates_only=True)
        return [F.max_pool2d(levels[0], 3, 2, 1) if self.stage_count == 5 else levels[0], *levels[-4:]]

    def _round_side(self, side: int) -> int:
        return max(side if self.size_multiple else round(side / MAX_STRIDE) * MAX_STRIDE, MAX_STRIDE)


class HieraBackbone(PyramidBackbone):
    """Hiera, whose layers are built for one input size, so that `set_input_size` must rebuild them.

    Args:
        trunk: A timm `Hiera`.
        fixed_size: The input side that it was built for.
        create_trunk: Builds the same model, without pretrained weights, for the keyword `img_size`.
    """

    def __init__(self, trunk: Any, fixed_size: int, create_trunk: Callable[..., Any]) -> None:
        super().__init__(trunk, fixed_size)
        self.create_trunk = create_trunk

    def set_input_size(self, size: int) -> None:
        side = self._round_side(size)
        if side == self.fixed_size:
            return
        trunk, weights = self.create_trunk(img_size=(side, side)), self.trunk.state_dict()
        trunk.prune_intermediate_layers(self.stage_count, prune_norm=True, prune_head=True)
        if weights["pos_embed"].shape != trunk.pos_embed.shape:
            grid_sizes = trunk.tokens_spatial_shape, self.trunk.tokens_spatial_shape
            weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], *grid_sizes, num_prefix_tokens=0)
        trunk.load_state_dict(weights)
        self.trunk, self.fixed_size = trunk.to(weights["pos_embed"].device).train(self.training), side
