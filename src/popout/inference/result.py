"""The prediction for one image, and everything that is rendered from it."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, Literal, Self, TypeAlias, Unpack, get_args

import cv2
import numpy as np
from PIL import Image

from popout.errors import UsageError, make_unknown_name_error
from popout.filesystem import write_atomically
from popout.images import (
    MAX_PIXELS,
    DecodedImage,
    EncodeOptions,
    ImageSource,
    RenderedImage,
    encode_image,
    get_image_format,
    read_image,
)
from popout.inference.confidence import compute_expected_iou
from popout.inference.corrections import read_alpha, write_pair
from popout.inference.objects import split_objects
from popout.rendering import Box, RenderKeywords, RenderOptions, Segmentation, render
from popout.rendering.cropping import find_bounding_box

Detail: TypeAlias = Literal["standard", "high"]
Matting: TypeAlias = Literal["learned", "closed_form", "exact"]
ObjectSelection: TypeAlias = Literal["all", "largest", "each"]
ChannelOrder: TypeAlias = Literal["rgb", "bgr"]

MAX_BLANK_RANGE = 6  # an image whose channels each span at most this many intensities is blank
MIN_OPAQUE_PEAK = 0.75  # a subject whose map peaks lower is translucent, and is outlined at half of its peak


class Result:
    """An image and its saliency map, as `Model.predict` returns them.

    Full-size arrays are computed on first use, cached and read-only. To edit one, copy it and pass the copy to
    `Result.from_mask`. Coordinates are pixels of the upright image.

    Args:
        image: The decoded image.
        probabilities: float32 in [0, 1], of any size, spanning the whole image.
        matting: "learned" for the refiner network, "closed_form" for video, or "exact" if `probabilities` is the alpha.
        detail: The resolution of the refiner.
        estimate_confidence: Computes `confidence`. The default takes `probabilities` as calibrated.
    """

    def __init__(
        self,
        image: DecodedImage,
        probabilities: np.ndarray,
        *,
        matting: Matting = "learned",
        detail: Detail = "standard",
        estimate_confidence: Callable[[], float] | None = None,
    ) -> None:
        if matting != "exact" and is_blank(image):
            probabilities = np.zeros_like(probabilities)
        self.segmentation = Segmentation(image, probabilities, matting, detail)
        self._estimate_confidence = estimate_confidence or partial(compute_expected_iou, probabilities)

    @classmethod
    def from_mask(
        cls, image: ImageSource | DecodedImage, mask: ImageSource, *, channel_order: ChannelOrder = "rgb"
    ) -> Self:
        """Return a result whose alpha is exactly `mask`. No network runs.

        Args:
            image: Any source that `Model.predict` accepts.
            mask: A gray mask or a cut-out, whose alpha is used: a path, bytes, a PIL image, or an array of bool, uint8
                or floats in [0, 1]. A scaled copy is resized to the image.
            channel_order: The channel order of `image`, if it is an array.

        Raises:
            PopoutError: Either cannot be decoded, or their aspect ratios differ.
        """
        decoded = read_image(image, channel_order=channel_order)
        return cls(decoded, read_alpha(mask, decoded.size), matting="exact")

    @classmethod
    def from_cutout(cls, image: DecodedImage) -> Self:
        """Return a result that keeps the image's own alpha. An image without alpha stays opaque."""
        return cls(image, np.full((1, 1), 255, np.uint8) if image.alpha is None else image.alpha, matting="exact")

    def __repr__(self) -> str:
        return f"Result(size={self.image.size}, box={self.box}, confidence={self.confidence:.2f})"

    @property
    def image(self) -> DecodedImage:
        """The upright input image."""
        return self.segmentation.image

    @property
    def probabilities(self) -> np.ndarray:
        """The saliency map at the resolution at which it was computed. It spans the whole image."""
        return self.segmentation.probabilities

    @property
    def map(self) -> np.ndarray:
        """float32 (H, W) in [0, 1]: the probability that a pixel is salient, times the image's own alpha."""
        return self.segmentation.map

    @cached_property
    def alpha(self) -> np.ndarray:
        """float32 (H, W) in [0, 1]: the refined alpha of the cut-out."""
        alpha = self.segmentation.alpha / np.float32(255)
        alpha.flags.writeable = False
        return alpha

    def mask(self, threshold: float = 0.5) -> np.ndarray:
        """Return uint8 (H, W): 255 where `map` is above `threshold`, else 0. `threshold` must be in [0, 1)."""
        return self.segmentation.mask(threshold)

    @cached_property
    def has_subject(self) -> bool:
        """Whether there is a salient object. If not, the cut-out is empty."""
        return self.segmentation.has_subject()

    @cached_property
    def _box_and_area(self) -> tuple[Box | None, float]:
        if not self.has_subject:
            return None, 0.0
        mask = self.mask()
        if self.image.alpha is not None or not cv2.hasNonZero(mask):
            peak = float(self.map.max())
            mask = mask if peak > MIN_OPAQUE_PEAK else self.mask(peak / 2)
        return find_bounding_box(mask), int(cv2.countNonZero(mask)) / mask.size

    @property
    def box(self) -> Box | None:
        """(left, top, right, bottom) around the subject, as `PIL.Image.crop` takes it, or None if there is none."""
        return self._box_and_area[0]

    @property
    def area(self) -> float:
        """The fraction of the image that the subject covers, from 0 to 1."""
        return self._box_and_area[1]

    @cached_property
    def confidence(self) -> float:
        """The estimated IoU of `mask()` with the true mask: 0 if there is no subject, and 1 for a given mask."""
        if not self.has_subject:
            return 0.0
        return 1.0 if self.segmentation.matting == "exact" else self._estimate_confidence()

    def objects(self) -> list["Result"]:
        """Return one result for each separate object, largest first. To separate objects that touch, use `keep`."""
        return list(self.select_objects("each")) if self.has_subject else []

    def select_objects(self, selection: ObjectSelection) -> Iterator["Result"]:
        """Yield this result ("all"), its largest object, or each object. A result without a subject yields itself."""
        if selection not in get_args(ObjectSelection):
            raise make_unknown_name_error("object selection", str(selection), get_args(ObjectSelection))
        if selection == "all" or not self.has_subject:
            yield self
            return
        matting, detail = self.segmentation.matting, self.segmentation.detail
        threshold = self.probabilities.max() / 8 if matting == "exact" else 0.5
        for probabilities in split_objects(self.probabilities, self.probabilities > threshold):
            yield Result(
                self.image, probabilities, matting=matting, detail=detail, estimate_confidence=self._estimate_confidence
            )
            if selection == "largest":
                return

    def cutout(self, options: RenderOptions | None = None, **keywords: Unpack[RenderKeywords]) -> Image.Image:
        """Return the cut-out: RGBA, or RGB over an opaque `background`. The arguments are those of `render`."""
        if (kind := merge_options(options, keywords).kind) != "cutout":
            raise UsageError(f"cutout() cannot make the kind {kind!r}. Call render(kind={kind!r}).")
        return self.render(options, **keywords)

    def render(self, options: RenderOptions | None = None, **keywords: Unpack[RenderKeywords]) -> Image.Image:
        """Return any image that `popout predict` can write, such as `render(kind="crop", aspect="16:9")`.

        Args:
            options: The render options.
            **keywords: Fields of `RenderOptions`, which override those in `options`.

        Raises:
            UsageError: An option is unknown, is out of range, or conflicts with another.
        """
        return self._render(options, keywords).to_pil()

    def to_bytes(
        self,
        format: str = "png",
        options: RenderOptions | None = None,
        *,
        quality: int | None = None,
        max_pixels: int = MAX_PIXELS,
        **keywords: Unpack[RenderKeywords],
    ) -> bytes:
        """Return `render(options, **keywords)` as the bytes of a file, with the image's color profile and DPI.

        Args:
            format: "png", "webp", "jpeg", "tiff" or "avif".
            options: The render options.
            quality: 1 to 100, for WebP, JPEG and AVIF.
            max_pixels: A larger output is refused before it is allocated.
            **keywords: Fields of `RenderOptions`.
        """
        encode_options = EncodeOptions(format, quality)
        return encode_image(self._render(options, keywords, max_pixels), encode_options)

    def save(
        self,
        path: str | os.PathLike[str] | BinaryIO,
        options: RenderOptions | None = None,
        *,
        format: str | None = None,
        quality: int | None = None,
        **keywords: Unpack[RenderKeywords],
    ) -> None:
        """Write `to_bytes(...)` to a path, atomically, or to a binary file object.

        The default `format` is that of the extension. A file object without a name gets a PNG.
        """
        if isinstance(path, str | os.PathLike):
            content = self.to_bytes(format or get_image_format(path), options, quality=quality, **keywords)
            write_atomically(Path(path), content)
            return
        if not hasattr(path, "write") or hasattr(path, "encoding"):
            raise UsageError(f"save() needs a path or a binary file object, not {type(path).__name__}.")
        name = getattr(path, "name", None)
        format = format or (get_image_format(name) if isinstance(name, str) and Path(name).suffix else "png")
        path.write(self.to_bytes(format, options, quality=quality, **keywords))

    def save_pair(self, dataset_directory: str | os.PathLike[str], name: str | None = None) -> tuple[Path, Path]:
        """Add the image and its alpha to a dataset that `popout train` reads, and return (image path, mask path).

        Saving the same image again replaces its mask. The default `name` is a digest of the image's pixels.

        Raises:
            UsageError: `name` is not a plain file name, or the dataset has a different image of that name.
        """
        return write_pair(Path(dataset_directory), name, self.image, self.segmentation.alpha)

    def _render(
        self, options: RenderOptions | None, keywords: RenderKeywords, max_pixels: int = MAX_PIXELS
    ) -> RenderedImage:
        return render(self.segmentation, merge_options(options, keywords), max_pixels=max_pixels)


def merge_options(options: RenderOptions | None, keywords: RenderKeywords) -> RenderOptions:
    if options is None:
        return RenderOptions(**keywords)
    if not isinstance(options, RenderOptions):
        raise UsageError(f"options must be a RenderOptions, not {options!r}. Pass a single option by keyword.")
    return options.replace(**keywords) if keywords else options


def is_blank(image: DecodedImage) -> bool:
    """Return whether the image is one opaque color. A network can report a subject even in such an image."""
    step = max(1, min(image.size) // 16)
    return image.alpha is None and all(
        max(np.ptp(rgb[..., channel]) for channel in range(3)) <= MAX_BLANK_RANGE
        for rgb in (image.rgb[::step, ::step], image.rgb)
    )
