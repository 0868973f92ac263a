"""Context modules: each maps one feature level, (N, in_channels, H, W), to (N, width, H, W)."""

from popout.networks.contexts.baselines import ASPP, RFB
from popout.networks.contexts.mscam import MSCAM
from popout.networks.contexts.rcie import RCIE
from popout.networks.contexts.self_attention import SelfAttentionContext
from popout.networks.layers import conv_bn_relu
from popout.networks.registry import CONTEXTS

CONTEXTS.update(plain=conv_bn_relu, aspp=ASPP, rfb=RFB, mscam=MSCAM, rcie=RCIE, survey=SelfAttentionContext)
COARSEST_LEVEL_CONTEXTS = {"survey"}  # with these, the finer levels use "plain"

__all__ = ["COARSEST_LEVEL_CONTEXTS", "CONTEXTS"]
