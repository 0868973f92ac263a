import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout.video.temporal_smoothing import MotionEstimator, TemporalSmoother
from tests.helpers.video_helpers import make_texture

SIZE = 128, 128


def make_scene(x, seed=0):
    """Return a textured disc centered at `x` on a textured background, and its ground-truth map."""
    ground_truth = cv2.circle(np.zeros(SIZE, np.float32), (x, 64), 22, 1, -1)
    disc = np.roll(make_texture(99, SIZE, (150, 0, 0), (256, 100, 100)), x, axis=1)
    background = make_texture(seed, SIZE, (0, 60, 60), (100, 256, 256))
    return np.where(ground_truth[..., None] > 0, disc, background), ground_truth


def smooth_maps(scenes):
    """Return the smoothed maps and the motions of (RGB, map) pairs at 30 frames per second."""
    estimator, smoother = MotionEstimator(), TemporalSmoother()
    motions = [estimator.estimate_motion(rgb, index / 30) for index, (rgb, _) in enumerate(scenes)]
    maps = [
        smoother.smooth_frame(motion, probabilities if smoother.needs_inference(motion) else None)
        for motion, (_, probabilities) in zip(motions, scenes, strict=True)
    ]
    return maps, motions


@pytest.mark.parametrize("speed", [0, 3])
def test_flicker_is_reduced_for_still_and_moving_objects(speed):
    rng, scenes = np.random.default_rng(0), []
    for index in range(20):
        rgb, ground_truth = make_scene(30 + speed * index)
        scenes.append((rgb, np.abs(ground_truth - cv2.resize(rng.uniform(0, 0.4, (8, 8)).astype(np.float32), SIZE))))

    def measure_flicker(maps):
        aligned = [np.roll(values, -speed * index, axis=1)[54:74, 20:40] for index, values in enumerate(maps)]
        return np.abs(np.diff(aligned, axis=0)).mean()

    assert measure_flicker(smooth_maps(scenes)[0]) < 0.45 * measure_flicker([values for _, values in scenes])


@settings(max_examples=12)
@given(speed=st.integers(-20, 20))
def test_map_does_not_lag_at_any_speed(speed):
    scenes = [make_scene(64 + speed * (index - 2)) for index in range(5)]
    for probabilities, (_, ground_truth) in zip(smooth_maps(scenes)[0], scenes, strict=True):
        assert probabilities.dtype == np.float32 and 0 <= probabilities.min() <= probabilities.max() <= 1 + 1e-6
        assert np.sum((probabilities > 0.5) != ground_truth) < 0.02 * ground_truth.sum()


def test_scene_cut_discards_the_previous_map():
    scenes = [make_scene(30)] * 2 + [make_scene(90, seed=1)]
    maps, motions = smooth_maps(scenes)
    assert np.array_equal(maps[-1], scenes[-1][1])
    assert [motion.is_scene_cut for motion in motions] == [False, False, True]


def test_smoother_converges_within_200_ms():
    rgb, ground_truth = make_scene(64)
    maps, _ = smooth_maps([(rgb, 0 * ground_truth)] + [(rgb, ground_truth)] * 6)
    assert maps[1][64, 64] < 0.5 < maps[-1][64, 64]


def test_keyframes_are_sparse_until_something_appears():
    rgb, ground_truth = make_scene(64)
    changed = cv2.circle(rgb.copy(), (110, 20), 8, (255, 255, 255), -1)
    _, motions = smooth_maps([(rgb, ground_truth)] * 7 + [(changed, ground_truth)])
    assert [index for index, motion in enumerate(motions) if motion.is_keyframe] == [0, 2, 4, 6, 7]


def test_small_fast_object_is_segmented_in_every_frame():
    background, scenes = make_texture(0, (288, 288), 0, 120), []
    for x in range(20, 280, 30):
        ground_truth = cv2.circle(np.zeros((288, 288), np.float32), (x, 100), 4, 1, -1)
        scenes.append((np.where(ground_truth[..., None] > 0, np.uint8(220), background), ground_truth))
    for probabilities, (_, ground_truth) in zip(smooth_maps(scenes)[0], scenes, strict=True):
        assert np.sum((probabilities > 0.5) != ground_truth) < 0.2 * ground_truth.sum()
