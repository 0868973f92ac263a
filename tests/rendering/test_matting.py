import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout.images import DecodedImage, resize
from popout.rendering import Segmentation, matting, refiner, refiner_network
from popout.rendering.morphology import remove_fragments
from tests.helpers.matting_samples import create_composite, draw_ball, simulate_map

METHODS = ("learned", "closed_form")


def compute_cutout(rgb, probabilities, method="learned", detail="standard"):
    return Segmentation(DecodedImage(rgb), probabilities, method, detail).rgba


def compute_band_error(estimate, alpha):
    band = cv2.dilate(((alpha > 0.02) & (alpha < 0.98)).view(np.uint8), np.ones((21, 21), np.uint8)) > 0
    return np.abs(estimate - alpha)[band].mean()


def count_regions(mask):
    return cv2.connectedComponents(mask.view(np.uint8))[0] - 1


@pytest.fixture(scope="module")
def hairy_sample():
    alpha = draw_ball((2000, 1200), hair_count=500, sigma=1)
    return (*create_composite(alpha), alpha)


@pytest.mark.parametrize(("method", "max_ratio"), [("learned", 0.4), ("closed_form", 0.7)])
def test_matting_reduces_alpha_error_and_color_spill(hairy_sample, method, max_ratio):
    rgb, foreground, alpha = hairy_sample
    probabilities = np.roll(simulate_map(alpha), 1, axis=1)
    rgba = compute_cutout(rgb, probabilities, method)
    unrefined_error = compute_band_error(resize(probabilities, (2000, 1200)), alpha)
    assert compute_band_error(rgba[..., 3] / 255, alpha) < max_ratio * unrefined_error
    is_soft = (alpha > 0.1) & (alpha < 0.9) & (rgba[..., 3] > 0)
    spill = cv2.absdiff(rgb[is_soft], foreground[is_soft]).mean()
    assert cv2.absdiff(rgba[is_soft][:, :3], foreground[is_soft]).mean() < 0.5 * spill


@pytest.mark.parametrize(("size", "sigma"), [((2400, 1600), 4), ((2400, 1600), 10), ((600, 400), 2), ((600, 400), 5)])
def test_defocused_edge_that_the_map_has_right_is_not_harmed(size, sigma):
    alpha = draw_ball(size, sigma=sigma)
    probabilities = resize(alpha, (308, 308))
    refined = compute_cutout(create_composite(alpha)[0], probabilities)[..., 3] / 255
    unrefined = (255 * resize(probabilities, size)).round() / 255
    assert compute_band_error(refined, alpha) <= compute_band_error(unrefined, alpha)


@pytest.mark.parametrize("size", [(2400, 1600), (600, 400)])
def test_defocused_edge_that_the_map_draws_sharp_is_softened(size):
    alpha = draw_ball(size, sigma=size[0] / 240)
    probabilities = (resize(alpha, (308, 308)) > 0.5).astype(np.float32)
    refined = compute_cutout(create_composite(alpha)[0], probabilities)[..., 3] / 255
    assert compute_band_error(refined, alpha) < 0.8 * compute_band_error(resize(probabilities, size), alpha)


def test_sharp_edge_is_refined_beside_a_defocused_one():
    size = 2400, 1600
    alpha = np.hstack([draw_ball(size, sigma=0.6)[:, :1200], draw_ball(size, sigma=10)[:, 1200:]])
    probabilities = resize(alpha, (308, 308))
    refined = compute_cutout(create_composite(alpha)[0], probabilities)[..., 3] / 255
    errors = [compute_band_error(x[:, :800], alpha[:, :800]) for x in (refined, resize(probabilities, size))]
    assert errors[0] < 0.6 * errors[1]


def test_noisy_solid_objects_get_no_specks_or_pinholes():
    rng, alpha = np.random.default_rng(0), draw_ball((2400, 1600))
    cv2.circle(alpha, (2200, 300), 40, 1, -1)
    rgb = create_composite(alpha)[0]
    for x, y in rng.integers(0, (2400, 1600), (6000, 2)).tolist():  # grains of the other side's color
        cv2.circle(rgb, (x, y), 2, (40, 170, 70) if alpha[y, x] > 0.5 else (170, 90, 40), -1)
    probabilities = simulate_map(alpha)
    probabilities[280:290, 10:20] = 0.3
    refined = compute_cutout(rgb, probabilities)[..., 3]
    assert (count_regions(refined > 127), count_regions(refined <= 127)) == (2, 1)
    assert not refined[cv2.dilate(alpha, np.ones((81, 81), np.uint8)) == 0].any()


def test_background_colored_patch_inside_a_confident_map_stays_opaque():
    alpha = draw_ball((900, 700))
    rgb = create_composite(cv2.circle(alpha.copy(), (450, 150), 10, 0, -1))[0]
    assert compute_cutout(rgb, simulate_map(alpha))[135:165, 435:465, 3].min() == 255


def test_small_image_has_no_specks_where_the_map_is_faint():
    alpha = draw_ball((400, 300))
    rgb, probabilities = create_composite(alpha)[0], simulate_map(alpha)
    rgb[20:24, 20:24], probabilities[12:32, 8:28] = (170, 90, 40), 0.3
    assert count_regions(compute_cutout(rgb, probabilities, "closed_form")[..., 3] > 32) > 1
    assert count_regions(compute_cutout(rgb, probabilities)[..., 3] > 0) == 1


def test_single_pixel_within_a_translucent_edge_is_not_a_separate_piece():
    rgba = np.zeros((100, 100, 4), np.uint8)
    rgba[10:90, 10:90, 3], rgba[30:70, 30:70, 3], rgba[20, 50, 3], rgba[80, 45:55, 3] = 100, 255, 140, 200
    remove_fragments(rgba, rgba[..., :3], pixel_size=2)
    assert count_regions(rgba[..., 3] > 127) == 2  # the object, and the strand of hair at row 80


def test_most_of_the_background_between_slats_is_removed():
    alpha = np.zeros((600, 800), np.float32)
    alpha[100:500, 100:700] = 1
    probabilities = simulate_map(alpha)
    probabilities[80:230, 60:250] = 0.75  # the network is unsure of openwork
    for left in range(160, 640, 24):
        alpha[160:440, left : left + 8] = 0
    alpha = cv2.GaussianBlur(alpha, (0, 0), 0.6)
    refined = compute_cutout(create_composite(alpha)[0], probabilities, detail="high")[160:440, 160:640, 3]
    is_slat = alpha[160:440, 160:640] > 0.5
    assert (refined[is_slat] > 127).mean() > 0.97
    assert (refined[~is_slat] > 127).mean() < 0.5


@pytest.mark.parametrize("method", METHODS)
def test_tiles_leave_no_seams(hairy_sample, method, monkeypatch):
    rgb, probabilities = resize(hairy_sample[0], (700, 420)), simulate_map(hairy_sample[2])
    tiled = compute_cutout(rgb, probabilities, method)[..., 3]
    monkeypatch.setattr(matting, "TILE_SIZE", 1024)
    monkeypatch.setattr(refiner_network, "TILE_OVERLAP", 1024)
    difference = cv2.absdiff(tiled, compute_cutout(rgb, probabilities, method)[..., 3])
    assert difference.max() <= 8  # OpenCV rounds sampling positions to 1 / 32 pixel
    assert difference.mean() < 0.01


@settings(derandomize=True, max_examples=30)
@given(st.integers(1, 5), st.integers(1, 20), st.floats(0, 1))
def test_tiles_cover_each_active_cell_once_and_no_inactive_tile(rows, columns, density):
    is_active_tile = np.random.default_rng(columns).random((rows, columns)) < density
    is_active = np.zeros((8 * rows, 8 * columns), bool)
    is_active[3::8, 7::8] = is_active_tile
    counts = np.zeros((32 * rows, 32 * columns), int)
    for tile in refiner_network.find_tiles(is_active):
        counts[tile.slices] += 1
    assert np.array_equal(counts, np.kron(is_active_tile, np.ones((32, 32), int)))


@settings(derandomize=True)
@given(st.tuples(st.integers(1, 60_000), st.integers(1, 60_000)), st.sampled_from(["standard", "high"]))
def test_network_input_is_bounded_for_any_image_size(size, detail):
    region, (width, height) = refiner.choose_region(size, np.ones((308, 308), np.float32), detail)
    assert region.size == size
    assert (width - 1) * (height - 1) <= refiner.MAX_WORKING_PIXELS[detail]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 20), st.sampled_from([1, 2, 256]))
def test_opaque_pixels_are_unchanged_and_transparent_ones_are_zero(method, width, height, side, value_count):
    rng = np.random.default_rng(side)
    rgb = (255 - rng.integers(0, value_count, (height, width, 3))).astype(np.uint8)
    rgba = compute_cutout(rgb, rng.random((side, side), np.float32).round(side % 2), method, "high")
    alpha = rgba[..., 3]
    assert np.array_equal(rgba[alpha == 255][:, :3], rgb[alpha == 255])
    assert not rgba[alpha == 0].any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0, 1])
def test_constant_map_is_unchanged(make_sample, method, value):
    rgba = compute_cutout(make_sample()[0], np.full((8, 8), value, np.float32), method, "high")
    assert np.all(rgba[..., 3] == 255 * value)


def test_subject_without_any_color_evidence_is_not_erased():
    rgb = create_composite(np.zeros((600, 800), np.float32))[0]
    probabilities = np.zeros((150, 200), np.float32)
    probabilities[70, 100] = 0.9
    assert compute_cutout(rgb, probabilities)[..., 3].max() > 100


def test_refiner_weights_are_under_one_megabyte():
    assert 0 < sum(path.stat().st_size for path in refiner_network.WEIGHTS_DIRECTORY.glob("*.onnx")) < 10**6
