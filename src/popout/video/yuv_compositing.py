"""Closed-form matting and compositing on YUV planes, which saves two full-size color conversions per frame.

`rendering.closed_form` models alpha as a linear function of RGB. RGB is a linear function of YUV, so the same
coefficients apply after a change of basis.
"""

import cv2
import numpy as np

from popout.images import resize
from popout.rendering.closed_form import fit_coefficients, get_sample_grid_size
from popout.rendering.matting import MattingCoefficients
from popout.video.yuv import BLACK, RGB_TO_YUV, YUV_TO_RGB, YuvImage

STRIP_ROWS = 32  # chroma rows per strip; a strip's float32 temporaries stay in the CPU cache


def composite_yuv(image: YuvImage, probabilities: np.ndarray, background: YuvImage | None) -> YuvImage:
    """Place the salient object of `image` over `background`, or, without one, over black with an alpha plane.

    `probabilities` is a float32 saliency map of any size that spans the image. `background` has the image's size.
    """
    size = image.shape[1], image.shape[0]
    matting = fit_coefficients(image.sample_rgb(get_sample_grid_size(size)), probabilities, size)
    alpha = _compute_alpha(image, matting)
    chroma_alpha = resize(alpha, (size[0] // 2, size[1] // 2))
    grid_size = matting.coefficients.shape[1], matting.coefficients.shape[0]
    foreground_colors, background_colors = (
        cv2.split(resize(cv2.transform(colors, RGB_TO_YUV[:3]), grid_size))
        for colors in (matting.foreground, matting.background)
    )
    planes = []
    for mask, channels in ((alpha, [0]), (chroma_alpha, [1, 2])):
        indices = np.flatnonzero(mask - 1 < 254)  # neither 0, which wraps around, nor 255
        rows, columns = np.divmod(indices.astype(np.int32), mask.shape[1])
        cells = rows * grid_size[1] // mask.shape[0] * grid_size[0] + columns * grid_size[0] // mask.shape[1]
        opacity = mask.take(indices) / np.float32(255)
        gain = opacity / (opacity**2 + (1 - opacity) ** 2)
        for channel in channels:
            plane = np.ascontiguousarray(image.planes[channel])
            foreground, behind = foreground_colors[channel].take(cells), background_colors[channel].take(cells)
            foreground += gain * (plane.take(indices) - behind - opacity * (foreground - behind))
            if background is None:
                output = np.full_like(plane, BLACK[channel])
            else:
                output = background.planes[channel].copy()
                foreground += (1 - opacity) * (output.take(indices) - foreground)
            cv2.copyTo(plane, mask, output)
            output.ravel()[indices] = (foreground + 0.5).clip(0, 255).astype(np.uint8)
            planes.append(output)
    return YuvImage(planes[0], planes[1], planes[2], alpha if background is None else None)


def _compute_alpha(image: YuvImage, matting: MattingCoefficients) -> np.ndarray:
    """Return uint8 (H, W). Only the strips that the object's edge crosses are evaluated."""
    height, width = image.u.shape
    basis = np.diag([1, 1, 1, 255]) @ YUV_TO_RGB
    y_gain, u_gain, v_gain, bias = (
        resize(field, (width, height)) for field in cv2.split(cv2.transform(matting.coefficients, basis.T))
    )
    grid_height = len(matting.is_opaque)
    rows = cv2.resize(matting.is_opaque * np.uint8(255), (2 * width, grid_height), interpolation=cv2.INTER_NEAREST)
    alpha = rows[np.arange(2 * height) * grid_height // (2 * height)]
    is_constant = [
        cv2.erode(mask.view(np.uint8), np.ones((3, 3))) for mask in (matting.is_transparent, matting.is_opaque)
    ]
    is_edge = ~np.logical_or(*is_constant)
    row_scale, column_scale = grid_height / height, width / is_edge.shape[1]
    for top in range(0, height, STRIP_ROWS):
        bottom = min(top + STRIP_ROWS, height)
        columns = np.flatnonzero(is_edge[int(top * row_scale) : int(bottom * row_scale) + 1].any(axis=0))
        if not columns.size:
            continue
        left, right = int(columns[0] * column_scale), min(width, int((columns[-1] + 1) * column_scale) + 1)
        overlap = min(top, 1)  # upsampling reads one row of each adjacent strip
        strip = np.s_[top - overlap : bottom + 1, left:right]
        offset = u_gain[strip] * image.u[strip] + v_gain[strip] * image.v[strip] + bias[strip]
        gain, offset = (
            cv2.resize(field, None, fx=2, fy=2)[2 * overlap :][: 2 * (bottom - top)]
            for field in (y_gain[strip], offset)
        )
        full_size_strip = np.s_[2 * top : 2 * bottom, 2 * left : 2 * right]
        alpha[full_size_strip] = cv2.add(gain * image.y[full_size_strip], offset, dtype=cv2.CV_8U)
    return alpha
