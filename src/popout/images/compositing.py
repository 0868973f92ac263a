"""Alpha compositing. Pixels are uint8, and alpha is straight (not premultiplied)."""

import cv2
import numpy as np
from PIL import Image


def attach_alpha(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Combine (H, W, 3) `rgb` and (H, W) `alpha` into (H, W, 4). The color is 0 where alpha is 0."""
    rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    cv2.insertChannel(alpha, rgba, 3)
    return cv2.copyTo(rgba, alpha)


def alpha_composite(rgba: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Composite (H, W, 4) `rgba` over an RGB or RGBA `background` of the same size, whose channels the result has."""
    if background.shape[2] == 4:
        return np.array(Image.alpha_composite(Image.fromarray(background), Image.fromarray(rgba)))
    alpha = cv2.cvtColor(cv2.extractChannel(rgba, 3), cv2.COLOR_GRAY2RGB)
    foreground = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    cv2.multiply(foreground, alpha, dst=foreground, scale=1 / 255)
    cv2.multiply(background, cv2.bitwise_not(alpha, dst=alpha), dst=alpha, scale=1 / 255)
    return cv2.add(foreground, alpha, dst=foreground)


def create_solid_image(size: tuple[int, int], color: tuple[int, ...]) -> np.ndarray:
    """Return an (H, W, len(color)) image of one color. `size` is (width, height)."""
    return np.repeat(np.tile(np.array(color, np.uint8), (1, size[0], 1)), size[1], axis=0)


def flatten_alpha(pixels: np.ndarray) -> np.ndarray:
    """Composite RGBA over white. Gray and RGB are returned unchanged."""
    if pixels.shape[2:] != (4,):
        return pixels
    return alpha_composite(pixels, np.full((*pixels.shape[:2], 3), 255, np.uint8))
