"""Tracing self-attention as one node, which ONNX Runtime computes faster than the separate operators."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention
from torch import Tensor, nn

from popout.runtime.onnx_functions import ATTENTION, RUNTIME_DOMAIN


class FusedAttention(nn.Module):
    """Equivalent to timm's `Attention` in eval mode, with the same weight names."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.qkv, self.proj, self.head_count = source.qkv, source.proj, source.num_heads

    def forward(self, tokens: Tensor, attn_mask: None = None, is_causal: bool = False) -> Tensor:
        inputs = self.qkv(tokens).split(self.proj.in_features, -1)
        if torch.onnx.is_in_onnx_export():
            operator, attributes = f"{RUNTIME_DOMAIN}::{ATTENTION}", {"num_heads": self.head_count}
            shape = inputs[0].shape
            output = torch.onnx.ops.symbolic(operator, inputs, attributes, dtype=tokens.dtype, shape=shape, version=1)
        else:
            query, key, value = (x.unflatten(-1, (self.head_count, -1)).transpose(1, 2) for x in inputs)
            output = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return self.proj(output)


def fuse_attention(blocks: nn.Module) -> None:
    """Replace each plain timm `Attention` in `blocks`, which must call it without a mask."""
    for name, layer in blocks.named_children():
        if type(layer) is not Attention:
            fuse_attention(layer)
        elif {key.partition(".")[0] for key in layer.state_dict()} == {"qkv", "proj"} and _has_no_norms(layer):
            setattr(blocks, name, FusedAttention(layer))


def _has_no_norms(attention: nn.Module) -> bool:
    return all(isinstance(child, nn.Linear | nn.Identity | nn.Dropout) for child in attention.children())
