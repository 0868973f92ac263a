"""A quantized model file written by release 0.2.0, with the outputs that the release computed from it."""

import tarfile

import numpy as np
import pytest
import torch

import popout
from popout.export.model_file import load_network
from popout.runtime.session import open_session
from tests.helpers import COMPATIBILITY_DIRECTORY


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(COMPATIBILITY_DIRECTORY / "model-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "model.onnx", np.load(tmp_path / "expected.npz")


def test_stored_model_predicts_the_same_map(stored):
    path, expected = stored
    assert np.abs(popout.load(path).predict(expected["image"]).map - expected["map"]).mean() < 0.005


@torch.no_grad()
def test_stored_weights_give_the_same_logits_at_two_sizes(stored):
    path, expected = stored
    network, images = load_network(path).eval(), torch.from_numpy(expected["inputs"])
    np.testing.assert_allclose(network(images), expected["logits"], atol=1e-4)
    np.testing.assert_allclose(network(images[:, :, :32]), expected["cropped_logits"], atol=1e-4)


@pytest.mark.parametrize("options", [{"size": 96}, {"features": True}])
def test_later_capabilities_name_the_upgrade_step(stored, options):
    with pytest.raises(popout.UsageError, match="popout export"):
        open_session(stored[0], **options)
