"""Fixtures shared by the training and export tests."""

from functools import partial

import pytest

from popout.datasets import find_pairs

SMALL_RECIPE = """
size = 64
steps = 40
batch_size = 4
precision = "fp32"
pretrained_backbone = false

[network]
backbone = "test_resnet"
context = "plain"
decoder = "fpn"
width = 16

[optimizer]
learning_rate = 1e-2
backbone_learning_rate = 1e-2

[validation]
fraction = 0.2
count = 2
"""


@pytest.fixture(scope="session")
def recipe_file(tmp_path_factory):
    """A recipe that learns to segment the red disks in a few seconds."""
    path = tmp_path_factory.mktemp("recipe") / "small.toml"
    path.write_text(SMALL_RECIPE)
    return path


@pytest.fixture(scope="session")
def pairs(dataset_directory):
    return find_pairs(dataset_directory)


@pytest.fixture(scope="session")
def completed_run(pairs, recipe_file, tmp_path_factory):
    """The directory of an uninterrupted run. Tests must not modify it."""
    from popout.training import read_recipe, train

    run = tmp_path_factory.mktemp("runs") / "finished"
    train(pairs, run, read_recipe(recipe_file), device="cpu", data_name="disks")
    return run


@pytest.fixture
def fixed_size_export(completed_run, monkeypatch):
    """Save runs at a fixed input size, which traces several times faster. `completed_run` covers the default."""
    from popout.training import trainer

    monkeypatch.setattr(trainer, "save_model", partial(trainer.save_model, resizable=False))
