import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.layers import Attention
from torch import nn

from popout.networks import Architecture, Network
from popout.networks.contexts import CONTEXTS
from popout.networks.cpu_layers import ChannelsLastSqueezeExcite, DepthwiseConv2d, replace_cpu_layers


def copy_with_cpu_layers(layer):
    replace_cpu_layers(parent := nn.Sequential(copy.deepcopy(layer)))
    assert list(parent[0].state_dict()) == list(layer.state_dict())
    return parent[0]


def make_layer_pair(*arguments, **options):
    torch.manual_seed(0)
    reference = nn.Conv2d(*arguments, **options)
    replacement = copy_with_cpu_layers(reference)
    return reference, replacement


def compute_gradients(layer, x):
    x = x.clone().requires_grad_()
    y = layer(x)
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return y, *torch.autograd.grad((y * weights).sum(), (x, *layer.parameters()))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    kernel=st.tuples(*[st.sampled_from([1, 3, 5, 7])] * 2),
    stride=st.tuples(*[st.integers(1, 2)] * 2),
    dilation=st.integers(1, 4),
    shape=st.tuples(st.integers(1, 3), st.just(6), st.integers(1, 13), st.integers(1, 13)),
    bias=st.booleans(),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_depthwise_gradients_match_torch(kernel, stride, dilation, shape, bias, layout):
    padding = tuple(side // 2 * dilation for side in kernel)
    reference, replacement = make_layer_pair(6, 6, kernel, stride, padding, dilation, groups=6, bias=bias)
    x = torch.randn(shape).contiguous(memory_format=layout)
    assert isinstance(replacement, DepthwiseConv2d)
    torch.testing.assert_close(compute_gradients(replacement, x), compute_gradients(reference, x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("kernel", "stride", "size"), [(3, 1, 40), (3, 2, 80), (5, 1, 40), (5, 2, 20)])
def test_depthwise_bf16_gradients_match_fp32(kernel, stride, size):
    reference, replacement = make_layer_pair(72, 72, kernel, stride, kernel // 2, groups=72, bias=False)
    x = torch.randn(4, 72, size, size).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        bfloat16_gradients = compute_gradients(replacement, x)
    for actual, expected in zip(bfloat16_gradients, compute_gradients(reference, x), strict=True):
        assert (actual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(("dilation", "size"), [(2, (32, 32)), (4, (40, 37)), (6, (40, 40)), (18, (5, 32))])
def test_dilated_conv_bf16_gradients_match_fp32(dilation, size):
    reference, replacement = make_layer_pair(148, 148, 3, 1, dilation, dilation)
    x = torch.randn(2, 148, *size).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        bfloat16_gradients = compute_gradients(replacement.to(memory_format=torch.channels_last), x)
    for actual, expected in zip(bfloat16_gradients, compute_gradients(reference, x), strict=True):
        assert (actual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(("tokens", "fused"), [(257, False), (1370, True)])
def test_attention_is_fused_only_for_long_sequences(tokens, fused):
    torch.manual_seed(0)
    reference = Attention(64, num_heads=2, qkv_bias=True)
    replacement = copy_with_cpu_layers(reference)
    x = torch.randn(2, tokens, 64)
    with torch.autocast("cpu", torch.bfloat16):
        bfloat16_gradients = compute_gradients(replacement, x)
    assert replacement.fused_attn == fused
    for actual, expected in zip(bfloat16_gradients, compute_gradients(reference, x), strict=True):
        assert (actual - expected).norm() < 0.02 * expected.norm()
    torch.testing.assert_close(replacement.eval()(x), reference(x), atol=0, rtol=0)


@pytest.mark.parametrize("options", [{"padding": 0}, {"padding": 1, "padding_mode": "reflect"}, {"padding": "same"}])
def test_other_paddings_are_not_replaced(options):
    assert type(make_layer_pair(4, 4, 3, groups=4, **options)[1]) is nn.Conv2d


def test_mobilenet_keeps_its_outputs_and_weight_names():
    reference = Network(Architecture("mobilenetv3_small_050", "plain", "taper", 16), pretrained_backbone=False).eval()
    replacement, images = copy_with_cpu_layers(reference), torch.randn(1, 3, 64, 64)
    assert {ChannelsLastSqueezeExcite, DepthwiseConv2d} <= set(map(type, replacement.modules()))
    torch.testing.assert_close(replacement(images), reference(images))


def test_mscam_bf16_gradients_match_fp32_at_a_real_size():
    torch.manual_seed(0)
    reference = CONTEXTS["mscam"](64, 128).to(memory_format=torch.channels_last)
    replacement = copy_with_cpu_layers(reference)
    level = torch.randn(2, 64, 56, 56).to(memory_format=torch.channels_last)
    reference(level).square().mean().backward()
    with torch.autocast("cpu", torch.bfloat16):
        output = replacement(level)
    output.float().square().mean().backward()
    for actual, expected in zip(replacement.branches, reference.branches, strict=True):
        assert (actual[0].weight.grad - expected[0].weight.grad).norm() < 0.25 * expected[0].weight.grad.norm()
