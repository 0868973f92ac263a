"""Teachers: feature distillation, and pseudo-labels for unlabelled images."""

import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import popout
from popout import UsageError
from popout.datasets import load_pair
from popout.images import resize
from popout.training import objective, read_recipe, train
from popout.training.augmentation import sample_affine_matrices, warp_samples
from popout.training.data import compute_label_confidence
from popout.training.distillation import compute_distillation_loss
from popout.training.plan import make_plan
from popout.training.recipe import AugmentationConfig
from tests.helpers.training_helpers import create_sampler, read_weights, run_train

pytestmark = pytest.mark.usefixtures("fixed_size_export")


@pytest.fixture
def cache_directory(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("POPOUT_CACHE_DIR", str(directory))
    return directory


@pytest.fixture(scope="module")
def unlabelled_directory(make_sample, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unlabelled")
    for seed in range(100, 120):
        Image.fromarray(make_sample(seed)[0]).save(directory / f"{seed}.png")
    return directory


@given(seed=st.integers(0, 2**32))
def test_teacher_features_follow_the_augmentation(seed):
    """The features are the image's own colors here, so the augmented image is a perfect prediction of them."""
    features = F.interpolate(torch.randn(1, 3, 4, 4, generator=torch.Generator().manual_seed(seed)), 96, mode="bicubic")
    pixels = (128 + 25 * features.movedim(1, -1)).round().clip(0, 255).byte()
    config = AugmentationConfig(crop=0.4, zoom_out=0.5, rotation=8)
    matrices = torch.from_numpy(sample_affine_matrices(np.full((1, 2, 2), 0.2), config, np.random.default_rng(seed)))
    prediction = 255 * warp_samples(pixels, matrices, 64) - 128
    assert compute_distillation_loss(prediction, features, matrices) < 0.02
    assert compute_distillation_loss(prediction.flip(3), features, matrices) > 0.02
    assert compute_distillation_loss(prediction, 0 * features, matrices) == 0


def test_teacher_features_are_cached_by_teacher_and_data(completed_run, pairs, recipe_file, cache_directory):
    def get_cache_times(selected_pairs):
        features = create_sampler(selected_pairs, recipe_file, f"teacher={completed_run}").data.teacher_features
        assert (features.abs().amax(1) == 127).all()
        return {path: path.stat().st_mtime_ns for path in cache_directory.glob("*.npy")}

    first = get_cache_times(pairs[:5])
    assert get_cache_times(pairs[:5]) == first
    assert (len(first), len(get_cache_times(pairs[1:6]))) == (1, 2)


def test_distilled_run_learns_the_features_and_resumes_exactly(
    completed_run, pairs, recipe_file, tmp_path, monkeypatch
):
    recipe, losses = read_recipe(recipe_file, [f"teacher={completed_run}", "steps=24", "optimizer.ema_decay=0.5"]), []

    def record_loss(*arguments):
        losses.append(loss := compute_distillation_loss(*arguments))
        if len(losses) == 24 + 10:
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(objective, "compute_distillation_loss", record_loss)
    card = train(pairs, tmp_path / "whole", recipe, device="cpu")
    assert losses[-1] < 0.6 * losses[0]
    assert card.training[0].recipe["teacher"] == completed_run.name  # no local path
    with pytest.raises(KeyboardInterrupt):
        train(pairs, tmp_path / "resumed", recipe, device="cpu", save_every=0)
    train(pairs, tmp_path / "resumed", recipe, device="cpu")
    assert len(losses) == 24 + 25
    assert read_weights(tmp_path / "resumed") == read_weights(tmp_path / "whole")


def test_run_cannot_overwrite_its_teacher(completed_run, pairs, recipe_file, tmp_path):
    run = shutil.copytree(completed_run, tmp_path / "run")
    with pytest.raises(UsageError, match="is an input model"):
        train(pairs, run, read_recipe(recipe_file, [f"teacher={run}"]), overwrite=True)
    assert (run / "model.onnx").exists()


def test_pseudo_labels_are_soft_teacher_maps_and_held_out_images_are_never_drawn(
    completed_run, pairs, recipe_file, unlabelled_directory, make_sample
):
    settings = f"teacher={completed_run}", "teacher_weight=0", "unlabelled_fraction=0.75"
    data = create_sampler(pairs, recipe_file, *settings, unlabelled=unlabelled_directory).data
    rows = range(10, len(data.weights))
    labels = np.stack([data.store.get_sample(row)[..., 3] for row in rows])
    masks = np.stack([resize(make_sample(int(data.store.names[row][-7:-4]))[1], labels.shape[1:]) for row in rows])
    assert popout.evaluate(list(labels), list(masks)).iou > 0.7
    assert len(np.unique(labels)) > 100
    assert data.weights[rows].sum() == pytest.approx(0.75)
    assert (len(data.held_out_rows), data.weights[data.held_out_rows].sum()) == (len(rows) // 5, 0)


def test_only_unlabelled_images_have_teacher_features(completed_run, pairs, recipe_file, unlabelled_directory):
    settings = f"teacher={completed_run}", "augment.negative_probability=0.3", "batch_size=32"
    sampler = create_sampler(pairs, recipe_file, *settings, unlabelled=unlabelled_directory)
    for row, features in zip(sampler.get_rows(0), sampler.create_batch(0, 64).teacher_features, strict=True):
        if sampler.data.store.names[row].startswith(str(unlabelled_directory)):
            assert torch.equal(features, sampler.data.teacher_features[row - 10])
        else:
            assert not features.any()


@pytest.mark.parametrize(("values", "expected"), [([255, 0], 1), ([0, 0], 0), ([153, 51], 0.5)])
def test_label_confidence_is_the_soft_iou_with_the_binarized_map(values, expected):
    assert compute_label_confidence(np.tile(np.uint8(values), (9, 9))) == pytest.approx(expected, abs=1e-3)


def test_near_duplicates_of_test_and_validation_images_are_dropped(completed_run, pairs, recipe_file, tmp_path):
    recipe, rng = read_recipe(recipe_file, [f"teacher={completed_run}"]), np.random.default_rng(0)
    unique, test_image = (Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)) for _ in range(2))
    for name in ("pool", "test"):
        (tmp_path / name).mkdir()
    test_image.resize((320, 240)).save(tmp_path / "test" / "a.png")
    test_image.resize((200, 150)).save(tmp_path / "pool" / "resized.jpg", quality=70)
    unique.resize((320, 240)).save(tmp_path / "pool" / "unique.png")
    Image.fromarray(load_pair(make_plan(pairs, recipe, "").validation[0])[0]).save(tmp_path / "pool" / "leaked.png")
    plan = make_plan(pairs, recipe, "", unlabelled=tmp_path / "pool", test_sets=[tmp_path / "test"])
    assert [path.name for path in plan.unlabelled] == ["unique.png"]


def test_unlabelled_run_reports_agreement_with_intervals(
    completed_run, dataset_directory, recipe_file, unlabelled_directory, tmp_path
):
    arguments = dataset_directory, "-o", tmp_path, "--recipe", recipe_file, "--unlabelled", unlabelled_directory
    assert "pass --teacher" in run_train(*arguments).stderr
    assert "against the teacher" in run_train(*arguments, "--teacher", completed_run).stdout
    (stage,) = popout.load(tmp_path).card.training
    low, high = stage.validation_intervals["teacher_weighted_f"]
    assert 0.4 < low <= stage.validation["teacher_weighted_f"] <= high
    assert 12 <= stage.unlabelled <= 16
