import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

import popout
from popout.images import DecodedImage, read_image
from popout.rendering import RenderOptions, Segmentation, render
from tests.helpers.matting_samples import create_composite, create_exact_segmentation, draw_ball, simulate_map


def render_pixels(segmentation, **keywords):
    return render(segmentation, RenderOptions(**keywords)).pixels


@pytest.fixture(scope="module")
def segmentation():
    alpha = draw_ball((160, 120))
    return Segmentation(DecodedImage(create_composite(alpha)[0]), simulate_map(alpha, 96))


@pytest.fixture(scope="module")
def swapped_profile():
    """sRGB with its red and blue primaries exchanged, so that a missing conversion is obvious."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")


@pytest.mark.parametrize("keywords", [{}, {"refine": False}, {"threshold": 0.3}, {"feather": 3}, {"margin": 0.1}])
def test_alpha_kind_is_the_alpha_of_the_cutout(segmentation, keywords):
    expected = render_pixels(segmentation, **keywords)[..., 3]
    assert np.array_equal(render_pixels(segmentation, kind="alpha", **keywords), expected)


def test_cached_arrays_are_read_only(segmentation):
    for array in (segmentation.map, segmentation.alpha, segmentation.rgba):
        with pytest.raises(ValueError, match="read-only"):
            array[0, 0] = 1


def test_mask_refuses_an_8_bit_threshold(segmentation):
    with pytest.raises(popout.UsageError, match="threshold must be a probability"):
        segmentation.mask(128)


def test_faint_map_has_no_subject_and_is_not_normalized(segmentation):
    faint = replace(segmentation, probabilities=0.4 * segmentation.probabilities)
    assert not faint.has_subject()
    assert render_pixels(faint, kind="map").max() == 102
    assert not render_pixels(faint).any()
    assert render_pixels(faint, kind="crop").shape == (120, 160, 3)
    assert render_pixels(faint, kind="crop", aspect=1).shape == (120, 120, 3)
    assert np.all(render_pixels(faint, canvas=(50, 40), shadow=True, feather=2) == 255)
    assert faint.has_subject(0.2)
    assert render_pixels(faint, threshold=0.2)[60, 80, 3] == 255


@pytest.mark.parametrize("keywords", [{}, {"refine": False}, {"threshold": 0.5}])
def test_input_alpha_multiplies_the_estimated_alpha(segmentation, keywords):
    translucent = replace(segmentation, image=replace(segmentation.image, alpha=np.full((120, 160), 100, np.uint8)))
    expected = render_pixels(segmentation, **keywords)[..., 3] * (100 / 255)
    assert translucent.has_subject()
    assert np.abs(render_pixels(translucent, **keywords)[..., 3] - expected).max() <= 0.5


def test_transparent_pixels_are_not_a_subject(segmentation):
    alpha = np.zeros((120, 160), np.uint8)
    alpha[:, :10] = 255
    hidden = replace(segmentation, image=replace(segmentation.image, alpha=alpha))
    assert not hidden.has_subject()
    assert not hidden.map.any()


def test_threshold_gives_a_hard_edge(segmentation):
    assert set(np.unique(render_pixels(segmentation, threshold=0.3)[..., 3])) == {0, 255}


@settings(derandomize=True, max_examples=20)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 256))
def test_exact_mask_and_colors_are_unchanged(width, height, value_count):
    rng = np.random.default_rng(width)
    rgb = rng.integers(0, 256, (height, width, 3), np.uint8)
    mask = rng.integers(0, value_count, (height, width), np.uint8)
    exact = Segmentation(DecodedImage(rgb, alpha=mask), mask, "exact")
    assert np.array_equal(render_pixels(exact), np.dstack([rgb * (mask > 0)[..., None], mask]))
    assert np.array_equal(render_pixels(exact, kind="map"), mask)


def test_every_form_of_background_gives_the_same_pixels(segmentation, tmp_path):
    image = Image.new("RGB", (30, 90), "navy")
    image.save(tmp_path / "navy.png")
    expected = render_pixels(segmentation, background="navy")
    assert tuple(expected[0, 0]) == (0, 0, 128)
    for background in ("#000080", "0,0,128", (0, 0, 128), tmp_path / "navy.png", image, np.array(image)):
        assert np.array_equal(render_pixels(segmentation, background=background), expected)


def test_missing_background_file_raises_popout_error(segmentation, tmp_path):
    with pytest.raises(popout.PopoutError, match=r"missing\.png"):
        render_pixels(segmentation, background=tmp_path / "missing.png")


@pytest.mark.parametrize("framing", [{}, {"aspect": 4}, {"canvas": 90}])
def test_blurred_background_has_none_of_the_object_color(framing):
    segmentation = create_exact_segmentation()
    is_background = render_pixels(segmentation, background="transparent", **framing)[..., 3] == 0
    assert np.abs(render_pixels(segmentation, background="blur", **framing)[is_background] - (0, 160, 0)).max() <= 3


def test_backgrounds_are_converted_to_the_input_profile(swapped_profile):
    tagged = create_exact_segmentation(profile=swapped_profile)
    for background in ("red", Image.new("RGB", (160, 120), "red")):
        assert tuple(render_pixels(tagged, background=background)[0, 0]) == pytest.approx((0, 0, 255), abs=2)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.jpg"])
def test_profile_and_dpi_are_kept_and_other_metadata_is_not(segmentation, swapped_profile, tmp_path, name):
    exif, file = Image.Exif(), io.BytesIO()
    exif.get_ifd(0x8825)[18] = "secret location"
    Image.fromarray(segmentation.image.rgb).save(
        file, "JPEG", exif=exif, xmp=b"secret", comment="secret", icc_profile=swapped_profile, dpi=(300, 300)
    )
    popout.Result.from_mask(file.getvalue(), segmentation.mask()).save(tmp_path / name)
    saved = read_image(tmp_path / name)
    assert (saved.profile, round(saved.dpi[0])) == (swapped_profile, 300)
    assert b"secret" not in (tmp_path / name).read_bytes()


@pytest.mark.parametrize("radius", [3, 12])
def test_feather_softens_both_sides_of_the_edge_without_background_color(radius):
    rgba = render_pixels(create_exact_segmentation((300, 300), (100, 100, 200, 200)), feather=radius)
    profile = rgba[150, :150, 3]
    assert np.count_nonzero((profile > 6) & (profile < 249)) == pytest.approx(2 * radius, abs=2)
    assert profile.sum() / 255 == pytest.approx(50, abs=0.5)
    assert np.abs(rgba[rgba[..., 3] > 0][:, :3] - (200, 0, 0)).max() <= 1


def test_feather_scales_with_max_size():
    segmentation = replace(create_exact_segmentation((400, 400), (100, 100, 300, 300)), matting="closed_form")
    profile = render_pixels(segmentation, kind="alpha", feather=20, max_size=100)[50, :50]
    assert np.count_nonzero((profile > 6) & (profile < 249)) == pytest.approx(10, abs=2)


def test_shadow_fades_below_the_object_and_leaves_the_rest_unchanged():
    segmentation = create_exact_segmentation()
    plain, shaded = (render_pixels(segmentation, canvas=400, shadow=shadow) for shadow in (False, True))
    assert np.array_equal(shaded[:160], plain[:160])
    assert np.array_equal(shaded[115:285, 30:370], plain[115:285, 30:370])
    column = shaded[285:, 200, 0].astype(int)
    assert column[0] < 160
    assert 0 <= np.diff(column).min() <= np.diff(column).max() < 40
    assert np.all(shaded[315:] == 255)


def test_shadow_is_translucent_black_and_a_crop_includes_it():
    rgba = render_pixels(create_exact_segmentation(), crop=True, shadow=True)
    assert rgba.shape[:2] == (46, 92)
    assert not rgba[40:, :, :3].any()
    assert rgba[-1, 46, 3] <= 2 < 80 < rgba[40, 46, 3] < 255
