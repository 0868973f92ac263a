"""Error responses. Each is a JSON object with one message: {"detail": "..."}."""

from collections.abc import Mapping

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from popout.errors import MissingExtraError, UsageError
from popout.images import ImageError, TooLargeError

CLIENT_CLOSED_REQUEST = 499  # nginx's status for a client that disconnected; it appears only in the metrics
STATUS_CODES: dict[type[Exception], int] = {
    TooLargeError: 413,
    ImageError: 415,
    MissingExtraError: 415,
    UsageError: 422,
}
CLIENT_ERRORS = tuple(STATUS_CODES)
FILE_EXAMPLES = {
    "file": "photo.jpg",
    "backdrop": "beach.jpg",
    "mask": "mask.png",
    "depth": "depth.png",
    "strokes": "strokes.json",
    "files": "cutout.png",
}


class ErrorResponse(BaseModel):
    detail: str


def make_error_response(status_code: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status_code, headers)


def map_exception_to_response(error: Exception) -> JSONResponse:
    """Return the response for one of `CLIENT_ERRORS`, with the first matching entry of `STATUS_CODES`."""
    status_code = next(code for error_type, code in STATUS_CODES.items() if isinstance(error, error_type))
    return make_error_response(status_code, str(error))


async def handle_client_error(request: Request, error: Exception) -> JSONResponse:
    return map_exception_to_response(error)


async def handle_validation_error(request: Request, error: RequestValidationError) -> JSONResponse:
    """Replace FastAPI's default response, a nested list that echoes the input, with one sentence per field."""
    sentences = []
    for field_error in error.errors():
        name = str(field_error["loc"][:2][-1])
        name = "file" if name == "body" else name
        if field_error["type"] == "extra_forbidden":
            sentences.append(f"There is no option {name!r}: /docs lists them.")
        elif name in FILE_EXAMPLES:
            sentences.append(f"Send {name!r} as a multipart file, as in: curl -F {name}=@{FILE_EXAMPLES[name]}")
        else:
            sentences.append(f"{name}: {field_error['msg'].removeprefix('Value error, ').rstrip('.')}.")
    return make_error_response(422, " ".join(sentences))
