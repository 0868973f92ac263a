"""Feathering, the contact shadow and the review overlay."""

import math

import cv2
import numpy as np

from popout.images import resize
from popout.images.compositing import attach_alpha, create_solid_image
from popout.images.resizing import fit_within
from popout.rendering.cropping import Box, find_bounding_box, find_visible_box

OVERLAY_COLOR = (255, 0, 160)
MAX_DIRECT_SIGMA = 4  # a wider blur is computed at a lower resolution

SHADOW_GRID_SIDE = 320  # the longer side of the object while its shadow is computed
SHADOW_EXTENT = 0.07  # how far the shadow reaches past the object's box. These are fractions of its longer side:
CONTACT_HEIGHT, CONTACT_OFFSET, CONTACT_SIGMA = 0.035, 0.005, 0.006
AMBIENT_HEIGHT, AMBIENT_OFFSET, AMBIENT_SIGMAS = 0.2, 0.014, (0.026, 0.016)
CONTACT_OPACITY, AMBIENT_OPACITY = 0.6, 0.45
AMBIENT_SCALE = 0.7  # the vertical compression of the silhouette toward its lowest point


def blur_gaussian(pixels: np.ndarray, sigma: float) -> np.ndarray:
    """Blur in a time that does not grow with `sigma`."""
    size = pixels.shape[1], pixels.shape[0]
    factor = math.ceil(sigma / MAX_DIRECT_SIGMA)
    small = resize(pixels, (math.ceil(size[0] / factor), math.ceil(size[1] / factor)))
    return resize(cv2.GaussianBlur(small, (0, 0), sigma / factor), size)


def feather_edge(rgba: np.ndarray, radius: float) -> np.ndarray:
    """Return `rgba` with its alpha blurred over `radius` pixels on each side of the edge.

    Pixels that become visible take the object's nearby color, so the old background does not return.
    """
    box = find_bounding_box(cv2.extractChannel(rgba, 3))
    if box is None:
        return rgba
    region = box.expand(math.ceil(2 * radius) + 1).clip((rgba.shape[1], rgba.shape[0])).slices
    *channels, alpha = cv2.split(rgba[region])
    opacity = alpha / np.float32(255)
    blurred_opacity = blur_gaussian(opacity, radius / 2)
    for index, channel in enumerate(channels):
        premultiplied = channel * opacity
        nearby = blur_gaussian(premultiplied, radius / 2) / np.maximum(blurred_opacity, 1e-6)
        channels[index] = cv2.convertScaleAbs(premultiplied + (1 - opacity) * nearby)
    feathered = np.zeros_like(rgba)
    feathered[region] = attach_alpha(cv2.merge(channels), cv2.convertScaleAbs(blurred_opacity, alpha=255))
    return feathered


def get_shadow_box(box: Box) -> Box:
    """Return the bounds of an object and its shadow."""
    return box.expand(math.ceil(SHADOW_EXTENT * max(box.size)))._replace(top=box.top)


def create_contact_shadow(alpha: np.ndarray) -> np.ndarray:
    """Return the uint8 (H, W) opacity of the shadow that an object with this alpha casts on the surface under it.

    A thin, dark shadow lies where the outline is near the object's lowest point, and a wide, faint one under its base.
    """
    shadow, box = np.zeros_like(alpha), find_visible_box(alpha)
    if box is None or box.bottom == len(alpha):  # the surface is out of view
        return shadow
    bounds = get_shadow_box(box)
    grid_size = fit_within(box.size, SHADOW_GRID_SIDE)
    side, scale = max(grid_size), max(grid_size) / max(box.size)
    padding = max(1, round((bounds.bottom - box.bottom) * scale))
    silhouette = np.pad(resize(alpha[box.slices], grid_size) / np.float32(255), ((0, padding), (padding, padding)))
    heights = np.maximum(grid_size[1] - np.arange(len(silhouette), dtype=np.float32), 0)[:, None] / side

    def create_layer(height: float, offset: float, sigmas: tuple[float, float], scale_y: float) -> np.ndarray:
        base = silhouette * np.exp(-((heights / height) ** 2))
        transform = np.array([[1, 0, 0], [0, scale_y, (1 - scale_y) * grid_size[1] + offset * side]])
        projected = cv2.warpAffine(base, transform, base.shape[::-1])
        return cv2.GaussianBlur(projected, (0, 0), sigmas[0] * side, sigmaY=sigmas[1] * side)

    contact = CONTACT_OPACITY * create_layer(CONTACT_HEIGHT, CONTACT_OFFSET, (1.5 * CONTACT_SIGMA, CONTACT_SIGMA), 1)
    ambient = AMBIENT_OPACITY * create_layer(AMBIENT_HEIGHT, AMBIENT_OFFSET, AMBIENT_SIGMAS, AMBIENT_SCALE)
    opacity = cv2.convertScaleAbs(1 - (1 - contact) * (1 - ambient), alpha=255)
    visible = bounds.clip((alpha.shape[1], alpha.shape[0]))
    step = np.divide(opacity.shape[::-1], bounds.size)
    transform = np.column_stack([np.diag(step), step * np.subtract(visible[:2], bounds[:2]) + step / 2 - 0.5])
    shadow[visible.slices] = cv2.warpAffine(
        opacity, transform, visible.size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    return shadow


def draw_overlay(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the image with the object in `mask` outlined, and the rest dimmed and tinted."""
    size = rgb.shape[1], rgb.shape[0]
    pixels = cv2.copyTo(rgb, mask, cv2.addWeighted(rgb, 0.4, create_solid_image(size, OVERLAY_COLOR), 0.2, 0))
    outlines = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(pixels, outlines, -1, OVERLAY_COLOR, max(1, max(size) // 500))
