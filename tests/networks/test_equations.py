"""Each module against its paper's equations, computed in NumPy from the module's own weights."""

import cv2
import numpy as np
import pytest
import torch

from popout.networks.contexts import CONTEXTS
from popout.networks.decoders import DECODERS

WIDTH = 32
SIZES = [(13, 18), (13, 18), (7, 9), (4, 5), (2, 3)]
STRIDE_RATIOS = (1, 2, 2, 2)


def randomize_weights(module):
    """Convert `module` to float64, randomize its batch normalizations, and return its weights by name."""
    torch.manual_seed(0)
    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            for tensor in (part.weight.data, part.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (part.bias.data, part.running_mean):
                tensor.normal_(0, 0.2)
    module.double().eval().requires_grad_(False)
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def conv(x, weight, dilation=1):
    _, _, rows, columns = weight.shape
    padded = np.pad(x, [(0, 0), (rows // 2 * dilation,) * 2, (columns // 2 * dilation,) * 2])
    height, width = x.shape[1:]
    return sum(
        np.einsum("oc,chw->ohw", weight[..., i, j], padded[:, i * dilation :, j * dilation :][:, :height, :width])
        for i in range(rows)
        for j in range(columns)
    )


def conv_bn(x, w, name, dilation=1):
    keys = ("weight", "bias", "running_mean", "running_var")
    gain, shift, mean, variance = (w[f"{name}.1.{key}"][:, None, None] for key in keys)
    return (conv(x, w[f"{name}.0.weight"], dilation) - mean) / np.sqrt(variance + 1e-5) * gain + shift


def conv_bn_relu(x, w, name, dilation=1):
    return np.maximum(conv_bn(x, w, name, dilation), 0)


def compute_gate(x, w, name):
    hidden = np.maximum(w[f"{name}.squeeze.weight"][..., 0, 0] @ x.mean((1, 2)), 0)
    return 1 / (1 + np.exp(-w[f"{name}.excite.weight"][..., 0, 0] @ hidden))[:, None, None]


def resize_like(x, other):
    return np.stack([cv2.resize(plane, other.shape[:0:-1]) for plane in x])


def apply_head(x, w):
    return conv(x, w["head.weight"]) + w["head.bias"]


def run_module(module, inputs):
    tensors = [torch.tensor(x)[None] for x in inputs] if isinstance(inputs, list) else torch.tensor(inputs)[None]
    return module(tensors)[0].numpy()


@pytest.fixture
def level():
    return np.random.default_rng(0).normal(size=(24, 15, 17))


@pytest.fixture
def levels():
    rng = np.random.default_rng(0)
    return [rng.uniform(0, 2, (WIDTH, *size)) for size in SIZES]


def test_mscam(level):
    w = randomize_weights(module := CONTEXTS["mscam"](24, WIDTH))
    x, m, gated = conv_bn_relu(level, w, "reduce"), 0, []
    for i, dilation in enumerate([1, 2, 4, 6]):
        depthwise = w[f"branches.{i}.0.weight"] * np.eye(WIDTH)[..., None, None]
        m = conv_bn_relu(conv(x + m, depthwise, dilation), w, f"branches.{i}.1")
        gated.append(m * compute_gate(m, w, f"gates.{i}"))
    np.testing.assert_allclose(run_module(module, level), conv_bn_relu(np.concatenate(gated), w, "fuse") + x, atol=1e-9)


def test_rcie(level):
    w = randomize_weights(module := CONTEXTS["rcie"](24, WIDTH))
    x, d, m, scales = conv_bn_relu(level, w, "reduce"), 0, 0, []
    for n, (dilation, k) in enumerate([(1, 1), (2, 3), (4, 5), (6, 7)]):
        assert w[f"dilated.{n}.0.weight"].shape[2:] == (3, 3)
        assert [w[f"asymmetric.{n}.{half}.0.weight"].shape[2:] for half in (0, 1)] == [(1, k), (k, 1)]
        d = conv_bn_relu(x + d, w, f"dilated.{n}", dilation)
        m = conv_bn_relu(conv_bn(d + m, w, f"asymmetric.{n}.0"), w, f"asymmetric.{n}.1")
        scales.append(m)
    expected = conv_bn_relu(np.concatenate([*scales, x]), w, "fuse") + conv_bn_relu(x, w, "shortcut")
    np.testing.assert_allclose(run_module(module, level), expected, atol=1e-9)


def test_aspp(level):
    w = randomize_weights(module := CONTEXTS["aspp"](24, WIDTH))
    x = conv_bn_relu(level, w, "reduce")
    branches = [conv_bn_relu(x, w, f"branches.{i}", dilation) for i, dilation in enumerate([1, 6, 12, 18])]
    pooled = np.maximum(w["pooled.weight"][..., 0, 0] @ x.mean((1, 2)) + w["pooled.bias"], 0)
    expected = conv_bn_relu(np.concatenate([*branches, pooled[:, None, None] + 0 * x]), w, "fuse")
    np.testing.assert_allclose(run_module(module, level), expected, atol=1e-9)


def test_rfb(level):
    w = randomize_weights(module := CONTEXTS["rfb"](24, WIDTH))
    branches = [conv_bn(level, w, "branches.0")]
    for i, k in enumerate([3, 5, 7], 1):
        x = conv_bn(conv_bn(conv_bn(level, w, f"branches.{i}.0"), w, f"branches.{i}.1"), w, f"branches.{i}.2")
        branches.append(conv_bn(x, w, f"branches.{i}.3", k))
    expected = np.maximum(conv_bn(np.concatenate(branches), w, "fuse") + conv_bn(level, w, "shortcut"), 0)
    np.testing.assert_allclose(run_module(module, level), expected, atol=1e-9)


def test_afsim_equals_the_sum_of_whole_levels_with_the_head_last(levels):
    w = randomize_weights(module := DECODERS["afsim"](WIDTH, STRIDE_RATIOS))
    o1, o2, o3, o4, o5 = levels
    t1, t2, t3 = (
        resize_like(o1, o2) + o2 + resize_like(o3, o2),
        resize_like(o2, o3) + o3 + resize_like(o4, o3),
        resize_like(o3, o4) + o4 + resize_like(o5, o4),
    )
    t2 += resize_like(t3, t2)
    t1 += resize_like(t2, t1)
    t2 += resize_like(t1, t2)
    t3 += resize_like(t2, t3)
    p = t1 + resize_like(t2, t1) + resize_like(t3, t1) + resize_like(o5, t1) + o1
    np.testing.assert_allclose(run_module(module, levels), apply_head(p / 44, w), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "streams"),
    [
        ("dda", lambda s: [np.sum(s, 0), np.prod(s, 0)]),
        ("dda-sum", lambda s: [np.sum(s, 0)]),
        ("dda-product", lambda s: [np.prod(s, 0)]),
        ("dda-concat", lambda s: s[::-1]),
    ],
)
def test_dda(levels, name, streams):
    w = randomize_weights(module := DECODERS[name](WIDTH, STRIDE_RATIOS))
    d = conv_bn_relu(levels[4] + levels[4] * compute_gate(levels[4], w, "attend.4.gate"), w, "attend.4.mix")
    for i in (3, 2, 1, 0):
        t = conv_bn_relu(
            np.concatenate(streams([resize_like(x, levels[i]) for x in (d, *levels[i:])])), w, f"merge.{i}"
        )
        d = conv_bn_relu(t + t * compute_gate(t, w, f"attend.{i}.gate"), w, f"attend.{i}.mix")
    np.testing.assert_allclose(run_module(module, levels), apply_head(d, w), atol=1e-5)


def test_fpn(levels):
    w = randomize_weights(module := DECODERS["fpn"](WIDTH, STRIDE_RATIOS))
    x = levels[4]
    for i in (3, 2, 1, 0):
        x = conv_bn_relu(levels[i] + resize_like(x, levels[i]), w, f"smooth.{i}")
    np.testing.assert_allclose(run_module(module, levels), apply_head(x, w), atol=1e-5)


@pytest.mark.parametrize(("name", "head_scale"), [("taper", 2), ("taper4", 4)])
def test_taper(name, head_scale):
    w = randomize_weights(module := DECODERS[name](128, STRIDE_RATIOS))
    assert module.widths == (16, 16, 32, 64, 128)
    rng = np.random.default_rng(0)
    levels = [rng.normal(size=(width, *size)) for width, size in zip(module.widths, SIZES, strict=True)]

    def pixel_shuffle(x, name, scale=2):
        cells = conv(x, w[f"{name}.0.weight"]) + w[f"{name}.0.bias"][:, None, None]
        _, height, width = x.shape
        return (
            cells.reshape(-1, scale, scale, height, width)
            .transpose(0, 3, 1, 4, 2)
            .reshape(-1, scale * height, scale * width)
        )

    x = levels[4]
    for i in (3, 2, 1, 0):
        x = levels[i] + (resize_like(pixel_shuffle(x, f"enlarge.{i}"), levels[i]) if i else x)
        x = x + conv_bn_relu(x, w, f"refine.{i}")
    np.testing.assert_allclose(run_module(module, levels), pixel_shuffle(x, "head", head_scale), atol=1e-5)
