import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from popout import UsageError
from popout.networks import (
    LOSSES,
    Architecture,
    Backbone,
    Decoder,
    Network,
    load_plugins,
    register_backbone,
    register_context,
    register_decoder,
)
from popout.networks.registry import BACKBONES, CONTEXTS, DECODERS

LOSS_PLUGIN = "from popout.networks import register_loss\nregister_loss({!r})(lambda logits, masks: 7)\n"


@pytest.fixture(autouse=True)
def restore_registries(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    snapshots = [(registry, dict(registry)) for registry in (BACKBONES, CONTEXTS, DECODERS, LOSSES)]
    yield
    for registry, snapshot in snapshots:
        registry.clear()
        registry.update(snapshot)


def test_example_decoder_gives_side_outputs_at_the_input_size():
    load_plugins([Path(__file__).parents[2] / "examples" / "gated_decoder.py"])
    network = Network(Architecture("test_resnet", "plain", "gated", 16), pretrained_backbone=False)
    images = torch.randn(2, 3, 50, 70)
    outputs = network.decode(network.forward_features(images), images)
    assert [output.shape for output in outputs] == [(2, 1, 50, 70)] * 4
    torch.testing.assert_close(network(images), outputs[0])


def test_registered_backbone_and_context_are_used():
    @register_backbone("pooling")
    class PoolingBackbone(Backbone):
        def __init__(self, pretrained, in_channels):
            super().__init__()
            self.channels, self.stride_ratios = (in_channels,) * 5, (2,) * 4

        def forward(self, images):
            return [nn.functional.avg_pool2d(images, 2**index) for index in range(5)]

    register_context("linear")(lambda in_channels, width: nn.Conv2d(in_channels, width, 1))
    network = Network(Architecture("pooling", "linear", "taper", 16, depth=True))
    assert [context.in_channels for context in network.contexts] == [4] * 5
    assert network(torch.randn(2, 4, 32, 32)).shape == (2, 1, 32, 32)


@pytest.mark.parametrize(("widths", "message"), [((), "must set self.widths"), ((16,), r"got shape \(2, 16, ")])
def test_invalid_decoder_is_explained(widths, message):
    @register_decoder("invalid")
    class InvalidDecoder(Decoder):
        def __init__(self, width, stride_ratios):
            super().__init__()
            self.widths = widths

        def forward(self, levels):
            return levels[0]

    with pytest.raises(UsageError, match=message):
        Network(Architecture("test_resnet", "plain", "invalid", 16), pretrained_backbone=False)(
            torch.ones(2, 3, 32, 32)
        )


def test_built_in_name_cannot_be_replaced():
    with pytest.raises(UsageError, match="already registered"):
        register_decoder("fpn")(Decoder)


def test_plugins_load_from_files_modules_and_entry_points(tmp_path, monkeypatch):
    for name in ("from_file", "from_module", "from_entry_point"):
        (tmp_path / f"{name}.py").write_text(LOSS_PLUGIN.format(name))
    (metadata_directory := tmp_path / "mine-1.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[popout.plugins]\nmine = from_entry_point\n")
    monkeypatch.syspath_prepend(tmp_path)
    for _ in range(2):
        load_plugins([str(tmp_path / "from_file.py"), "from_module"])
    assert [LOSSES[name](None, None) for name in ("from_file", "from_module", "from_entry_point")] == [7] * 3


@pytest.mark.parametrize(
    ("source", "message"),
    [(None, "is not a .py file"), ("\n1 / 0", r"line 2\): ZeroDivisionError"), ("def", "SyntaxError")],
)
def test_failing_plugin_is_a_usage_error(tmp_path, source, message):
    if source:
        (tmp_path / "plugin.py").write_text(source)
    with pytest.raises(UsageError, match=message):
        load_plugins([tmp_path / "plugin.py"])
