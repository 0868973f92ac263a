"""Applies low-resolution matting coefficients to a full-size image, visiting only the tiles that the edge crosses."""

from dataclasses import dataclass

import cv2
import numpy as np

from popout.images.compositing import attach_alpha

TILE_SIZE = 128


@dataclass(frozen=True)
class MattingCoefficients:
    """Fields that span an image at any lower resolution, and are interpolated bilinearly."""

    coefficients: np.ndarray  # float32 (h, w, 4): alpha = coefficients . (R, G, B, 255), all in [0, 255]
    foreground: np.ndarray  # float32 (h', w', 3): the local foreground color
    background: np.ndarray  # float32 (h', w', 3): the local background color
    is_transparent: np.ndarray  # bool (h, w): alpha is 0 for every color
    is_opaque: np.ndarray  # bool (h, w): alpha is 255 for every color


def apply_coefficients(rgb: np.ndarray, fields: MattingCoefficients, out: np.ndarray | None = None) -> np.ndarray:
    """Return the uint8 (H, W, 4) cut-out of a uint8 (H, W, 3) image. `out`, if given, must be filled with zeros."""
    height, width = rgb.shape[:2]
    rows, columns = fields.coefficients.shape[:2]
    rgba = np.zeros((height, width, 4), np.uint8) if out is None else out
    for top in range(0, height, TILE_SIZE):
        for left in range(0, width, TILE_SIZE):
            samples = get_sample_range(top, rows / height), get_sample_range(left, columns / width)
            if not fields.is_transparent[samples].all():
                tile = np.s_[top : top + TILE_SIZE, left : left + TILE_SIZE]
                if fields.is_opaque[samples].all():
                    cv2.cvtColor(rgb[tile], cv2.COLOR_RGB2RGBA, dst=rgba[tile])
                else:
                    rgba[tile] = matte_tile(rgb[tile], fields, (left, top), (width, height))
    return rgba


def get_sample_range(tile_start: int, scale: float) -> slice:
    """Return the samples that a tile interpolates between, along one axis."""
    return slice(max(0, int(tile_start * scale) - 1), int((tile_start + TILE_SIZE) * scale) + 2)


def matte_tile(
    rgb: np.ndarray, fields: MattingCoefficients, origin: tuple[int, int], image_size: tuple[int, int]
) -> np.ndarray:
    """Return the RGBA pixels of the tile `rgb`, whose top left corner is at `origin` in the image."""

    def get_transform(field: np.ndarray) -> np.ndarray:
        scale_x, scale_y = field.shape[1] / image_size[0], field.shape[0] / image_size[1]
        x, y = (origin[0] + 0.5) * scale_x - 0.5, (origin[1] + 0.5) * scale_y - 0.5
        return np.array([[scale_x, 0, x], [0, scale_y, y]])

    flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    transform = get_transform(fields.coefficients)
    terms = cv2.warpAffine(fields.coefficients, transform, rgb.shape[1::-1], flags=flags, borderMode=border)
    np.multiply(terms, cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA), out=terms)
    alpha = (cv2.transform(terms, np.ones((1, 4))) + 0.5).clip(0, 255).astype(np.uint8)
    rgba = attach_alpha(rgb, alpha)

    indices = np.flatnonzero((alpha > 0) & (alpha < 255))
    if indices.size:
        rows, columns = np.divmod(indices, rgb.shape[1])
        x, y = (get_transform(fields.foreground) @ [columns, rows, np.ones(indices.size)]).astype(np.float32)[:, None]
        foreground, background = (
            cv2.remap(field, x, y, cv2.INTER_LINEAR, borderMode=border)[0]
            for field in (fields.foreground, fields.background)
        )
        # The residual of the mixture is divided between the two colors by least squares.
        opacity = alpha.ravel()[indices, None] / np.float32(255)
        residual = rgb.reshape(-1, 3).take(indices, axis=0) - background - opacity * (foreground - background)
        foreground += residual * (opacity / (opacity**2 + (1 - opacity) ** 2))
        rgba.reshape(-1, 4)[indices, :3] = (foreground + 0.5).clip(0, 255)
    return rgba
