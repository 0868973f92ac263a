"""Rendering one output frame: in YUV where the options allow it, otherwise exactly as an image is rendered."""

from functools import cached_property

import numpy as np

from popout.images import DecodedImage
from popout.images.compositing import attach_alpha, flatten_alpha
from popout.images.resizing import fit_within
from popout.rendering import RenderOptions, Segmentation, render
from popout.rendering.backgrounds import BLUR_SIDE, create_blurred_background
from popout.rendering.options import BLUR
from popout.video.prediction import FramePrediction, create_result
from popout.video.source import Frame, Pixels, convert_to_image
from popout.video.windows import FULL_FRAME, Window, fit_window, resample_array, resample_pixels
from popout.video.yuv import YuvImage
from popout.video.yuv_compositing import composite_yuv


def can_render_yuv(options: RenderOptions) -> bool:
    """Whether `FrameRenderer` accepts `YuvImage` frames with these options."""
    if options.canvas and any(side % 2 for side in options.canvas):
        return False
    is_translucent = options.background_color is not None and 0 < options.background_color[3] < 255
    has_effects = options.threshold is not None or options.feather or options.shadow or is_translucent
    return options.kind == "crop" or (options.kind == "cutout" and options.refine and not has_effects)


class FrameRenderer:
    """Renders frames of one size and one channel count. Threads may share an instance."""

    def __init__(self, options: RenderOptions, size: tuple[int, int], keeps_input_alpha: bool) -> None:
        """`keeps_input_alpha` says whether the kind "crop" gives RGBA."""
        self._kind, self._size, self._keeps_input_alpha = options.kind, size, keeps_input_alpha
        self._is_blurred = options.background == BLUR
        self._options = options.replace(  # the window has applied the crop, the canvas and the size
            background=options.background_color if options.canvas and not options.background else options.background,
            crop=False,
            margin=None,
            aspect=None,
            canvas=None,
            anchor="center",
            max_size=None,
        )

    def render_frame(self, prediction: FramePrediction, window: Window, background: Pixels | None = None) -> Frame:
        """Render `window` of a frame. `background` is the current frame of a background video."""
        pixels = resample_pixels(prediction.frame.pixels, window, self._size, replicate=self._is_blurred)
        if self._kind == "crop":
            return prediction.frame._replace(pixels=self._match_channels(pixels))
        probabilities = prediction.probabilities
        if window != FULL_FRAME:
            probabilities = resample_array(probabilities, window, (probabilities.shape[1], probabilities.shape[0]), 0)
        if background is not None:
            background = self._fit_background(background, isinstance(pixels, YuvImage))
        if isinstance(pixels, YuvImage):
            assert not isinstance(background, np.ndarray)
            background = background or self._get_yuv_background(pixels, probabilities)
            if not prediction.has_subject:
                return prediction.frame._replace(pixels=background or YuvImage.create_transparent(self._size))
            return prediction.frame._replace(pixels=composite_yuv(pixels, probabilities, background))
        assert not isinstance(background, YuvImage)
        options = self._options if background is None else self._options.replace(background=background)
        result = create_result(convert_to_image(pixels), probabilities, prediction.is_cutout)
        return prediction.frame._replace(pixels=render(result.segmentation, options).pixels)

    def _match_channels(self, pixels: Pixels) -> Pixels:
        if isinstance(pixels, YuvImage):
            return pixels
        if not self._keeps_input_alpha:
            return flatten_alpha(pixels)
        return pixels if pixels.shape[2] == 4 else attach_alpha(pixels, np.full(pixels.shape[:2], 255, np.uint8))

    def _fit_background(self, background: Pixels, as_yuv: bool) -> Pixels:
        size = background.shape[1], background.shape[0]
        if isinstance(background, np.ndarray):
            background = flatten_alpha(background)
        elif not as_yuv:
            background = background.to_rgb(size)
        background = resample_pixels(background, fit_window(size, self._size, cover=True), self._size, replicate=True)
        return (
            YuvImage.from_rgb(background, self._size) if as_yuv and isinstance(background, np.ndarray) else background
        )

    def _get_yuv_background(self, image: YuvImage, probabilities: np.ndarray) -> YuvImage | None:
        if not self._is_blurred:
            return self._still_yuv_background
        thumbnail = image.to_rgb(fit_within(self._size, BLUR_SIDE))
        return YuvImage.from_rgb(create_blurred_background(thumbnail, probabilities), self._size)

    @cached_property
    def _still_yuv_background(self) -> YuvImage | None:
        """A color or an image, obtained by rendering a frame that has no subject."""
        if self._options.transparent:
            return None
        image = DecodedImage(np.zeros((self._size[1], self._size[0], 3), np.uint8))
        empty = Segmentation(image, np.zeros((1, 1), np.float32), matting="closed_form")
        return YuvImage.from_rgb(render(empty, self._options).pixels, self._size)
