"""PyTorch networks, composed as backbone x context x decoder. Each maps (N, 3, H, W) images to (N, 1, H, W) logits."""

from popout.errors import require_extra
from popout.model_card import Architecture

with require_extra("train"):
    from popout.networks.backbones import Backbone
    from popout.networks.cpu_layers import replace_cpu_layers
    from popout.networks.decoders.base import Decoder
    from popout.networks.network import Network
    from popout.networks.plugins import load_plugins
    from popout.networks.presets import ABLATIONS, gscinet, load_pretrained, mfdanet
    from popout.networks.registry import LOSSES, register_backbone, register_context, register_decoder, register_loss
    from popout.networks.weights import load_weights

__all__ = [
    "ABLATIONS",
    "LOSSES",
    "Architecture",
    "Backbone",
    "Decoder",
    "Network",
    "gscinet",
    "load_plugins",
    "load_pretrained",
    "load_weights",
    "mfdanet",
    "register_backbone",
    "register_context",
    "register_decoder",
    "register_loss",
    "replace_cpu_layers",
]
