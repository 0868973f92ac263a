"""An image with its saliency map, and the full-size arrays that are derived from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from popout.images import DecodedImage, resize
from popout.images.compositing import attach_alpha
from popout.images.resizing import fit_within
from popout.rendering.closed_form import estimate_closed_form_matte, fit_coefficients
from popout.rendering.cropping import resize_lanczos
from popout.rendering.flat_background import estimate_flat_matte, find_border_color, is_sharp_on_color
from popout.rendering.matting import apply_coefficients
from popout.rendering.options import validate_threshold
from popout.rendering.refiner import estimate_learned_matte

DEFAULT_THRESHOLD = 0.5
MAX_CLOSED_FORM_SIDE = 640  # up to this size a map is barely upsampled, and the refiner would only soften its edge


def make_read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The input of `render`. Full-size arrays are computed on first use, cached and read-only.

    Attributes:
        image: The upright image.
        probabilities: float32 in [0, 1], or uint8 in [0, 255], of any (h, w). It spans the whole image.
        matting: How alpha is estimated. "learned" chooses the method that suits the image, usually the refiner
            network, and "closed_form" is a faster fit for video. With "exact", `probabilities` is the alpha, and the
            image's own alpha is ignored.
        detail: "high" runs the refiner at up to twice the resolution.
    """

    image: DecodedImage
    probabilities: np.ndarray
    matting: Literal["learned", "closed_form", "exact"] = "learned"
    detail: Literal["standard", "high"] = "standard"

    @cached_property
    def _float_probabilities(self) -> np.ndarray:
        if self.probabilities.dtype == np.uint8:
            return self.probabilities / np.float32(255)
        return self.probabilities.astype(np.float32, copy=False)

    @property
    def _input_alpha(self) -> np.ndarray | None:
        return None if self.matting == "exact" else self.image.alpha

    @cached_property
    def map(self) -> np.ndarray:
        """float32 (H, W) in [0, 1]: the probability that a pixel is salient, times the image's own alpha."""
        saliency_map = resize(self._float_probabilities, self.image.size)
        if self._input_alpha is not None:
            saliency_map = cv2.multiply(saliency_map, self._input_alpha, scale=1 / 255, dtype=cv2.CV_32F)
        is_shared = saliency_map is self._float_probabilities
        return make_read_only(saliency_map.clip(0, 1, out=None if is_shared else saliency_map))

    def mask(self, threshold: float = DEFAULT_THRESHOLD) -> np.ndarray:
        """Return uint8 (H, W): 255 where `map` is above `threshold`, else 0. `threshold` must be in [0, 1)."""
        mask = (self.map > validate_threshold(threshold)).view(np.uint8)
        mask *= 255
        return mask

    def has_subject(self, threshold: float | None = None) -> bool:
        """Return whether the probability of any visible pixel is above `threshold` (0.5). Otherwise cut-outs are empty.

        A translucent pixel counts as visible. An exact alpha has a subject if any of it is above 0.
        """
        default = 0 if self.matting == "exact" else DEFAULT_THRESHOLD
        probabilities = self._float_probabilities
        if self._input_alpha is not None:
            is_visible = cv2.threshold(self._input_alpha, 0, 255, cv2.THRESH_BINARY)[1]
            probabilities = probabilities * (resize(is_visible, probabilities.shape[::-1]) > 0)
        return bool(probabilities.max() > (default if threshold is None else validate_threshold(threshold)))

    @cached_property
    def rgba(self) -> np.ndarray:
        """uint8 (H, W, 4): the refined cut-out, with straight alpha and zero color where alpha is 0."""
        return make_read_only(self._compute_rgba(None, refine=True))

    @cached_property
    def alpha(self) -> np.ndarray:
        """uint8 (H, W): the alpha of `rgba`."""
        return make_read_only(cv2.extractChannel(self.rgba, 3))

    def extract_foreground(self, threshold: float | None = None, *, refine: bool = True) -> np.ndarray:
        """Return `rgba`, or its variant with a hard edge at `threshold` or with the unrefined map as alpha."""
        return self.rgba if threshold is None and refine else self._compute_rgba(threshold, refine=refine)

    def _compute_rgba(self, threshold: float | None, *, refine: bool) -> np.ndarray:
        rgb, probabilities = self.image.rgb, self._float_probabilities
        if not self.has_subject(threshold):
            return np.zeros((*rgb.shape[:2], 4), np.uint8)
        if refine and self.matting != "exact":
            rgba = self._estimate_matte(remap_threshold(probabilities, threshold))
            if threshold is None and self._input_alpha is None:
                return rgba
            rgb, alpha, cutoff = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3), 127.0
        else:
            alpha = cv2.convertScaleAbs(resize(probabilities, rgb.shape[1::-1]), alpha=255)
            cutoff = 255 * (threshold or 0)
        if threshold is not None:
            alpha = cv2.threshold(alpha, cutoff, 255, cv2.THRESH_BINARY)[1]
        if self._input_alpha is not None:
            alpha = cv2.multiply(alpha, self._input_alpha, scale=1 / 255)
        return attach_alpha(rgb, alpha)

    def _estimate_matte(self, probabilities: np.ndarray) -> np.ndarray:
        rgb = self.image.rgb
        if self.matting == "closed_form":
            return apply_coefficients(rgb, fit_coefficients(rgb, probabilities))
        color = find_border_color(rgb) if self.image.alpha is None else None
        if color is not None and is_sharp_on_color(rgb, probabilities, color):
            return estimate_flat_matte(rgb, probabilities, color)
        if max(rgb.shape[:2]) <= MAX_CLOSED_FORM_SIDE and self.detail == "standard":
            return estimate_closed_form_matte(rgb, probabilities)
        return estimate_learned_matte(rgb, probabilities, self.detail)

    def downscale(self, max_size: int | None) -> "Segmentation":
        """Return this segmentation with no side of its image over `max_size`, so that matting has fewer pixels."""
        image = self.image
        size = fit_within(image.size, max_size)
        if size == image.size:
            return self
        if image.alpha is None:
            return replace(self, image=replace(image, rgb=resize(image.rgb, size), full_size=None))
        rgba = resize_lanczos(attach_alpha(image.rgb, image.alpha), size)
        return replace(self, image=replace(image, rgb=rgba[..., :3].copy(), alpha=rgba[..., 3].copy(), full_size=None))


def remap_threshold(probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return `probabilities` with `threshold` moved to 0.5, where matting looks for the edge."""
    if threshold is None:
        return probabilities
    return np.interp(probabilities, (0, threshold + 1e-6, 1), (0, 0.5, 1)).astype(np.float32)
