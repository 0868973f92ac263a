"""The context module of `fast`, which gives a backbone with a small receptive field a global one."""

import math

from timm.models.vision_transformer import Block
from torch import Tensor, nn

from popout.networks.layers import conv_bn, conv_bn_relu

BLOCK_COUNT, MAX_HEADS = 3, 4


class SelfAttentionContext(nn.Module):
    """Transformer blocks over all positions. The cost is quadratic, so it is used only at the coarsest level."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.reduce = conv_bn(in_channels, width)
        self.position = nn.Conv2d(width, width, 5, padding=2, groups=width)  # zero padding encodes the position
        heads = math.gcd(width, MAX_HEADS)
        blocks = [Block(width, heads, 2, qkv_bias=True, act_layer=nn.ReLU) for _ in range(BLOCK_COUNT)]
        for block in blocks:
            # With so few tokens, plain matrix products train faster.
            block.attn.fused_attn = False  # type: ignore[assignment]
        self.blocks = nn.Sequential(*blocks)
        self.mix = conv_bn_relu(width, width)

    def forward(self, level: Tensor) -> Tensor:
        x = self.reduce(level)
        tokens = self.blocks((x + self.position(x)).flatten(2).transpose(1, 2))
        return self.mix(tokens.transpose(1, 2).unflatten(2, x.shape[2:]))
