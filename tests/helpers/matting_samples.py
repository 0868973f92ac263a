"""Generated composites with a known alpha."""

import cv2
import numpy as np

from popout.images import DecodedImage, resize
from popout.rendering import Segmentation


def create_texture(seed, size, low, high):
    return resize(np.random.default_rng(seed).integers(low, high, (30, 40, 3), np.uint8), size)


def create_composite(alpha):
    """Return a brown object with this alpha on a green background, and the object's own colors."""
    size = alpha.shape[::-1]
    foreground = create_texture(0, size, (130, 70, 20), (200, 110, 60))
    background = create_texture(1, size, (20, 130, 40), (70, 220, 110))
    return cv2.blendLinear(foreground, background, alpha, 1 - alpha), foreground


def draw_ball(size, *, hair_count=0, sigma=0.6):
    """Return the float32 alpha of a ball in the middle of an image of `size`."""
    rng, center, radius = np.random.default_rng(0), np.array(size) // 2, min(size) // 3
    drawing = cv2.circle(np.zeros(size[::-1], np.uint8), center.tolist(), radius, 255, -1)
    for angle in rng.uniform(0, 2 * np.pi, hair_count):
        tip = center + rng.uniform(1, 1.12) * radius * np.array([np.cos(angle), np.sin(angle)])
        cv2.line(drawing, center.tolist(), tip.astype(int).tolist(), 255, max(1, radius // 200))
    return cv2.GaussianBlur(drawing / np.float32(255), (0, 0), sigma)


def simulate_map(alpha, side=308):
    """Return a saliency map that has the object's outline and none of its fine structure."""
    blurred = cv2.GaussianBlur(resize(alpha, (side, side)), (0, 0), 1.5)
    return ((blurred - 0.5) * 4 + 0.5).clip(0, 1)


def create_exact_segmentation(size=(160, 120), box=(40, 30, 120, 70), profile=None):
    """Return a red rectangle on green, with its exact mask."""
    rgb, mask = np.full((*size[::-1], 3), (0, 160, 0), np.uint8), np.zeros(size[::-1], np.uint8)
    window = np.s_[box[1] : box[3], box[0] : box[2]]
    rgb[window], mask[window] = (200, 0, 0), 255
    return Segmentation(DecodedImage(rgb, profile=profile), mask, matting="exact")


def create_map(*boxes, side=200):
    probabilities = np.zeros((side, side), np.float32)
    for left, top, right, bottom in boxes:
        probabilities[top:bottom, left:right] = 1
    return probabilities
