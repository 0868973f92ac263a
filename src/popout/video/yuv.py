"""Planar YUV 4:2:0 images, the layout in which most video is decoded and encoded."""

from typing import NamedTuple

import cv2
import numpy as np

from popout.images import resize

BLACK = 16, 128, 128
BT709_WEIGHTS, BT601_WEIGHTS = (0.2126, 0.0722), (0.299, 0.114)  # the weights of red and blue in luma
LUMA_WEIGHTS = {1: BT709_WEIGHTS, 5: BT601_WEIGHTS, 6: BT601_WEIGHTS, 9: (0.2627, 0.0593)}  # by H.273 matrix code


def compute_rgb_to_yuv(luma_weights: tuple[float, float], is_full_range: bool) -> np.ndarray:
    """Return the (4, 4) matrix from 8-bit (R, G, B, 1) to 8-bit (Y, U, V, 1)."""
    red, blue = luma_weights
    luma = np.array([red, 1 - red - blue, blue])
    black, luma_scale, chroma_scale = (0, 1, 1) if is_full_range else (16, 219 / 255, 224 / 255)
    u, v = ((np.eye(3)[channel] - luma) * chroma_scale / (2 - 2 * luma[channel]) for channel in (2, 0))
    return np.array([[*luma * luma_scale, black], [*u, 128], [*v, 128], [0, 0, 0, 1]])


RGB_TO_YUV = compute_rgb_to_yuv(BT709_WEIGHTS, is_full_range=False)
YUV_TO_RGB = np.linalg.inv(RGB_TO_YUV)


class YuvImage(NamedTuple):
    """uint8 planes in limited-range BT.709. The width and the height are even."""

    y: np.ndarray  # (H, W)
    u: np.ndarray  # (H / 2, W / 2)
    v: np.ndarray
    alpha: np.ndarray | None = None  # (H, W)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of the equivalent RGB or RGBA array."""
        return self.y.shape[0], self.y.shape[1], 3 if self.alpha is None else 4

    @property
    def planes(self) -> list[np.ndarray]:
        return [plane for plane in self if plane is not None]

    @classmethod
    def create_transparent(cls, size: tuple[int, int]) -> "YuvImage":
        black = cls.from_rgb(np.zeros((1, 1, 3), np.uint8), size)
        return black._replace(alpha=np.zeros_like(black.y))

    @classmethod
    def from_rgb(cls, rgb: np.ndarray, size: tuple[int, int]) -> "YuvImage":
        """Convert a uint8 (h, w, 3) array and resize it to `size`, (width, height)."""
        y, u, v = cv2.split(cv2.transform(rgb, RGB_TO_YUV[:3]))
        chroma_size = size[0] // 2, size[1] // 2
        return cls(resize(y, size), resize(u, chroma_size), resize(v, chroma_size))

    @classmethod
    def from_planes(
        cls, planes: list[np.ndarray], luma_weights: tuple[float, float], is_full_range: bool
    ) -> "YuvImage":
        """Convert 4:2:0 planes from another matrix or range. Limited-range BT.709 planes are not copied."""
        y, u, v = planes
        if luma_weights == BT709_WEIGHTS and not is_full_range:
            return cls(y, u, v)
        matrix = RGB_TO_YUV @ np.linalg.inv(compute_rgb_to_yuv(luma_weights, is_full_range))
        # Gray stays gray, so the new chroma does not depend on luma. The luma correction is centered on 128.
        offsets = [128 - 128 * matrix[0, 1:3].sum(), *matrix[1:3, 3]]
        correction, new_u, new_v = (
            cv2.addWeighted(u, row[1], v, row[2], offset) for row, offset in zip(matrix[:3], offsets, strict=True)
        )
        correction = resize(correction, (y.shape[1], y.shape[0]))
        return cls(cv2.addWeighted(y, matrix[0, 0], correction, 1, matrix[0, 3] - offsets[0]), new_u, new_v)

    def to_rgb(self, size: tuple[int, int]) -> np.ndarray:
        """Return uint8 (height, width, 3) at `size`, averaging the pixels that each output pixel covers."""
        return _merge_to_rgb([downscale(plane, size) for plane in self[:3]])

    def sample_rgb(self, size: tuple[int, int]) -> np.ndarray:
        """Return uint8 (height, width, 3) at `size`, from the nearest pixels, which preserves color variance."""
        return _merge_to_rgb([cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST_EXACT) for plane in self[:3]])


def downscale(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Approximate `resize`, several times faster on a video frame: OpenCV vectorizes only exact halving."""
    while all(side % 2 == 0 and side >= 2 * target for side, target in zip(array.shape[1::-1], size, strict=True)):
        array = cv2.resize(array, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if min(np.divide(array.shape[1::-1], size)) > 1 and max(np.divide(array.shape[1::-1], size)) < 4:
        array = cv2.resize(array, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_LINEAR)
    return resize(array, size)


def _merge_to_rgb(planes: list[np.ndarray]) -> np.ndarray:
    return cv2.transform(cv2.merge(planes), YUV_TO_RGB[:3])
