"""The form of rembg's `POST /api/remove`. `popout.rembg` defines what its options mean."""

from fastapi import UploadFile
from pydantic import BaseModel, Field

from popout.images import RenderedImage
from popout.inference import Result
from popout.rembg import render_removal
from popout.rembg_models import is_rembg_model
from popout.server.forms import declare_optional_field
from popout.server.model_registry import ModelRegistry

COLOR_PATTERN = r"^( *\d+ *(, *\d+ *){2,3})?$"
TRIMAP_DESCRIPTION = "A parameter of rembg's trimap. popout's matting uses no trimap, so it has no effect."


class RemoveForm(BaseModel):
    """As in rembg, unknown fields are ignored."""

    file: UploadFile = Field(description="The image.")
    model: str | None = declare_optional_field("A name from /api/models. rembg's general models select the default.")
    om: bool = Field(False, description="Return only the mask: the saliency map, or with `ppm` the binary mask.")
    ppm: bool = Field(False, description="A hard edge, unless `a` or `vm` is set.")
    a: bool = Field(False, description="Alpha matting, which popout applies by default.")
    vm: bool = Field(False, description="The same as `a`.")
    dc: bool = Field(False, description="Remove color spill, which popout always does.")
    af: int = Field(240, ge=0, le=255, description=TRIMAP_DESCRIPTION)
    ab: int = Field(10, ge=0, le=255, description=TRIMAP_DESCRIPTION)
    ae: int = Field(10, ge=0, description=TRIMAP_DESCRIPTION)

    @property
    def kind(self) -> str:
        return "cutout" if not self.om else "mask" if self.ppm else "map"

    def resolve_model_name(self, registry: ModelRegistry) -> str:
        """Raise `UsageError` for an unknown name, and for a rembg model that solves a different task."""
        if self.model is not None and self.model not in registry.names and is_rembg_model(self.model):
            return registry.default_name
        return registry.resolve_name(self.model)

    def render_result(self, result: Result, color: tuple[int, ...] | None) -> RenderedImage:
        return render_removal(
            result, only_mask=self.om, post_process_mask=self.ppm, alpha_matting=self.a or self.vm, bgcolor=color
        )
