"""The multipart forms of popout's own endpoints. The library parses and validates the option values."""

from dataclasses import fields
from typing import Annotated, Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from popout.errors import UsageError
from popout.images import EncodeOptions
from popout.images.encoding import SUFFIXES
from popout.parsing import parse_box, parse_point
from popout.rendering import KINDS, RenderOptions
from popout.rendering.options import ANCHORS

OptionalUpload = Annotated[UploadFile | None, WithJsonSchema({"type": "string", "format": "binary"})]


def declare_optional_field(description: str) -> Any:
    """The empty example keeps the form at /docs from filling in a placeholder value."""
    return Field(None, description=description, examples=[""])


class ImageForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    file: UploadFile = Field(description="The image.")

    def get_image_uploads(self) -> dict[str, UploadFile]:
        """Return the uploaded images by field name."""
        uploads = {name: getattr(self, name, None) for name in ("file", "backdrop", "mask", "depth")}
        return {name: upload for name, upload in uploads.items() if upload is not None}


class SegmentationForm(ImageForm):
    """The fields that determine which pixels belong to the object."""

    model: str | None = declare_optional_field("A name from /api/models.")
    keep: list[str] = Field([], description="`X,Y`: keep the object under this point. Repeatable.", examples=[[]])
    remove: list[str] = Field([], description="`X,Y`: remove the object under this point. Repeatable.", examples=[[]])
    box: str | None = declare_optional_field("`LEFT,TOP,RIGHT,BOTTOM`: keep the object in this box.")
    objects: Literal["all", "largest", "each"] = Field("all", description="`each` gives one result per object.")
    detail: Literal["standard", "high"] = Field("standard", description="`high` spends more time on fine structure.")
    resegment: bool = Field(False, description="Segment an image that is already a cut-out again.")
    depth: OptionalUpload = Field(None, description="The depth map, for a model that requires one.")
    mask: OptionalUpload = Field(None, description="A mask or a cut-out whose alpha is used as it is. No network runs.")
    strokes: OptionalUpload = Field(
        None,
        description="A JSON file of brush strokes to paint on the alpha: "
        '`[{"type": "erase", "radius": 8, "points": [[10, 20], [30, 20]]}]`. The other type is `restore`.',
    )

    def parse_prompts(self) -> dict[str, Any]:
        """Return the `keep`, `remove` and `box` arguments of `Model.predict` that are set, or raise `UsageError`."""
        prompts = {
            "keep": [parse_point(text) for text in self.keep if text],
            "remove": [parse_point(text) for text in self.remove if text],
            "box": self.box and parse_box(self.box),
        }
        prompts = {name: value for name, value in prompts.items() if value}
        if self.mask is not None and (prompts or self.depth is not None or self.resegment or self.detail != "standard"):
            raise UsageError("A mask replaces the network, so it excludes keep, remove, box, detail, depth, resegment.")
        return prompts


class PredictForm(SegmentationForm):
    """Adds the fields of `RenderOptions` and `EncodeOptions`. An empty field means the default."""

    kind: str = Field("cutout", description="The kind of output.", json_schema_extra={"enum": list(KINDS)})
    background: str | None = declare_optional_field("A color (`white`, `#ff8800`, `255,136,0`) or `blur`.")
    backdrop: OptionalUpload = Field(None, description="An image to use as the background.")
    threshold: str | None = declare_optional_field("The probability that divides the map. It hardens a cut-out's edge.")
    refine: bool = Field(True, description="Refine the edges by alpha matting.")
    feather: float | None = declare_optional_field("Soften the edge by this many pixels.")
    shadow: bool = Field(False, description="Add a contact shadow.")
    crop: bool = Field(False, description="Crop to the object.")
    margin: str | None = declare_optional_field("Crop with this margin around the object: `0.1` or `10%`.")
    aspect: str | None = declare_optional_field("Crop to this aspect ratio: `4:3` or `1.5`.")
    canvas: str | None = declare_optional_field("Place the cut-out on a canvas of this size: `1000x1000`.")
    fill: str | None = declare_optional_field("The fraction of the canvas that the object spans: `0.85` or `85%`.")
    anchor: str = Field("center", description="The vertical position.", json_schema_extra={"enum": list(ANCHORS)})
    max_size: int | None = declare_optional_field("The longest side of the output, in pixels.")
    format: str = Field("png", description="The file format.", json_schema_extra={"enum": list(SUFFIXES)})
    quality: int | None = declare_optional_field("1 to 100, for the lossy formats.")

    def create_render_options(self) -> RenderOptions:
        """Return the options without the `backdrop`, which a worker decodes. Raise `UsageError` for a bad value."""
        if self.backdrop is not None and (self.kind != "cutout" or self.background is not None):
            raise UsageError("A backdrop requires kind=cutout, and cannot be combined with a background.")
        return RenderOptions.from_keywords({field.name: getattr(self, field.name) for field in fields(RenderOptions)})

    def create_encode_options(self) -> EncodeOptions:
        return EncodeOptions(format=self.format, quality=self.quality)
