import copy
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

import popout
from popout import UsageError
from popout.networks import ABLATIONS, Architecture, Network, gscinet, load_pretrained, mfdanet
from popout.networks.contexts import CONTEXTS
from popout.networks.decoders import DECODERS
from popout.networks.layers import resize_by_matmul
from popout.networks.token_merging import MergedTokens

BACKBONES = [
    *("test_resnet", "mobilenetv3_small_050", "test_convnext", "test_vit", "test_mambaout"),
    *("deit_tiny_distilled_patch16_224", "pvt_v2_b0", "swin_tiny_patch4_window7_224", "hiera_tiny_224"),
]


@cache
def build_network(backbone="test_resnet", context="plain", decoder="fpn", **fields):
    return Network(Architecture(backbone, context, decoder, 16, **fields), pretrained_backbone=False)


def find_unused_parameters(network, images):
    network.zero_grad()
    network.train()(images).sum().backward()
    return [name for name, parameter in network.named_parameters() if parameter.grad is None]


@pytest.mark.parametrize(("factory", "parameter_count"), [(gscinet, 24_734_913), (mfdanet, 32_513_389)])
def test_paper_networks_have_the_documented_shapes(factory, parameter_count):
    network = factory(pretrained_backbone=False)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameter_count
    assert network.architecture in ABLATIONS[factory.__name__].values()
    images = torch.randn(2, 3, 64, 64)
    shapes = [level.shape[1:3] for level in network.backbone(images)]
    assert shapes == [(64, 16), (256, 16), (512, 8), (1024, 4), (2048, 2)]
    logits = network(images)
    assert logits.shape == (2, 1, 64, 64)
    assert logits.square().mean().sqrt() < 2, "the sigmoid starts saturated"


def test_ablation_rows_are_distinct_and_registered():
    rows = [row for paper in ABLATIONS.values() for row in paper.values()]
    assert len(set(rows)) == 14
    assert all(row.context in CONTEXTS and row.decoder in DECODERS for row in rows)


@pytest.mark.parametrize(
    ("context", "decoder"), [*((name, "fpn") for name in CONTEXTS), *(("plain", name) for name in DECODERS)]
)
def test_every_part_trains_all_its_parameters(context, decoder):
    network, images = build_network(context=context, decoder=decoder), torch.randn(1, 3, 70, 45)
    assert network(images).shape == (1, 1, 70, 45)
    assert find_unused_parameters(network, images) == []


@pytest.mark.parametrize("backbone", BACKBONES)
def test_backbone_trains_and_groups_each_parameter_once(backbone):
    network = build_network(backbone, decoder="taper")
    network.set_input_size(64)
    assert find_unused_parameters(network, torch.randn(2, 3, 64, 64)) == []
    grouped = [parameter for group in network.backbone.get_parameter_groups() for parameter in group]
    assert sorted(map(id, grouped)) == sorted(map(id, network.backbone.trunk.parameters()))


@pytest.mark.parametrize("backbone", BACKBONES)
@settings(max_examples=4)
@given(height=st.integers(1, 100), width=st.integers(1, 100))
@example(height=1, width=1)
def test_backbone_accepts_any_size(backbone, height, width):
    with torch.no_grad():
        logits = build_network(backbone, decoder="taper").eval()(torch.randn(1, 3, height, width))
    assert logits.shape == (1, 1, height, width)
    assert logits.isfinite().all()


@pytest.mark.parametrize("backbone", ["test_vit", "test_vit4", "deit_tiny_distilled_patch16_224"])
@torch.no_grad()
def test_vit_features_equal_timms(backbone):
    part, images = build_network(backbone, decoder="taper").backbone.eval(), torch.randn(2, 3, 48, 80)
    (expected,) = part.trunk.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)
    torch.testing.assert_close(part(images)[-1], expected)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_depth_channel_reaches_the_output(backbone):
    images = torch.randn(2, 4, 64, 64, requires_grad=True)
    build_network(backbone, depth=True)(images).sum().backward()
    assert images.grad[:, 3].abs().sum() > 0


@given(
    size=st.tuples(*[st.integers(1, 20)] * 2),
    output_size=st.tuples(*[st.integers(1, 30)] * 2),
    channels=st.integers(1, 3),
)
def test_matrix_resize_equals_interpolate(size, output_size, channels):
    x = torch.randn(2, channels, *size)
    expected = F.interpolate(x, output_size, mode="bilinear")
    torch.testing.assert_close(resize_by_matmul(x, output_size), expected, atol=1e-4, rtol=0)


@settings(max_examples=30)
@given(
    rows=st.integers(1, 5), columns=st.integers(1, 5), prefix_count=st.integers(0, 5), fraction=st.floats(0.26, 0.99)
)
def test_merging_homogeneous_windows_is_lossless(rows, columns, prefix_count, fraction):
    """With as many constant windows as are merged, any function of single tokens gives its unmerged result."""
    generator, grid_size = torch.Generator().manual_seed(0), (2 * rows, 2 * columns)
    tokens = torch.randn(2, prefix_count + 4 * rows * columns, 16, generator=generator)
    token_count = MergedTokens(tokens, grid_size, fraction).tokens.shape[1]
    assert abs(token_count - prefix_count - fraction * 4 * rows * columns) < 3.1
    for image_tokens in tokens:
        windows = image_tokens[prefix_count:].view(rows, 2, columns, 2, 16)
        for index in torch.randperm(rows * columns, generator=generator)[: (tokens.shape[1] - token_count) // 3]:
            windows[index // columns, :, index % columns] = torch.randn(16, generator=generator)
    merged = MergedTokens(tokens, grid_size, fraction)
    torch.testing.assert_close(merged.unmerge(merged.tokens.sin()), tokens.sin())


def test_bfloat16_transformer_runs_at_another_input_size():
    network = Network(Architecture("test_vit", "plain", "taper", 32), pretrained_backbone=False).eval()
    images = torch.rand(1, 3, 96, 96)
    expected = network(images)
    torch.testing.assert_close(network.bfloat16()(images.bfloat16()), expected, rtol=0.1, atol=0.1)


def test_token_merging_shortens_later_blocks_without_a_graph_break():
    network = copy.deepcopy(build_network("test_vit", token_merging=((3, 0.5),)))
    images = torch.randn(2, 3, 64, 96)
    assert find_unused_parameters(torch.compile(network, fullgraph=True, backend="eager"), images) == []
    lengths = []
    for block in network.backbone.trunk.blocks:
        block.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    network(images)
    assert lengths == [25, 25, 25, 10, 10, 10]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"context": "mscan"}, "Did you mean 'mscam'"),
        ({"decoder": "fnp"}, "Known: top, fpn.*--plugin"),
        ({"backbone": "resnet51"}, "timm has no model 'resnet51'.*--plugin"),
        ({"backbone": "pit_ti_224"}, "cannot be a backbone"),
        ({"token_merging": ((1, 0.5),)}, "needs a plain vision transformer"),
        ({"backbone": "test_vit", "token_merging": ((6, 0.5),)}, "block indices from 0 to 5"),
    ],
)
def test_invalid_architecture_is_named(parts, message):
    with pytest.raises(UsageError, match=message):
        build_network(**parts)


@pytest.mark.parametrize("name", ["gscinet", "fast"])
@torch.no_grad()
def test_pretrained_module_gives_the_models_map(name, make_sample):
    network = gscinet(pretrained=True) if name == "gscinet" else load_pretrained(name)
    image, mask = make_sample(3)
    probabilities = network(network.preprocess(image)).sigmoid()[0, 0].numpy()
    assert not network.training
    assert probabilities.mean() == pytest.approx(mask.mean() / 255, abs=0.03)
    assert np.abs(probabilities - popout.load(name).predict_probabilities([image])[0]).mean() < 0.002


def test_pretrained_needs_the_papers_backbone():
    with pytest.raises(UsageError, match="needs the backbone"):
        mfdanet("resnet18", pretrained=True)
