"""The options that describe an output image, with their parsing and validation."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack, get_args

import numpy as np
from PIL import Image

from popout import parsing
from popout.errors import UsageError, make_unknown_name_error
from popout.images import MAX_PIXELS, DecodedImage, read_image

Kind: TypeAlias = Literal["cutout", "alpha", "map", "mask", "overlay", "crop"]
Anchor: TypeAlias = Literal["center", "bottom"]
Background: TypeAlias = str | tuple[int, int, int, int] | Path | DecodedImage

KINDS: tuple[Kind, ...] = get_args(Kind)
ANCHORS: tuple[Anchor, ...] = get_args(Anchor)
BLUR = "blur"
MAX_CANVAS_SIDE = 65_500  # the largest side of a JPEG
MAX_MARGIN = 5
MAX_ASPECT_RATIO = 50
MAX_FEATHER = 1000


class RenderKeywords(TypedDict, total=False):
    """The keyword arguments of `RenderOptions`, in every form that it accepts."""

    kind: Kind
    background: str | Sequence[int] | os.PathLike[str] | Image.Image | np.ndarray | bytes | DecodedImage | None
    threshold: float | str | None
    refine: bool
    crop: bool
    margin: float | str | None
    aspect: float | str | tuple[float, float] | None
    canvas: tuple[int, int] | int | str | None
    fill: float | str
    max_size: int | None
    shadow: bool
    anchor: Anchor
    feather: float


def parse_choice(value: Any, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise make_unknown_name_error(name, str(value), choices)
    return value


def parse_background(value: Any) -> Background:
    """Validate a color or decode an image. A path is not opened, and a str is never taken for a path."""
    if isinstance(value, str):
        if value != BLUR:
            parsing.parse_color(value)
        return value
    if isinstance(value, os.PathLike):
        return Path(value)
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,) and value.size:
        return DecodedImage(value)  # not copied, since a video passes one for every frame
    if isinstance(value, tuple | list | int | float) or getattr(value, "ndim", None) == 1:
        return parsing.parse_color(value)
    if isinstance(value, Image.Image | np.ndarray | bytes | DecodedImage) or hasattr(value, "read"):
        return read_image(value)
    raise UsageError(f"Expected a color, 'blur', a Path, a PIL image or an array, not {type(value).__name__}.")


PARSERS: dict[str, Callable[[Any], Any]] = {
    "kind": partial(parse_choice, name="kind of output", choices=KINDS),
    "background": parse_background,
    "threshold": parsing.parse_fraction,
    "refine": parsing.parse_boolean,
    "crop": parsing.parse_boolean,
    "margin": parsing.parse_fraction,
    "aspect": parsing.parse_aspect_ratio,
    "canvas": parsing.parse_size,
    "fill": parsing.parse_fraction,
    "max_size": parsing.parse_integer,
    "shadow": parsing.parse_boolean,
    "anchor": partial(parse_choice, name="anchor", choices=ANCHORS),
    "feather": parsing.parse_number,
}


def validate_threshold(threshold: Any) -> float:
    """Return `threshold` as a probability in [0, 1), or raise `UsageError`."""
    if not 0 <= (value := parsing.parse_fraction(threshold)) < 1:
        raise UsageError(f"threshold must be a probability, at least 0 and less than 1, not {threshold}.")
    return value


@dataclass(frozen=True, init=False)
class RenderOptions:
    """Describes an output image. Every option is a keyword argument, and None selects its default.

    Numeric options also take text as it is written on the command line: "10%", "16:9", "2000x2000".

    Attributes:
        kind: "cutout" (the object on transparency or a background), "alpha" (the cut-out's alpha), "map" (the
            probabilities), "mask" (0 or 255), "overlay" (an outline for review) or "crop" (the input, cropped).
        background: Goes behind a cut-out: a color as text or as an RGB or RGBA tuple, "blur", or an image as a `Path`,
            a PIL image or an array. An image is scaled to cover the output. A str never names a file.
        threshold: The probability, in [0, 1), above which a pixel is foreground (0.5). It gives a cut-out a hard edge.
        refine: Whether to fit a cut-out's alpha to the image and remove the background's color from its edge.
        crop: Whether to crop to the object. `margin`, `aspect` and the kind "crop" imply it.
        margin: The space around the object, as a fraction of its longer side, from 0 to 5.
        aspect: The width of the crop divided by its height, from 1:50 to 50:1.
        canvas: (width, height) of a canvas on which the cut-out is placed. It is white unless `background` is given.
        fill: The fraction of the canvas that the object spans, in (0, 1].
        max_size: The maximum side of the output, in pixels. The output is never enlarged to reach it.
        shadow: Whether to draw a soft contact shadow under a cut-out.
        anchor: The object's vertical position with `canvas` or `aspect`: "center" or "bottom".
        feather: The radius by which the edge of a cut-out or alpha is softened, in pixels of the input, up to 1000.

    Raises:
        UsageError: An option is unknown, has the wrong type, is out of range or conflicts with another.
    """

    kind: Kind = "cutout"
    background: Background | None = None
    threshold: float | None = None
    refine: bool = True
    crop: bool = False
    margin: float | None = None
    aspect: float | None = None
    canvas: tuple[int, int] | None = None
    fill: float = 0.85
    max_size: int | None = None
    shadow: bool = False
    anchor: Anchor = "center"
    feather: float = 0.0

    def __init__(self, **options: Unpack[RenderKeywords]) -> None:
        for name, value in options.items():
            if name not in PARSERS:
                raise make_unknown_name_error("option", name, PARSERS)
            if value is not None:
                try:
                    object.__setattr__(self, name, PARSERS[name](value))
                except UsageError as error:
                    raise UsageError(f"Invalid {name}: {error}") from None
        self._check_ranges()
        self._check_conflicts()

    def _check_ranges(self) -> None:
        if self.threshold is not None:
            validate_threshold(self.threshold)
        width, height = self.canvas or (1, 1)
        for name, is_valid, requirement in (
            ("margin", 0 <= (self.margin or 0) <= MAX_MARGIN, f"a fraction from 0 to {MAX_MARGIN}, such as 0.1 or 10%"),
            (
                "aspect",
                self.aspect is None or 1 / MAX_ASPECT_RATIO <= self.aspect <= MAX_ASPECT_RATIO,
                f"a ratio from 1:{MAX_ASPECT_RATIO} to {MAX_ASPECT_RATIO}:1",
            ),
            (
                "canvas",
                min(width, height) >= 1 and max(width, height) <= MAX_CANVAS_SIDE and width * height <= MAX_PIXELS,
                f"from 1 to {MAX_CANVAS_SIDE:,} pixels a side and at most {MAX_PIXELS // 10**6} megapixels",
            ),
            ("fill", 0 < self.fill <= 1, "a fraction above 0 and at most 1, such as 0.85 or 85%"),
            ("max_size", self.max_size is None or self.max_size >= 1, "at least 1 pixel"),
            ("feather", 0 <= self.feather <= MAX_FEATHER, f"from 0 to {MAX_FEATHER} pixels"),
        ):
            if not is_valid:
                raise UsageError(f"{name} must be {requirement}, not {getattr(self, name)}.")

    def _check_conflicts(self) -> None:
        for name, kinds in (
            ("background", ("cutout",)),
            ("canvas", ("cutout",)),
            ("shadow", ("cutout",)),
            ("feather", ("cutout", "alpha")),
        ):
            if getattr(self, name) and self.kind not in kinds:
                raise UsageError(f"{name} applies only to the kind {' or '.join(kinds)}, not to {self.kind}.")
        if self.kind == "map" and self.threshold is not None:
            raise UsageError("threshold does not apply to the kind map. Use the kind mask.")
        if self.canvas and self.crops:
            raise UsageError("canvas cannot be combined with crop, margin or aspect. Use fill to set its margin.")
        if self.anchor != "center" and not self.canvas and self.aspect is None:
            raise UsageError(f"anchor={self.anchor} requires canvas or aspect.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Create options from a mapping whose keys are not known statically, such as a form."""
        return cls(**keywords)

    def replace(self, **changes: Unpack[RenderKeywords]) -> Self:
        """Return a validated copy with `changes` applied."""
        return self.from_keywords(vars(self) | changes)

    def to_dict(self) -> dict[str, Any]:
        """Return the options by name. `shadow`, `anchor` and `feather` are omitted at their defaults.

        Output journals store a digest of this, so an option that is added later must not change it.
        """
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.name not in ("shadow", "anchor", "feather") or getattr(self, field.name) != field.default
        }

    @property
    def crops(self) -> bool:
        """Whether the output is cropped to the object."""
        return self.kind == "crop" or self.crop or self.margin is not None or self.aspect is not None

    @property
    def background_color(self) -> tuple[int, int, int, int] | None:
        """The RGBA color behind a cut-out, with the default applied; None if the background is an image or a blur."""
        if self.background is None:
            return (255, 255, 255, 255) if self.canvas else (0, 0, 0, 0)
        if isinstance(self.background, Path | DecodedImage) or self.background == BLUR:
            return None
        return parsing.parse_color(self.background)

    @property
    def transparent(self) -> bool:
        """Whether the output for an opaque input has an alpha channel."""
        color = self.background_color
        return self.kind == "cutout" and color is not None and color[3] < 255
