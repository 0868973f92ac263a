"""From results to HTTP responses."""

import io
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from fastapi import Response
from pydantic import BaseModel, Field

from popout.images import DecodedImage, EncodeOptions, RenderedImage, TooLargeError, encode_image, resize
from popout.images.compositing import attach_alpha
from popout.images.resizing import fit_within
from popout.inference import Result
from popout.rendering import RenderOptions, render
from popout.server.archives import make_archive_response
from popout.server.file_names import format_content_disposition
from popout.server.settings import Settings

MAX_PREVIEW_SIZE = 4096
OBJECT_PIXELS_FACTOR = 8  # times `max_pixels`: the limit on the pixels that one objects=each request processes


class ObjectDescription(BaseModel):
    box: tuple[int, int, int, int] | None = Field(description="Left, top, right, bottom; null if there is no subject.")
    area: float = Field(description="The fraction of the image that the mask covers.")


class DescribeResponse(ObjectDescription):
    model: str
    width: int
    height: int
    has_subject: bool
    confidence: float = Field(description="0 to 1.")
    objects: list[ObjectDescription] | None = Field(default=None, description="Only for `objects=each`; largest first.")


class OutputFile(msgspec.Struct):
    name: str
    media_type: str
    content: bytes  # base64 in JSON


def make_describe_response(result: Result, model_name: str, *, list_objects: bool, max_pixels: int) -> Response:
    width, height = result.image.size
    description = DescribeResponse(
        model=model_name,
        width=width,
        height=height,
        has_subject=result.has_subject,
        box=result.box,
        area=result.area,
        confidence=result.confidence,
    )
    if list_objects:
        parts = _iterate_objects(result, max_pixels)
        description.objects = [ObjectDescription(box=part.box, area=part.area) for part in parts]
    return Response(description.model_dump_json(exclude_unset=True), media_type="application/json")


def make_image_response(image: RenderedImage, encoding: EncodeOptions, stem: str, *, has_subject: bool) -> Response:
    """Return `image` as a file named `stem` plus the format's suffix."""
    headers = {"Content-Disposition": format_content_disposition(stem + encoding.suffix)}
    response = Response(encode_image(image, encoding), headers=headers, media_type=encoding.media_type)
    return _set_subject_header(response, has_subject)


def make_objects_response(
    result: Result, options: RenderOptions, encoding: EncodeOptions, stem: str, settings: Settings, *, as_json: bool
) -> Response:
    """Return one file per object, numbered from 1, in a ZIP or a JSON list. With no subject, there are no files."""
    canvas_pixels = options.canvas[0] * options.canvas[1] if options.canvas else 0
    files, byte_count = [], 0
    for number, part in enumerate(_iterate_objects(result, settings.max_pixels, canvas_pixels), 1):
        content = encode_image(render(part.segmentation, options, max_pixels=settings.max_pixels), encoding)
        byte_count += len(content)
        if byte_count > settings.max_archive_bytes:
            raise TooLargeError(f"The objects are over this server's limit of {settings.max_archive_bytes / 1e6:g} MB.")
        files.append(OutputFile(f"{stem}-{number}{encoding.suffix}", encoding.media_type, content))
    response: Response
    if as_json:
        response = Response(msgspec.json.encode({"files": files}), media_type="application/json")
    else:
        response = make_archive_response(((file.name, io.BytesIO(file.content)) for file in files), f"{stem}.zip")
    return _set_subject_header(response, result.has_subject)


def make_pair_response(result: Result, stem: str) -> Response:
    """Return a ZIP of the dataset directory that `Result.save_pair` writes."""
    with TemporaryDirectory() as directory:
        paths = [Path(path) for path in result.save_pair(directory, stem)]
        entries = ((path.relative_to(directory).as_posix(), io.BytesIO(path.read_bytes())) for path in paths)
        return _set_subject_header(make_archive_response(entries, f"{stem}-pair.zip"), result.has_subject)


def make_preview_response(image: DecodedImage) -> Response:
    """Return the upright image in a format that every browser displays, at most `MAX_PREVIEW_SIZE` pixels a side."""
    size = fit_within(image.size, MAX_PREVIEW_SIZE)
    pixels = resize(image.rgb, size)
    if image.alpha is not None:
        pixels = attach_alpha(pixels, resize(image.alpha, size))
    encoding = EncodeOptions(format="jpeg" if image.alpha is None else "png")
    headers = {"X-Popout-Size": "{}x{}".format(*image.size), "X-Popout-Cutout": str(image.is_cutout).lower()}
    content = encode_image(RenderedImage(pixels, image.profile), encoding)
    return Response(content, headers=headers, media_type=encoding.media_type)


def _set_subject_header(response: Response, has_subject: bool) -> Response:
    response.headers["X-Popout-Subject"] = "found" if has_subject else "none"
    return response


def _iterate_objects(result: Result, max_pixels: int, canvas_pixels: int = 0) -> Iterator[Result]:
    """Yield each object, or raise `TooLargeError` at the pixel limit. One costs the larger of image and canvas."""
    width, height = result.image.size
    max_count = OBJECT_PIXELS_FACTOR * max_pixels // max(width * height, canvas_pixels)
    for index, part in enumerate(result.select_objects("each") if result.has_subject else ()):
        if index == max_count:
            raise TooLargeError(f"objects=each is limited to {max_count} objects at this size, and there are more.")
        yield part
