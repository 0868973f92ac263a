"""Learned matting: chooses the region and resolution of the refiner network, and cleans its estimate."""

import math

import cv2
import numpy as np

from popout.images import resize
from popout.rendering.closed_form import fit_coefficients
from popout.rendering.cropping import Box, find_bounding_box
from popout.rendering.defocus import apply_ramp, find_defocused_edges, sharpen_prior
from popout.rendering.matting import MattingCoefficients, apply_coefficients
from popout.rendering.morphology import dilate, erode, find_pinholes, find_specks, remove_fragments
from popout.rendering.refiner_network import CONTEXT_STRIDE, MAX_EDGE_SHIFT, MIN_PROBABILITY, SIZE_MULTIPLE, run_network

MAX_WORKING_PIXELS = {"standard": 600_000, "high": 2_400_000}  # bounds the network's time and memory
MAX_MAP_UPSAMPLING = 4  # working pixels per map pixel; the network was trained on errors of this scale
ALPHA_CLAMP = 0.025  # the network's estimates this close to 0 or 1 are clamped, which removes haze
CLOSED_FORM_MAP_SIDE = 320  # the map size that the closed form's default grid suits
MAX_GRID_SCALE = 2  # a finer map than this is not corrected by the closed form

SHIFT_RANGE = 1.4, 1.8  # see `find_defocused_edges`
CORRECTION_RANGE = 0.5, 0.85  # the closed form's nearby difference from the map: ignored below, and used in full above
PEAK_RADIUS = 6  # in working pixels


def choose_region(image_size: tuple[int, int], probabilities: np.ndarray, detail: str) -> tuple[Box, tuple[int, int]]:
    """Return the box that is refined, in image pixels, and the working size at which the network reads it."""
    box = (find_bounding_box(probabilities > MIN_PROBABILITY) or Box(0, 0, 1, 1)).expand(1)
    scale_x, scale_y = image_size[0] / probabilities.shape[1], image_size[1] / probabilities.shape[0]
    box = Box(int(box.left * scale_x), int(box.top * scale_y), int(box.right * scale_x), int(box.bottom * scale_y))
    min_factor = max(1, math.sqrt(scale_x * scale_y) / MAX_MAP_UPSAMPLING)

    def get_downscaling_factor(region: Box) -> float:
        return max(min_factor, math.sqrt(region.size[0] * region.size[1] / MAX_WORKING_PIXELS[detail]))

    region = box.expand(math.ceil(MAX_EDGE_SHIFT * get_downscaling_factor(box))).clip(image_size)
    factor = get_downscaling_factor(region)
    return region, (math.ceil(region.size[0] / factor), math.ceil(region.size[1] / factor))


def sample_region(field: np.ndarray, image_size: tuple[int, int], region: Box, size: tuple[int, int]) -> np.ndarray:
    """Return the part of `field`, which spans the image, that lies in `region`, at `size`."""
    resolution = np.ceil(np.multiply(image_size, size) / region.size).astype(int)
    field_size = np.minimum(field.shape[1::-1], resolution)
    field = resize(field, (int(field_size[0]), int(field_size[1])))
    scale = field_size / image_size
    step = scale * region.size / size
    transform = np.column_stack([np.diag(step), scale * region[:2] + step / 2 - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(field, transform, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def downscale_image(rgb: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Halving first is several times faster than one area resize by a fractional factor."""
    while rgb.shape[1] >= 2 * size[0] and rgb.shape[0] >= 2 * size[1]:
        rgb = cv2.resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return resize(rgb, size)


def compute_local_peak(values: np.ndarray) -> np.ndarray:
    return cv2.blur(dilate(values, PEAK_RADIUS), (PEAK_RADIUS + 1,) * 2)


def correct_prior(rgb: np.ndarray, prior: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return `prior` with the large corrections of the closed form's `coefficients`, such as a missing thin part."""
    terms = coefficients * cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    change = cv2.GaussianBlur((terms @ np.full(4, 1 / 255, np.float32)).clip(0, 1), (5, 5), 1) - prior
    return prior + change * apply_ramp(compute_local_peak(np.abs(change)), CORRECTION_RANGE)


def predict_coefficients(
    rgb: np.ndarray, prior: np.ndarray, corrected_prior: np.ndarray, map_pixel_size: float
) -> MattingCoefficients:
    """Run the network on a uint8 (h, w, 3) working image and its float32 `corrected_prior`, and clean its alpha."""
    height, width = prior.shape
    padding = 0, -height % SIZE_MULTIPLE, 0, -width % SIZE_MULTIPLE, cv2.BORDER_REFLECT
    planes, alpha, colors = run_network(*(cv2.copyMakeBorder(array, *padding) for array in (rgb, corrected_prior)))
    planes = planes[:, :height, :width] / (1 - 2 * ALPHA_CLAMP)
    planes[3] -= ALPHA_CLAMP / (1 - 2 * ALPHA_CLAMP)
    alpha = ((alpha[:height, :width] - ALPHA_CLAMP) / (1 - 2 * ALPHA_CLAMP)).clip(0, 1)
    is_found = np.any((alpha > 0.5) & (prior > 0.5))  # otherwise the network found no evidence for the object
    prior_weight = find_defocused_edges(alpha, prior, map_pixel_size, SHIFT_RANGE) if is_found else np.ones_like(alpha)
    if prior_weight is not None:
        sharpened_prior = sharpen_prior(prior, map_pixel_size)
        alpha += prior_weight * (sharpened_prior - alpha)
        planes *= 1 - prior_weight
        planes[3] += prior_weight * sharpened_prior

    specks = find_specks(alpha, prior)
    is_opaque = (erode(alpha > 0.998, 1) | find_pinholes(alpha, prior)) & ~specks
    is_transparent = (erode(alpha < 0.002, 1) | specks) & ~is_opaque
    planes *= ~(is_transparent | is_opaque)
    planes[3] += is_opaque
    colors = 255 * colors[:, : math.ceil(height / CONTEXT_STRIDE), : math.ceil(width / CONTEXT_STRIDE)].clip(0, 1)
    foreground, background = cv2.merge(list(colors[:3])), cv2.merge(list(colors[3:]))
    return MattingCoefficients(cv2.merge(list(planes)), foreground, background, is_transparent, is_opaque)


def estimate_learned_matte(rgb: np.ndarray, probabilities: np.ndarray, detail: str = "standard") -> np.ndarray:
    """Return the uint8 (H, W, 4) cut-out of a uint8 (H, W, 3) image, from a float32 map of any size that spans it."""
    image_size = rgb.shape[1], rgb.shape[0]
    region, size = choose_region(image_size, probabilities, detail)
    rgba = np.zeros((*rgb.shape[:2], 4), np.uint8)
    region_rgb, region_rgba = rgb[region.slices], rgba[region.slices]
    working_rgb = downscale_image(region_rgb, size)
    prior = corrected_prior = sample_region(probabilities, image_size, region, size)
    if (grid_scale := max(1, round(max(probabilities.shape) / CLOSED_FORM_MAP_SIDE))) <= MAX_GRID_SCALE:
        coefficients = fit_coefficients(rgb, probabilities, grid_scale=grid_scale).coefficients
        corrected_prior = correct_prior(working_rgb, prior, sample_region(coefficients, image_size, region, size))
    pixel_size = max(region.size) / max(size)
    map_pixel_size = math.sqrt(math.prod(image_size) / probabilities.size) / pixel_size
    fields = predict_coefficients(working_rgb, prior, corrected_prior, map_pixel_size)
    apply_coefficients(region_rgb, fields, out=region_rgba)
    remove_fragments(region_rgba, region_rgb, pixel_size)
    return rgba
