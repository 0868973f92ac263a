"""The one path from a segmentation to output pixels: matte, feather, frame, shadow, background."""

from pathlib import Path

import cv2
import numpy as np

from popout.images import MAX_PIXELS, DecodedImage, RenderedImage, TooLargeError
from popout.images.compositing import alpha_composite, attach_alpha
from popout.images.resizing import fit_within
from popout.rendering import backgrounds, effects
from popout.rendering.cropping import (
    NO_SIDES,
    Box,
    Sides,
    compute_canvas_box,
    compute_crop_box,
    crop_and_resize,
    find_bounding_box,
    find_truncated_sides,
    find_visible_box,
    place_pixels,
)
from popout.rendering.options import RenderOptions
from popout.rendering.segmentation import DEFAULT_THRESHOLD, Segmentation


def render(segmentation: Segmentation, options: RenderOptions, *, max_pixels: int = MAX_PIXELS) -> RenderedImage:
    """Return the image that `options` describes, with the input's color profile and DPI.

    The pixels are gray for an alpha, map or mask, RGBA if they can be transparent, and otherwise RGB. They may be a
    read-only view of the segmentation's cache. No intermediate image is larger than both the input and the output.

    Raises:
        TooLargeError: The output would be larger than both `max_pixels` and the input. Nothing of that size has been
            allocated.
        ImageError: The background is a file that cannot be read.
    """
    if options.canvas:
        check_output_size(fit_within(options.canvas, options.max_size), max_pixels)
    elif not options.crops and segmentation.matting != "exact":  # an exact alpha is applied first and scaled after
        downscaled = segmentation.downscale(options.max_size)
        if options.feather:
            scale = max(downscaled.image.size) / max(segmentation.image.size)
            options = options.replace(feather=options.feather * scale)
        segmentation = downscaled
    image = segmentation.image
    max_pixels = max(max_pixels, image.size[0] * image.size[1])
    if options.kind in ("cutout", "alpha"):
        pixels = render_cutout(segmentation, options, max_pixels)
    else:
        pixels = render_unrefined(segmentation, options, max_pixels)
    return RenderedImage(pixels, image.profile if pixels.ndim == 3 else None, image.dpi)


def check_output_size(size: tuple[int, int], max_pixels: int) -> None:
    if size[0] * size[1] > max_pixels:
        raise TooLargeError(
            f"The output would be {size[0]} x {size[1]} pixels, over the limit of {max_pixels / 1e6:g} megapixels. "
            "Set max_size, or change canvas or aspect."
        )


def render_unrefined(segmentation: Segmentation, options: RenderOptions, max_pixels: int) -> np.ndarray:
    """Return a map, a mask, an overlay or a crop."""
    image = segmentation.image
    threshold = DEFAULT_THRESHOLD if options.threshold is None else options.threshold
    if options.kind == "map":
        pixels = cv2.convertScaleAbs(segmentation.map, alpha=255)
    elif options.kind == "mask":
        pixels = segmentation.mask(threshold)
    elif options.kind == "overlay":
        pixels = effects.draw_overlay(image.rgb, segmentation.mask(threshold))
    else:
        pixels = image.rgb if image.alpha is None else attach_alpha(image.rgb, image.alpha)
    region = Box(0, 0, *image.size)
    if options.crops:
        mask = segmentation.mask(threshold)
        box = find_bounding_box(mask)
        truncated = get_truncated_sides(image, mask, box)
        region = compute_crop_box(
            box, image.size, options.margin, options.aspect, anchor=options.anchor, truncated=truncated
        )
    size = fit_within(region.size, options.max_size)
    check_output_size(size, max_pixels)
    pixels = crop_and_resize(pixels, region, size)
    if options.kind == "mask" and size != region.size:
        return cv2.threshold(pixels, 127, 255, cv2.THRESH_BINARY)[1]
    return pixels


def get_truncated_sides(image: DecodedImage, alpha: np.ndarray, box: Box | None) -> Sides:
    """A transparent input that was trimmed to its content touches all four borders, but is not cut off by them."""
    if box is None or (image.alpha is not None and box == (0, 0, *image.size)):
        return NO_SIDES
    return find_truncated_sides(alpha, box)


def render_cutout(segmentation: Segmentation, options: RenderOptions, max_pixels: int) -> np.ndarray:
    """Return a cut-out or its alpha."""
    rgba = segmentation.extract_foreground(options.threshold, refine=options.refine)
    if options.feather:
        rgba = effects.feather_edge(rgba, options.feather)
    rgba, region = frame_cutout(rgba, segmentation.image, options, max_pixels)
    if options.kind == "alpha":
        return cv2.extractChannel(rgba, 3)
    size = rgba.shape[1], rgba.shape[0]
    if options.shadow:
        shadow = np.zeros_like(rgba)
        shadow[..., 3] = effects.create_contact_shadow(cv2.extractChannel(rgba, 3))
        rgba = alpha_composite(rgba, shadow)
    background = create_background(segmentation, options, size, region)
    return rgba if background is None else alpha_composite(rgba, background)


def frame_cutout(
    rgba: np.ndarray, image: DecodedImage, options: RenderOptions, max_pixels: int
) -> tuple[np.ndarray, Box]:
    """Return `rgba` cropped or placed on the canvas, and the region of the input that a blurred background shows."""
    region = Box(0, 0, *image.size)
    if options.canvas or options.crops:
        alpha = cv2.extractChannel(rgba, 3)
        box = find_visible_box(alpha)
        truncated = get_truncated_sides(image, alpha, box)
        if options.canvas:
            size = fit_within(options.canvas, options.max_size)
            box = box or Box(0, 0, 1, 1)
            target = compute_canvas_box(box.size, size, options.fill, anchor=options.anchor, truncated=truncated)
            return place_pixels(rgba[box.slices], target, size), compute_crop_box(
                None, image.size, 0, size[0] / size[1]
            )
        if box and options.shadow:
            box = effects.get_shadow_box(box).clip(image.size)
        region = compute_crop_box(
            box, image.size, options.margin, options.aspect, anchor=options.anchor, truncated=truncated
        )
    size = fit_within(region.size, options.max_size)
    check_output_size(size, max_pixels)
    return crop_and_resize(rgba, region, size), region


def create_background(
    segmentation: Segmentation, options: RenderOptions, size: tuple[int, int], region: Box
) -> np.ndarray | None:
    """Return the RGB or RGBA pixels behind a cut-out, or None if they are fully transparent."""
    image, color = segmentation.image, options.background_color
    if color is not None:
        return backgrounds.create_color_background(color, size, image.profile) if color[3] else None
    if isinstance(options.background, Path):
        return backgrounds.load_background_image(options.background, size, image.profile)
    if isinstance(options.background, DecodedImage):
        return backgrounds.fit_background_image(options.background, size, image.profile)
    return backgrounds.create_blurred_background(image.rgb, segmentation.probabilities, size, region)
