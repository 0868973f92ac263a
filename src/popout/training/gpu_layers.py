"""Convolutions that equal `nn.Conv2d`, in forms that train faster on a GPU under `torch.compile`."""

import torch.nn.functional as F
from torch import Tensor, nn

CHANNEL_ALIGNMENT = 8  # of tensor core operands in bfloat16


class AlignedConv2d(nn.Conv2d):
    """Zero-pads the channels to a multiple of 8. The compiler fuses the padding into the adjacent kernels."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:  # validation and export see a plain convolution
            return super().forward(x)
        input_padding, output_padding = -self.in_channels % CHANNEL_ALIGNMENT, -self.out_channels % CHANNEL_ALIGNMENT
        x = F.pad(x.movedim(1, -1), (0, input_padding)).movedim(-1, 1)
        weight = F.pad(self.weight, (0, 0, 0, 0, 0, input_padding, 0, output_padding))
        return F.conv2d(x, weight, None, self.stride, self.padding, self.dilation)[:, : self.out_channels]


def replace_gpu_layers(network: nn.Module) -> None:
    """Replace the wide, dense, bias-free convolutions with unaligned channel counts, such as MFDANet's 148."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.groups == 1 and layer.bias is None and layer.padding_mode == "zeros":
            channel_counts = layer.in_channels, layer.out_channels
            if min(channel_counts) > 64 and any(count % CHANNEL_ALIGNMENT for count in channel_counts):
                layer.__class__ = AlignedConv2d
