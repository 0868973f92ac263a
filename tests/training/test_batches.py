"""Decoding, sampling and augmentation."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from popout.datasets import load_pair
from popout.images import preprocess_batch
from popout.training.augmentation import sample_affine_matrices, warp_samples
from popout.training.graphics import create_graphic_sample
from popout.training.negatives import create_negative_sample
from popout.training.recipe import AugmentationConfig
from popout.training.samples import SampleStore
from tests.helpers.training_helpers import CPU, create_sampler

SEEDS = st.integers(0, 2**32)


def augment_sample(image, mask, config, seed, size=96):
    """Return the augmented (4, size, size) sample, and its affine matrix."""
    store = SampleStore(torch.empty((1, *mask.shape, 4), dtype=torch.uint8))
    store.extend(["sample"], lambda _: np.dstack([image, mask]), "")
    matrices = sample_affine_matrices(store.margins, config, np.random.default_rng(seed))
    return warp_samples(store.pixels, torch.from_numpy(matrices), size)[0].numpy(), matrices[0]


@given(seed=SEEDS)
def test_image_and_mask_get_the_same_warp(make_sample, seed):
    config = AugmentationConfig(crop=0.4, zoom_out=0.5, close_up=0.3, rotation=30)
    (red, green, _, mask), _ = augment_sample(*make_sample(seed, (128, 128)), config, seed)
    assert np.mean((red > green + 0.12) != (mask > 0.5)) < 0.02


@given(seed=SEEDS)
def test_zoom_out_shrinks_the_object_and_never_repeats_it(make_sample, seed):
    image, mask = make_sample(seed, (128, 128))
    sample, matrix = augment_sample(image, mask, AugmentationConfig(crop=0, zoom_out=1), seed)
    scale = abs(np.linalg.det(matrix[:, :2]))
    assert scale > 1.2
    assert sample[3].mean() * scale == pytest.approx(mask.mean() / 255, rel=0.03)


@given(seed=SEEDS)
def test_close_up_fills_the_frame(make_sample, seed):
    mask = np.pad(np.full((60, 60), 255, np.uint8), 34)
    sample, _ = augment_sample(make_sample(0, (128, 128))[0], mask, AugmentationConfig(close_up=1), seed)
    assert sample[3].mean() > 0.55
    assert sample[3, -1].max() > 0.5


@pytest.mark.parametrize("value", [0, 255])
def test_full_or_empty_mask_is_not_zoomed_out(make_sample, value):
    image, mask = make_sample(0, (64, 64))
    config = AugmentationConfig(flip=False, crop=0, zoom_out=1)
    assert np.array_equal(augment_sample(image, np.full_like(mask, value), config, 0)[1], np.eye(2, 3))


@given(seed=SEEDS, size=st.tuples(st.integers(1, 200), st.integers(1, 200)))
def test_negative_sample_has_the_requested_shape(make_sample, seed, size):
    image = create_negative_sample(*make_sample(seed, size), 48, np.random.default_rng(seed))
    assert (image.shape, image.dtype) == ((48, 48, 3), np.uint8)


@given(seed=SEEDS)
def test_graphic_has_an_object_on_a_plain_background(make_sample, seed):
    layer = np.dstack(make_sample(seed))
    sample = create_graphic_sample(lambda: layer, 192, np.random.default_rng(seed))
    assert (sample.shape, sample.dtype) == ((192, 192, 4), np.uint8)
    assert sample[..., 3].max() > 128
    background = sample[..., :3][sample[..., 3] == 0].astype(int)
    assert np.median(np.abs(background - np.median(background, axis=0))) < 20


def test_epoch_draws_each_pair_once_across_processes(pairs, recipe_file):
    samplers = [
        create_sampler(pairs, recipe_file, "batch_size=5", context=replace(CPU, rank=rank, world_size=2))
        for rank in (0, 1)
    ]
    first, second = ([row for sampler in samplers for row in sampler.get_rows(index)] for index in (0, 1))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_unaugmented_batch_equals_the_preprocessing_of_prediction(pairs, recipe_file):
    sampler = create_sampler(pairs, recipe_file, "augment.flip=false", "augment.crop=0", "decoded_size=64")
    batch, by_name = sampler.create_batch(0, 64), {pair.name: pair for pair in pairs}
    images = [load_pair(by_name[sampler.data.store.names[row]])[0] for row in sampler.get_rows(0)]
    expected = preprocess_batch(images, 64, *(tuple(x.flatten().tolist()) for x in (sampler.mean, sampler.std)))
    assert batch.images.numpy() == pytest.approx(expected, abs=1e-4)
    assert batch.images.is_contiguous(memory_format=torch.channels_last)
    assert (batch.masks.shape, batch.masks.min(), batch.masks.max()) == ((4, 1, 64, 64), 0, 1)


def test_small_objects_are_drawn_more_often(pairs, recipe_file):
    sampler = create_sampler(pairs, recipe_file, "batch_size=100", "augment.small_object_exponent=1")
    counts, areas = Counter(sampler.get_rows(0)), sampler.data.store.areas
    assert counts[areas.argmin()] > 1.5 * counts[areas.argmax()] > 0


def test_generated_samples_are_drawn_with_their_probabilities(pairs, recipe_file):
    settings = "batch_size=900", "augment.negative_probability=0.1", "augment.graphics_probability=0.3"
    sampler = create_sampler(pairs, recipe_file, *settings)
    store, rows = sampler.data.store, sampler.get_rows(0)
    counts = Counter(store.names[row] for row in rows)
    assert [counts["a negative sample"], counts["a generated graphic"]] == pytest.approx([90, 270], rel=0.3)
    assert not any(store.areas[row] for row in rows if store.names[row] == "a negative sample")
