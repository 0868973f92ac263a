"""The options of a prediction job."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from popout.errors import UsageError, make_unknown_name_error
from popout.images import EncodeOptions, read_image_size
from popout.images.encoding import DEFAULT_QUALITY
from popout.rendering import RenderOptions
from popout.video.formats import check_output_format, get_output_suffix, is_video_or_animation

Detail: TypeAlias = Literal["standard", "high"]
Objects: TypeAlias = Literal["all", "largest", "each"]

NETWORK_OPTIONS = ("detail", "keep", "remove", "box", "depth", "resegment")
STILL_IMAGE_OPTIONS = ("detail", "keep", "remove", "box", "depth", "objects", "mask", "pair_directory")


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """Everything except the model that determines a job's outputs. `predict_directory` documents the fields.

    Raises:
        UsageError: A value is invalid, or conflicts with another.
    """

    render: RenderOptions = field(default_factory=RenderOptions)
    format: str = "png"
    quality: int | None = None
    detail: Detail = "standard"
    keep: tuple[tuple[int, int], ...] = ()
    remove: tuple[tuple[int, int], ...] = ()
    box: tuple[int, int, int, int] | None = None
    objects: Objects = "all"
    mask: Path | None = None
    depth: Path | None = None
    resegment: bool = False
    pair_directory: Path | None = None
    video_format: str | None = None
    temporal_smoothing: bool = True

    def __post_init__(self) -> None:
        for name, choices in (("detail", get_args(Detail)), ("objects", get_args(Objects))):
            if getattr(self, name) not in choices:
                raise make_unknown_name_error(f"value of {name}", str(getattr(self, name)), choices)
        object.__setattr__(self, "format", self.encoding.format)
        if self.video_format:
            check_output_format(self.video_format, self.render, self.quality)
        if self.mask and (conflicts := self.list_non_defaults(NETWORK_OPTIONS)):
            raise UsageError(f"A mask is used as it is, without a network, so it conflicts with {conflicts[0]}.")
        if self.pair_directory and self.objects == "each":
            raise UsageError("A training pair has one mask for an image, so it conflicts with objects=each.")
        for path in (self.mask, self.depth):
            if path and not path.exists():
                raise UsageError(f"There is no file or directory {str(path)!r}.")
        if isinstance(background := self.render.background, Path) and not is_video_or_animation(background):
            read_image_size(background)  # so that it fails once, not for every input

    @property
    def encoding(self) -> EncodeOptions:
        """The encoding of still images. With a `video_format`, `quality` may be meant for the videos alone."""
        is_lossless = EncodeOptions(self.format).format not in DEFAULT_QUALITY
        return EncodeOptions(self.format, None if self.video_format and is_lossless else self.quality)

    @property
    def has_prompts(self) -> bool:
        return bool(self.keep or self.remove or self.box)

    @property
    def input_paths(self) -> list[Path]:
        """The files and directories that the options name as inputs."""
        return [path for path in (self.render.background, self.mask, self.depth) if isinstance(path, Path)]

    def list_non_defaults(self, names: tuple[str, ...]) -> list[str]:
        """Return those of the field `names` whose values differ from the defaults."""
        return [each.name for each in fields(self) if each.name in names and getattr(self, each.name) != each.default]

    def get_output_suffix(self, input_path: Path, is_video: bool) -> str:
        """Return the extension of an input's result in a directory."""
        return get_output_suffix(input_path, self.render, self.video_format) if is_video else self.encoding.suffix

    def check_video_support(self) -> None:
        """Raise `UsageError` if an option applies only to still images."""
        if names := self.list_non_defaults(STILL_IMAGE_OPTIONS):
            name = names[0].replace("pair_directory", "save-pair")
            raise UsageError(f"The option {name} applies only to still images, not to a video or an animation.")
