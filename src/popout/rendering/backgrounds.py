"""What goes behind a cut-out: a color, another image, or the input's own background out of focus."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from popout.images import DecodedImage, read_image, resize
from popout.images.color_profiles import convert_colors
from popout.images.compositing import attach_alpha, create_solid_image, flatten_alpha
from popout.images.resizing import fit_within
from popout.rendering.cropping import Box
from popout.rendering.effects import blur_gaussian

BLUR_SIDE = 384  # the longer side at which the background is blurred
BLUR_SIGMA = 0.015  # as a fraction of the longer side


def create_color_background(color: tuple[int, ...], size: tuple[int, int], profile: bytes | None) -> np.ndarray:
    """Return (H, W, 3) of an sRGB color (R, G, B, A), converted to `profile`; (H, W, 4) if it is not opaque."""
    return create_solid_image(size, convert_color(color, profile))


@lru_cache(maxsize=16)
def convert_color(color: tuple[int, ...], profile: bytes | None) -> tuple[int, ...]:
    rgb = color[:3]
    if rgb not in ((0, 0, 0), (255, 255, 255)):  # marketplaces check for exact white
        rgb = tuple(convert_colors(Image.new("RGB", (1, 1), rgb), None, profile).tobytes())
    return rgb if color[3] == 255 else (*rgb, color[3])


def fit_background_image(image: DecodedImage, size: tuple[int, int], profile: bytes | None) -> np.ndarray:
    """Return (H, W, 3): `image` scaled and cropped to cover `size`, and converted to `profile`. Do not modify it."""
    rgb = image.rgb if image.alpha is None else flatten_alpha(attach_alpha(image.rgb, image.alpha))
    if rgb.shape[1::-1] == size and image.profile == profile:
        return rgb
    return np.asarray(convert_colors(ImageOps.fit(Image.fromarray(rgb), size), image.profile, profile))


def load_background_image(path: Path, size: tuple[int, int], profile: bytes | None) -> np.ndarray:
    """Return `fit_background_image` of a file, cached between images or frames until the file changes."""
    if not path.is_file():
        return fit_background_image(read_image(path), size, profile)  # raises the error that names the cause
    return _fit_cached(path.resolve(), path.stat().st_mtime_ns, size, profile)


@lru_cache(maxsize=2)
def _fit_cached(path: Path, modified_ns: int, size: tuple[int, int], profile: bytes | None) -> np.ndarray:
    return fit_background_image(_read_cached(path, modified_ns), size, profile)


@lru_cache(maxsize=1)
def _read_cached(path: Path, modified_ns: int) -> DecodedImage:
    return read_image(path)


def create_blurred_background(
    rgb: np.ndarray, probabilities: np.ndarray, size: tuple[int, int] | None = None, region: Box | None = None
) -> np.ndarray:
    """Return (H, W, 3): `region` of the image (all of it) out of focus, at `size` (the image's).

    The object is excluded from the blur, which would otherwise glow around it. The image is mirrored where `region`
    extends past its border.
    """
    image_size = rgb.shape[1], rgb.shape[0]
    small_size = fit_within(image_size, BLUR_SIDE)
    opacity = resize(probabilities, small_size) / np.float32(255 if probabilities.dtype == np.uint8 else 1)
    weight = (1 - opacity) ** 4 + 1e-4
    weighted = cv2.cvtColor(resize(rgb, small_size), cv2.COLOR_RGB2RGBA) * weight[..., None]
    sigma = BLUR_SIGMA * max(small_size)
    # The wide term fills the object's area smoothly, which shows when the object is moved on a canvas.
    blurred = cv2.GaussianBlur(weighted, (0, 0), sigma) + 0.02 * blur_gaussian(weighted, 6 * sigma)
    background = cv2.convertScaleAbs(blurred[..., :3] * (255 / blurred[..., 3:]))
    size = size or image_size
    if region is not None and region != (0, 0, *image_size):
        view_size = fit_within(size, 2 * BLUR_SIDE)
        scale = np.divide(small_size, image_size)
        step = scale * region.size / view_size
        transform = np.column_stack([np.diag(step), scale * region[:2] + step / 2 - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        background = cv2.warpAffine(background, transform, view_size, flags=flags, borderMode=cv2.BORDER_REFLECT)
    return resize(background, size)
