"""Replacement layers with the same outputs and weight names, whose gradients are fast and correct on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from popout.networks.layers import global_avg_pool

MAX_UNFUSED_TOKENS = 1024
SQUEEZE_EXCITE_CHILDREN = ["conv_reduce", "act1", "conv_expand", "gate"]


def replace_cpu_layers(network: nn.Module) -> None:
    """Replace the layers of `network` in place, for training on a CPU. The parameter objects stay the same."""
    for name, layer in network.named_children():
        if type(layer) is nn.Conv2d and _has_same_padding(layer):
            if 1 < layer.groups == layer.in_channels == layer.out_channels:
                setattr(network, name, _convert_convolution(layer, DepthwiseConv2d))
            elif layer.dilation != (1, 1) and layer.stride == (1, 1):
                setattr(network, name, _convert_convolution(layer, DilatedConv2d))
        elif type(layer).__module__.startswith("timm.") and _is_squeeze_excite(layer):
            setattr(network, name, ChannelsLastSqueezeExcite(layer))
        elif type(layer) is Attention and layer.fused_attn:
            layer.register_forward_pre_hook(_select_attention_kernel)
        else:
            replace_cpu_layers(layer)


def _has_same_padding(convolution: nn.Conv2d) -> bool:
    radii = tuple(d * (k - 1) / 2 for k, d in zip(convolution.kernel_size, convolution.dilation, strict=True))
    return convolution.padding_mode == "zeros" and convolution.padding == radii


def _is_squeeze_excite(layer: nn.Module) -> bool:
    return [name for name, _ in layer.named_children()] == SQUEEZE_EXCITE_CHILDREN


def _convert_convolution(source: Any, layer_type: type[nn.Conv2d]) -> nn.Conv2d:
    geometry = source.kernel_size, source.stride, source.padding, source.dilation
    layer = layer_type(source.in_channels, source.out_channels, *geometry, source.groups, device="meta")
    layer.weight, layer.bias = source.weight, source.bias
    return layer.train(source.training)


def _select_attention_kernel(attention: Any, inputs: tuple[Tensor, ...]) -> None:
    """Use two matrix products in bfloat16, where they beat the fused kernel, unless their scores would be too large."""
    is_bfloat16 = attention.training and inputs[0].is_cpu and torch.is_autocast_enabled("cpu")
    attention.fused_attn = not (is_bfloat16 and inputs[0].shape[1] <= MAX_UNFUSED_TOKENS)


class DepthwiseConv2d(nn.Conv2d):
    """A depthwise convolution whose gradients are computed as depthwise convolutions.

    PyTorch's own gradients of a strided, dilated or 5x5 one take 20 to 200 times as long as the forward pass, and in
    bfloat16 the dilated ones are wrong.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and torch.is_grad_enabled() and self.weight.requires_grad):
            return super().forward(x)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        y = DepthwiseConvFunction.apply(x.to(dtype), self.weight.to(dtype), self.stride, self.padding, self.dilation)
        return y if self.bias is None else y + self.bias.to(dtype)[:, None, None]


class DilatedConv2d(nn.Conv2d):
    """A dense dilated convolution, whose weight gradient in PyTorch can be wrong or crash in bfloat16.

    A dilation of d never mixes the d x d interleaved pixel grids, so each is convolved as a separate image.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")):
            return super().forward(x)
        (batch_size, _, height, width), (dilation_y, dilation_x) = x.shape, self.dilation
        x = F.pad(x, (0, -width % dilation_x, 0, -height % dilation_y)).movedim(1, -1)
        grids = x.unflatten(2, (-1, dilation_x)).unflatten(1, (-1, dilation_y)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        y = F.conv2d(grids.movedim(-1, 1), self.weight, self.bias, padding="same", groups=self.groups).movedim(1, -1)
        y = y.unflatten(0, (batch_size, dilation_y, dilation_x)).permute(0, 3, 1, 4, 2, 5).flatten(3, 4).flatten(1, 2)
        return y[:, :height, :width].contiguous().movedim(-1, 1)


class ChannelsLastSqueezeExcite(nn.Module):
    """The squeeze-and-excitation block of timm's MobileNets and EfficientNets, with a channels-last gradient."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.conv_reduce, self.act1, self.conv_expand, self.gate = source.children()
        self.training = source.training

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(self.conv_expand(self.act1(self.conv_reduce(global_avg_pool(x)))))


class DepthwiseConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, *geometry: tuple[int, int]) -> Tensor:
        context.save_for_backward(x, weight)
        context.geometry = stride, padding, dilation = geometry
        return F.conv2d(x, weight, None, stride, padding, dilation, len(weight))

    @staticmethod
    def backward(context: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (stride, padding, dilation) = context.saved_tensors, context.geometry
        (batch_size, channels, *size), (rows, columns) = x.shape, weight.shape[2:]

        upsampled_grad = output_grad
        if stride != (1, 1):
            upsampled_grad = torch.zeros_like(x)
            upsampled_grad[..., :: stride[0], :: stride[1]] = output_grad
        input_grad = F.conv2d(upsampled_grad, weight.flip(2, 3), None, 1, padding, dilation, channels)

        if (rows, columns, *dilation) == (3, 3, 1, 1):  # the one case for which PyTorch has a fast kernel
            weight_grad = conv2d_weight(x, weight.shape, output_grad, stride, padding, dilation, channels)
        else:
            planes = x.permute(2, 3, 0, 1).reshape(1, *size, -1).permute(0, 3, 1, 2)
            filters = output_grad.reshape(batch_size * channels, 1, *output_grad.shape[2:])
            sums = F.conv2d(planes, filters, None, dilation, padding, stride, batch_size * channels)
            weight_grad = sums[..., :rows, :columns].reshape(batch_size, *weight.shape).sum(0)
        return input_grad, weight_grad, None, None, None
