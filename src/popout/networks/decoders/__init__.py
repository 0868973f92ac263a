"""Decoders: each maps the feature levels, fine to coarse, to (N, 1, h, w) logits, and includes the prediction head."""

from functools import partial

from popout.networks.decoders.afsim import AFSIM
from popout.networks.decoders.baselines import FPN, TopLevelDecoder
from popout.networks.decoders.dda import DDA
from popout.networks.decoders.taper import PixelShuffleDecoder
from popout.networks.registry import DECODERS

DECODERS.update(
    {
        "top": TopLevelDecoder,
        "fpn": FPN,
        "afsim": AFSIM,
        "dda": DDA,
        "dda-sum": partial(DDA, streams=("sum",)),
        "dda-product": partial(DDA, streams=("product",)),
        "dda-concat": partial(DDA, streams=("concat",)),
        "taper": PixelShuffleDecoder,
        "taper4": partial(PixelShuffleDecoder, head_scale=4),
    }
)

__all__ = ["DECODERS"]
