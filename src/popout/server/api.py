"""The endpoints under /api."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, File, Query, Request, Response, UploadFile
from pydantic import BaseModel, Field

from popout.errors import UsageError
from popout.images import EncodeOptions
from popout.images.encoding import SUFFIXES
from popout.parsing import parse_color
from popout.rendering import render
from popout.server import responses
from popout.server.archives import make_archive_response
from popout.server.errors import ErrorResponse, make_error_response
from popout.server.file_names import get_safe_stem, make_unique_names
from popout.server.forms import ImageForm, PredictForm, SegmentationForm
from popout.server.inference_pool import InferencePool
from popout.server.model_registry import NO_MODEL, ModelRegistry
from popout.server.rembg import COLOR_PATTERN, RemoveForm
from popout.server.segmentation import Segmenter
from popout.server.settings import MAX_ARCHIVE_FILES, Settings
from popout.server.uploads import decode_upload

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    413: {"model": ErrorResponse, "description": "Too many bytes or pixels."},
    415: {"model": ErrorResponse, "description": "A file is not an image, or is damaged."},
    422: {"model": ErrorResponse, "description": "An option is unknown or invalid."},
    503: {"model": ErrorResponse, "description": "The queue is full. Retry after `Retry-After` seconds."},
}
ZIP_MEDIA_TYPE = "application/zip"


class ModelsResponse(BaseModel):
    models: list[str]
    default: str
    depth_models: list[str] = Field(description="The models that require a `depth` file.")
    max_bytes: int
    max_pixels: int
    max_archive_bytes: int
    max_archive_files: int


def create_router(registry: ModelRegistry, segmenter: Segmenter, pool: InferencePool, settings: Settings) -> APIRouter:
    """Return the routes that run a model. Each validates its form first, so that a bad option waits for no worker."""
    router = APIRouter(tags=["Images"])
    max_pixels = settings.max_pixels
    output_media_types = [*(EncodeOptions(format=name).media_type for name in SUFFIXES), ZIP_MEDIA_TYPE]

    @router.post("/predict", **_describe_route(output_media_types))
    async def predict(request: Request, form: Annotated[PredictForm, File()]) -> Response:
        """Return any image that `popout predict` writes. Only `file` is required.

        With `objects=each` the response is a ZIP, or a JSON list of base64 files for `Accept: application/json`.
        """
        model_name = segmenter.validate_form(form)
        form_options, encoding = form.create_render_options(), form.create_encode_options()
        stem = f"{get_safe_stem(form.file.filename)}-{form_options.kind}"

        def make_response() -> Response:
            options = form_options
            if form.backdrop is not None:
                options = options.replace(background=decode_upload(form.backdrop, "backdrop", max_pixels))
            result = segmenter.segment_image(form, is_cutout=options.kind == "cutout")
            if form.objects == "each":
                as_json = request.headers.get("accept") == "application/json"
                return responses.make_objects_response(result, options, encoding, stem, settings, as_json=as_json)
            image = render(result.segmentation, options, max_pixels=max_pixels)
            has_subject = result.segmentation.has_subject(options.threshold)
            return responses.make_image_response(image, encoding, stem, has_subject=has_subject)

        return await pool.handle_request(request, model_name, form.get_image_uploads(), make_response)

    @router.post(
        "/describe",
        response_model=responses.DescribeResponse,
        responses=ERROR_RESPONSES,
        dependencies=[Depends(_reject_query_parameters)],
    )
    async def describe(request: Request, form: Annotated[SegmentationForm, File()]) -> Response:
        """Return the object's bounding box and area, and the model's confidence."""
        model_name = segmenter.validate_form(form)

        def make_response() -> Response:
            return responses.make_describe_response(
                segmenter.segment_image(form), model_name, list_objects=form.objects == "each", max_pixels=max_pixels
            )

        return await pool.handle_request(request, model_name, form.get_image_uploads(), make_response)

    @router.post("/pair", **_describe_route([ZIP_MEDIA_TYPE]))
    async def create_pair(request: Request, form: Annotated[SegmentationForm, File()]) -> Response:
        """Return the image and its corrected mask as a ZIP, in the dataset layout that `popout train` reads."""
        model_name = segmenter.validate_form(form)
        if form.objects == "each":
            raise UsageError("A training pair has one mask, so objects must be 'all' or 'largest'.")

        def make_response() -> Response:
            return responses.make_pair_response(segmenter.segment_image(form), get_safe_stem(form.file.filename))

        return await pool.handle_request(request, model_name, form.get_image_uploads(), make_response)

    @router.post("/remove", **_describe_route(["image/png"], allow_query=True))
    async def remove_background(
        request: Request,
        form: Annotated[RemoveForm, File()],
        bgc: Annotated[
            str | None, Query(pattern=COLOR_PATTERN, description="The background: R,G,B or R,G,B,A.")
        ] = None,
    ) -> Response:
        """The same request and response as in rembg's server."""
        model_name, color = form.resolve_model_name(registry), parse_color(bgc) if bgc else None
        stem = f"{get_safe_stem(form.file.filename)}-{form.kind}"

        def make_response() -> Response:
            result = registry.get_model(model_name).predict(decode_upload(form.file, "file", max_pixels))
            image = form.render_result(result, color)
            return responses.make_image_response(image, EncodeOptions(), stem, has_subject=result.has_subject)

        return await pool.handle_request(request, model_name, {"file": form.file}, make_response)

    @router.get("/remove", include_in_schema=False)
    async def reject_url_input() -> Response:
        detail = "This server fetches no URLs. POST the image as the multipart file 'file'."
        return make_error_response(405, detail, {"Allow": "POST"})

    return router


def create_support_router(registry: ModelRegistry, pool: InferencePool, settings: Settings) -> APIRouter:
    """Return the routes that run no model. The web page depends on them."""
    router = APIRouter(tags=["Support"])

    @router.get("/models")
    async def list_models() -> ModelsResponse:
        """Return the values that `model` accepts, and the upload limits."""
        return ModelsResponse(
            models=registry.names,
            default=registry.default_name,
            depth_models=registry.depth_model_names,
            max_bytes=settings.max_bytes,
            max_pixels=settings.max_pixels,
            max_archive_bytes=settings.max_archive_bytes,
            max_archive_files=MAX_ARCHIVE_FILES,
        )

    @router.post("/preview", **_describe_route(["image/jpeg", "image/png"]))
    async def create_preview(request: Request, form: Annotated[ImageForm, File()]) -> Response:
        """Return the upright image in a format that browsers display. `X-Popout-Size` has its full size."""

        def make_response() -> Response:
            return responses.make_preview_response(decode_upload(form.file, "file", settings.max_pixels))

        return await pool.handle_request(request, NO_MODEL, form.get_image_uploads(), make_response)

    @router.post("/archive", **_describe_route([ZIP_MEDIA_TYPE]), form_limits={"max_files": MAX_ARCHIVE_FILES})
    def create_archive(files: list[UploadFile]) -> Response:
        """Return the uploaded files as one ZIP. Duplicate names are numbered."""
        names = make_unique_names(upload.filename for upload in files)
        return make_archive_response(zip(names, (upload.file for upload in files), strict=True), "popout.zip")

    return router


async def _reject_query_parameters(request: Request) -> None:
    if request.query_params:
        raise UsageError("Options go in the form, next to the file, and not in the URL's query string.")


def _describe_route(media_types: Iterable[str], *, allow_query: bool = False) -> dict[str, Any]:
    """Return the decorator arguments of a route that takes a form and responds with a file."""
    success = {"description": "The file.", "content": {media_type: {} for media_type in media_types}}
    return {
        "response_class": Response,
        "responses": {200: success, **ERROR_RESPONSES},
        "dependencies": [] if allow_query else [Depends(_reject_query_parameters)],
    }
