"""Runs and recipes written by release 0.2.0 open, resume and extend."""

import tarfile

import pytest

import popout
from popout.training import read_recipe
from popout.training.recipe import parse_recipe
from tests.helpers import COMPATIBILITY_DIRECTORY, run_cli

pytestmark = pytest.mark.usefixtures("fixed_size_export")


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(COMPATIBILITY_DIRECTORY / "runs-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def score_run(run, dataset):
    model = popout.load(run)
    maps = [model.predict(path).map for path in sorted((dataset / "images").iterdir())]
    return popout.evaluate(maps, sorted((dataset / "masks").iterdir())).iou


def test_stored_recipes_and_cards_migrate_to_the_same_recipe(stored):
    recipe = read_recipe(stored / "finished" / "recipe.toml")
    assert (recipe.optimizer.learning_rate, recipe.optimizer.frozen_backbone_fraction) == (3e-2, 1)
    assert (recipe.augment.color_jitter, recipe.augment.negative_probability) == (0.1, 0.02)
    assert (recipe.progressive_sizes, recipe.validation.fraction, recipe.validation.count) == ((64,), 0.25, 1)
    assert parse_recipe(popout.load(stored / "finished").card.training[0].recipe) == recipe
    assert read_recipe(stored / "recipe.toml", ["sharpness=1"]) == recipe


def test_interrupted_run_resumes_with_its_original_command(stored):
    arguments = ["train", stored / "dataset", "-o", stored / "interrupted", "--recipe", stored / "recipe.toml"]
    result = run_cli(*arguments, "--device", "cpu", "--set", "description=Reworded, as the built-in recipes are")
    assert (result.exit_code, "Resuming at step 20" in result.stderr) == (0, True)
    assert popout.load(stored / "interrupted").card.training[0].steps == 30
    expected_iou = score_run(stored / "finished", stored / "dataset")
    assert score_run(stored / "interrupted", stored / "dataset") > expected_iou - 0.1 > 0.4


def test_finished_run_is_fine_tuned_and_keeps_its_history(stored):
    arguments = ["train", stored / "dataset", "-o", stored / "extended", "--from", stored / "finished", "--steps", 2]
    assert run_cli(*arguments, "--device", "cpu", "--set", "optimiser.rate=1e-4").exit_code == 0
    first, second = popout.load(stored / "extended").card.training
    assert first == popout.load(stored / "finished").card.training[0]
    assert second.recipe["optimizer"]["learning_rate"] == 1e-4
