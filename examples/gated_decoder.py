"""A decoder in which the coarser prediction gates each finer level. Use it with --plugin gated_decoder.py."""

from torch import nn

from popout.networks import Decoder, register_decoder
from popout.networks.layers import conv_bn_relu, resize_like


@register_decoder("gated")
class GatedDecoder(Decoder):
    def __init__(self, width, stride_ratios):
        super().__init__()
        self.widths = (width,) * 4  # read the four coarsest levels, each with `width` channels
        self.blocks = nn.ModuleList(conv_bn_relu(width, width, 3) for _ in range(3))
        self.heads = nn.ModuleList(nn.Conv2d(width, 1, 1) for _ in range(4))

    def forward(self, levels):  # fine to coarse
        x = levels[3]
        outputs = [self.heads[3](x)]
        for index in (2, 1, 0):
            gate = resize_like(outputs[0], levels[index]).sigmoid()
            x = self.blocks[index](resize_like(x, levels[index]) + gate * levels[index])
            outputs.insert(0, self.heads[index](x))
        return outputs  # the main output first, then the side outputs
