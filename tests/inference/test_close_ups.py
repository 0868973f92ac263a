"""The further passes on close-ups. In the padded pass's 200-pixel map, the image spans pixels 44 to 156."""

from types import SimpleNamespace

import numpy as np
import pytest

from popout.inference.close_ups import complete_close_up
from popout.inference.saliency import complete_saliency
from tests.helpers.matting_samples import create_map

IMAGE = np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8)


def create_runner(padded_map, reduced_map=None):
    """Without `reduced_map`, a pass at the reduced size raises."""
    return SimpleNamespace(
        card=SimpleNamespace(name="accurate", size=200),
        get_scaled_size=lambda scale: round(200 * scale),
        bind_image=lambda image: None,
        run=lambda images, size=200: {200: padded_map, 100: reduced_map}[size][None],
    )


def test_close_up_gains_the_part_that_joins_it_to_the_border():
    hat = create_map((60, 0, 140, 80)) - create_map((90, 30, 110, 45))  # with a hole that the second pass lacks
    padded_map = create_map((78, 0, 122, 200), (46, 90, 62, 200))  # the whole figure, and a separate object
    completed = complete_close_up(create_runner(padded_map), IMAGE, hat) > 0.5
    assert np.mean(completed == create_map((60, 0, 140, 200))) > 0.99
    assert completed[30:45, 90:110].all()


def test_subject_that_fills_the_image_is_found_up_to_the_border():
    completed = complete_close_up(create_runner(create_map((72, 46, 154, 154))), IMAGE, create_map()) > 0.5
    assert np.array_equal(completed, create_map((50, 0, 200, 200)))


@pytest.mark.parametrize(
    "padded_map", [create_map((44, 44, 156, 156)), 0.7 * create_map((72, 0, 200, 200))], ids=["whole", "uncertain"]
)
def test_image_without_a_subject_stays_empty(padded_map):
    assert complete_close_up(create_runner(padded_map), IMAGE, create_map()) is None


def test_uncertain_close_up_gains_the_part_that_only_the_reduced_pass_finds():
    hat, figure = create_map((60, 0, 140, 80)), create_map((60, 0, 140, 200))
    runner = create_runner(create_map((78, 0, 122, 88)), figure[::2, ::2].copy())
    assert complete_close_up(runner, IMAGE, hat) is None
    completed = complete_close_up(runner, IMAGE, np.maximum(hat, 0.2 * create_map((60, 80, 140, 100))))
    assert np.mean((completed > 0.5) == figure) > 0.99


def test_high_detail_keeps_a_completed_close_up():
    runner, hat = create_runner(create_map((78, 0, 122, 200))), create_map((60, 0, 140, 80))
    saliency = complete_saliency(runner, IMAGE, hat, "high")
    assert np.mean((saliency.probabilities > 0.5) == create_map((60, 0, 140, 200))) > 0.99


@pytest.mark.parametrize(("image_side", "box"), [(400, (60, 20, 140, 80)), (300, (60, 0, 140, 80))])
def test_whole_subject_or_small_image_gets_no_further_pass(image_side, box):
    image, probabilities = IMAGE[:image_side, :image_side], create_map(box)
    saliency = complete_saliency(create_runner(None), image, probabilities, "standard")
    assert np.array_equal(saliency.probabilities, probabilities)
