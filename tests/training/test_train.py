"""Whole runs of `popout train` and `popout.training.train`."""

import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import popout
from popout.datasets import find_pairs
from popout.export.model_file import load_network
from popout.networks import LOSSES
from popout.training import read_recipe, train, trainer
from popout.training.data import prepare_data
from popout.training.plan import make_plan
from popout.training.run_directory import RunDirectory
from popout.training.validation import ValidationResult
from tests.helpers import read_directory
from tests.helpers.training_helpers import CPU, read_weights, run_train

pytestmark = pytest.mark.usefixtures("fixed_size_export")


class TwoOutputModule(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.main, self.side = nn.Conv2d(3, 1, 1), nn.Conv2d(3, 1, 2, stride=2)

    def forward(self, images):
        return [self.main(images), self.side(images)]


def create_trainer(pairs, recipe_file, tmp_path, *settings, compiled=False):
    module = TwoOutputModule()
    plan = make_plan(pairs, read_recipe(recipe_file, settings), "test", module=module)
    return trainer.Trainer(module, plan, prepare_data(plan, CPU), RunDirectory(tmp_path), CPU, compiled=compiled)


def test_run_ends_in_a_model_that_segments(completed_run, make_sample):
    image, mask = make_sample(99)
    model = popout.load(completed_run)
    assert popout.evaluate([model.predict(image).map], [mask]).iou > 0.7
    (stage,) = model.card.training
    assert (stage.steps, stage.photos_seen, stage.pairs, stage.data) == (40, 160, 10, "disks")
    assert read_recipe(completed_run / "recipe.toml").to_dict() == stage.recipe
    assert not (completed_run / "checkpoint.safetensors").exists()


def test_tensorboard_log_has_every_step_and_the_best_score(completed_run):
    log = EventAccumulator(str(completed_run / "log")).Reload()
    assert [event.step for event in log.Scalars("train/loss")] == list(range(1, 41))
    assert log.Images("validation/predictions")
    assert len(list((completed_run / "previews").glob("*.jpg"))) == 2
    best = max(event.value for event in log.Scalars("validation/weighted_f"))
    assert popout.load(completed_run).card.training[0].validation["weighted_f"] == pytest.approx(best)


def test_inductor_compiles_one_graph_with_the_eager_gradients(pairs, recipe_file, tmp_path):
    eager, compiled = (create_trainer(pairs, recipe_file, tmp_path, compiled=flag) for flag in (False, True))
    with torch._dynamo.error_on_graph_break(True):
        torch.testing.assert_close(compiled.run_step(), eager.run_step())
    torch.testing.assert_close([x.grad for x in compiled.parameters], [x.grad for x in eager.parameters])


def test_accumulated_gradient_equals_that_of_the_larger_batch(pairs, recipe_file, tmp_path):
    unaugmented = "augment.flip=false", "augment.crop=0"
    whole = create_trainer(pairs, recipe_file, tmp_path, *unaugmented)
    halves = create_trainer(
        pairs, recipe_file, tmp_path, *unaugmented, "batch_size=2", "optimizer.accumulation_steps=2"
    )
    torch.testing.assert_close(halves.run_step(), whole.run_step())
    assert halves.images_per_step == whole.images_per_step


def test_any_module_trains_with_deep_supervision_and_predicts(pairs, recipe_file, make_sample, tmp_path):
    module, (image, mask) = TwoOutputModule(), make_sample(99)
    initial_side_weight = module.side.weight.detach().clone()
    train(pairs, tmp_path, read_recipe(recipe_file, ["optimizer.learning_rate=0.2"]), network=module, device="cpu")
    assert not torch.allclose(module.side.weight, initial_side_weight, atol=0.1)
    assert popout.evaluate([popout.load(tmp_path).predict(image).map], [mask]).iou > 0.9


def test_depth_model_tells_the_object_from_an_identical_distractor(recipe_file, tmp_path):
    """Two identical disks, of which the nearer one is the object."""

    def draw_sample(seed):
        rng = np.random.default_rng(seed)
        disks = [
            cv2.circle(np.zeros((64, 64), np.uint8), (x, int(rng.integers(14, 50))), 12, 255, -1) for x in (16, 48)
        ]
        near, far = disks if seed % 2 else disks[::-1]
        return np.dstack([near | far, *np.full((2, 64, 64), 60, np.uint8)]), near, near | far // 4

    for seed in range(20):
        for name, array in zip(("images", "masks", "depth"), draw_sample(seed), strict=True):
            (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(tmp_path / "data" / name / f"{seed}.png")
    train(
        find_pairs(tmp_path / "data"), tmp_path / "run", read_recipe(recipe_file, ["network.depth=true"]), device="cpu"
    )
    model, (image, mask, depth) = popout.load(tmp_path / "run"), draw_sample(100)
    swapped_depth = draw_sample(100)[0][..., 0] // 4 | (image[..., 0] & ~mask)
    ious = [popout.evaluate([model.predict(image, depth=x).map], [mask]).iou for x in (depth, swapped_depth)]
    assert ious[0] > 0.75 and ious[1] < 0.1


def test_earlier_best_weights_are_kept_over_a_worse_end(pairs, recipe_file, tmp_path, monkeypatch):
    weights, scores = [], iter([0.9, 0.1])

    def validate(network, *_):
        weights.append(network.decoder.head.weight.detach().clone())
        return ValidationResult({"mae": 0.0, "weighted_f": next(scores)}, {}, np.zeros((8, 8, 3), np.uint8))

    monkeypatch.setattr(trainer, "validate", validate)
    train(pairs, tmp_path, read_recipe(recipe_file, ["steps=4"]), device="cpu")
    saved_weight = load_network(tmp_path / "model.onnx").decoder.head.weight
    assert [torch.equal(saved_weight, weight) for weight in weights] == [True, False]


def test_finished_run_is_replaced_only_with_overwrite(completed_run, dataset_directory, tmp_path):
    run = shutil.copytree(completed_run, tmp_path / "run")
    arguments = [dataset_directory / "images", dataset_directory / "masks", "-o", run, "--from", completed_run]
    arguments += ["--minutes", 0.01, "--set", "optimizer.frozen_contexts=2"]
    refused, before = run_train(*arguments), read_weights(completed_run)
    assert (refused.exit_code, "finished run" in refused.stderr, read_weights(run)) == (2, True, before)
    assert run_train(*arguments, "--overwrite").exit_code == 0
    first, second = popout.load(run).card.training
    assert second.minutes >= 0.01
    assert second.validation["weighted_f"] > 0.8 * first.validation["weighted_f"]
    after = read_weights(run)
    changed = {name.split(".")[1] for name in before if name.startswith("contexts.") and before[name] != after[name]}
    assert changed == {"2", "3", "4"}


@pytest.mark.parametrize("fault", ["corrupt image", "inverted masks", "unknown decoder", "unknown loss"])
def test_failing_overwrite_leaves_the_finished_run_intact(
    completed_run, dataset_directory, recipe_file, tmp_path, fault
):
    run, data = shutil.copytree(completed_run, tmp_path / "run"), shutil.copytree(dataset_directory, tmp_path / "data")
    setting, message = {
        "corrupt image": ("steps=1", "03.jpg"),
        "inverted masks": ("steps=1", "inverted"),
        "unknown decoder": ("network.decoder=mine", "--plugin"),
        "unknown loss": ("losses.mine=1", "--plugin"),
    }[fault]
    if fault == "corrupt image":
        (data / "images" / "03.jpg").write_bytes(b"<html>")
    for path in (data / "masks").iterdir() if fault == "inverted masks" else ():
        ImageOps.invert(Image.open(path)).save(path)
    result = run_train(data, "-o", run, "--recipe", recipe_file, "--overwrite", "--set", setting)
    assert (result.exit_code != 0, message in result.stderr) == (True, True), result.stderr
    assert read_directory(run) == read_directory(completed_run)


def test_backbone_is_copied_from_another_model(completed_run, dataset_directory, recipe_file, tmp_path):
    settings = [f"backbone_from={completed_run}", "network.decoder=afsim", "optimizer.frozen_backbone_fraction=1"]
    options = [f"--set={setting}" for setting in (*settings, "pretrained_backbone=true")]
    assert run_train(dataset_directory, "-o", tmp_path, "--recipe", recipe_file, "--steps", 2, *options).exit_code == 0
    source, copy = (load_network(run / "model.onnx") for run in (completed_run, tmp_path))
    assert copy.architecture.decoder == "afsim"
    torch.testing.assert_close(copy.backbone.state_dict(), source.backbone.state_dict(), rtol=0, atol=0)
    assert popout.load(tmp_path).card.training[0].recipe["backbone_from"] == completed_run.name


def test_saved_weights_are_interpolated_with_the_initial_model(completed_run, pairs, recipe_file, tmp_path):
    weights = {1: load_network(completed_run / "model.onnx").state_dict()}
    for fraction in (0, 0.25):
        recipe = read_recipe(recipe_file, ["steps=2", f"initial_model_fraction={fraction}"])
        train(pairs, tmp_path / str(fraction), recipe, initial_model=completed_run, device="cpu")
        weights[fraction] = load_network(tmp_path / str(fraction) / "model.onnx").state_dict()
    names = [name for name, tensor in weights[1].items() if tensor.is_floating_point()]
    assert any(not torch.allclose(weights[0][name], weights[1][name], atol=1e-3) for name in names)
    for name in names:
        torch.testing.assert_close(weights[0.25][name], 0.75 * weights[0][name] + 0.25 * weights[1][name])


def test_taper4_decoder_starts_as_the_initial_models_taper_decoder(pairs, recipe_file, tmp_path):
    recipe = read_recipe(recipe_file, ["network.decoder=taper", "steps=5"])
    train(pairs, tmp_path, recipe, device="cpu")
    plan = make_plan(pairs, recipe.with_settings({"network.decoder": "taper4"}), "run", tmp_path)
    networks, images = (load_network(tmp_path / "model.onnx"), plan.build_network(False)), torch.randn(1, 3, 64, 64)
    expected, logits = (network.eval().decoder(network.forward_features(images)) for network in networks)
    torch.testing.assert_close(logits, nn.functional.interpolate(expected, scale_factor=2), rtol=0, atol=1e-4)


def test_invalid_calls_are_refused_and_write_nothing(completed_run, dataset_directory, recipe_file, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    new_run = "-o", tmp_path / "a"
    for arguments, message in [
        (["-o", tmp_path, "--recipe", recipe_file, "--overwrite"], "is not a run"),
        (["-o", tmp_path / "thesis.tex", "--recipe", recipe_file], "is a file"),
        (["-o", completed_run, "--from", completed_run, "--overwrite"], "is an input model"),
        ([*new_run, "--from", completed_run, "--recipe", "gscinet"], "The recipe is for"),
        ([*new_run, "--recipe", "finetune"], "--from"),
        ([*new_run, "--recipe", recipe_file, "--set", "optimizer.frozen_contexts=1"], "needs trained context"),
        ([*new_run, "--recipe", recipe_file, "--set", "initial_model_fraction=0.5"], "needs an initial model"),
        ([*new_run, "--recipe", recipe_file, "--set", "backbone_from=fast"], "not test_resnet"),
        ([*new_run, "--recipe", recipe_file, "--set", 'exclude=["typo"]'], "typo"),
        ([*new_run, "--steps", 1, "--minutes", 1], "exactly one duration"),
    ]:
        result = run_train(dataset_directory, *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_validation_subdirectory_is_the_validation_split(dataset_directory, recipe_file, tmp_path):
    for name in ("train", "val"):
        shutil.copytree(dataset_directory, tmp_path / name)
    plan = make_plan(find_pairs(tmp_path), read_recipe(recipe_file), "test")
    assert [{pair.image.parts[-3] for pair in part} for part in (plan.training, plan.validation)] == [
        {"train"},
        {"val"},
    ]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_missing_device_is_an_error(dataset_directory, tmp_path):
    result = run_train(dataset_directory, "-o", tmp_path, "--device", "cuda")
    assert (result.exit_code, "no CUDA device" in result.stderr) == (2, True)


def test_non_finite_loss_stops_the_run_and_names_the_batch(pairs, recipe_file, tmp_path, monkeypatch):
    monkeypatch.setitem(LOSSES, "bce", lambda logits, *_: logits.mean() * float("nan"))
    with pytest.raises(popout.PopoutError, match=r"loss is not finite at step 1, on the batch (\d\d, ){3}\d\d\."):
        train(pairs, tmp_path, read_recipe(recipe_file), device="cpu", save_every=0)
    assert not {"model.onnx", "checkpoint.safetensors"} & {path.name for path in tmp_path.iterdir()}
