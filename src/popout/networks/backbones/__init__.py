"""Backbones: each maps an image to feature levels, fine to coarse."""

from functools import partial
from typing import Any

import timm

from popout.errors import PopoutError, UsageError
from popout.model_card import Architecture
from popout.networks.backbones.base import Backbone
from popout.networks.backbones.pyramid import HieraBackbone, PyramidBackbone
from popout.networks.backbones.vit import ViTBackbone
from popout.networks.registry import BACKBONES

VIT_MODULES = ["vision_transformer", "deit"]
SWIN_MODULES = ["swin_transformer", "swin_transformer_v2"]

__all__ = ["Backbone", "build_backbone"]


def build_backbone(architecture: Architecture, *, pretrained: bool, drop_path: float = 0.0) -> Backbone:
    """Build the registered backbone or the timm model that `architecture.backbone` names."""
    name = architecture.backbone
    is_vit = name not in BACKBONES and timm.models.is_model_in_modules(name, VIT_MODULES)
    if architecture.token_merging and not is_vit:
        raise UsageError(f"token_merging needs a plain vision transformer as the backbone; got {name!r}.")
    if name in BACKBONES:
        if drop_path:
            raise UsageError(f"drop_path={drop_path} applies only to timm backbones; {name!r} is a registered one.")
        return BACKBONES[name](pretrained=pretrained, in_channels=architecture.in_channels)
    if not timm.is_model(name):
        raise UsageError(
            f"timm has no model {name!r}; `timm.list_models(pretrained=True)` lists its names. If a plugin defines "
            "this backbone, pass --plugin FILE or --plugin MODULE."
        )
    options: dict[str, Any] = {"dynamic_img_size": True} if is_vit else {}
    if is_swin := timm.models.is_model_in_modules(name, SWIN_MODULES):
        options["strict_img_size"] = False
    if drop_path:
        options["drop_path_rate"] = drop_path
    create_trunk = partial(timm.create_model, name, num_classes=0, in_chans=architecture.in_channels, **options)
    try:
        trunk: Any = create_trunk(pretrained=pretrained)
    except (OSError, RuntimeError, TypeError) as error:
        raise PopoutError(f"Could not load the backbone {name!r}: {error}") from error
    if is_vit:
        return ViTBackbone(trunk, architecture.in_channels, architecture.token_merging)
    pretrained_size = trunk.pretrained_cfg["input_size"][-1]
    if timm.models.is_model_in_modules(name, ["hiera"]):
        return HieraBackbone(trunk, pretrained_size, create_trunk)
    has_fixed_size = trunk.pretrained_cfg.get("fixed_input_size") and not is_swin
    return PyramidBackbone(trunk, pretrained_size if has_fixed_size else None)
