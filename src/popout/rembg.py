"""A replacement for rembg's Python API, with the signatures and return types of rembg 2.0.86.

Change `from rembg import new_session, remove` to `from popout.rembg import new_session, remove`.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from PIL import Image

from popout.errors import UsageError
from popout.images import MAX_PIXELS, EncodeOptions, RenderedImage, encode_image
from popout.inference import Model, Result, load
from popout.inference.registry import resolve_model_path
from popout.rembg_models import CUSTOM_MODEL_NAMES, is_rembg_model
from popout.rendering import RenderOptions, render
from popout.runtime.devices import DEVICES
from popout.runtime.session import list_available_devices

__all__ = ["Session", "new_session", "remove"]

ImageData = TypeVar("ImageData", bytes, Image.Image, np.ndarray)

DEFAULT_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")
HARD_EDGE_THRESHOLD = 0.5


@dataclass(frozen=True)
class Session:
    """A loaded model, as `new_session` returns it. Threads may share it.

    Attributes:
        model_name: The name that was passed to `new_session`.
        model: The popout model that runs.
    """

    model_name: str
    model: Model

    def predict(self, img: Image.Image, *args: Any, **kwargs: Any) -> list[Image.Image]:
        """Return a list with one mask: the saliency map of `img` in mode "L"."""
        return [self.model.predict(img).render(kind="map")]


def new_session(model_name: str = "bria-rmbg", *args: Any, sess_opts: Any = None, **kwargs: Any) -> Session:
    """Load a model for `remove`. Nothing is downloaded.

    Args:
        model_name: The name of one of rembg's background removers, which selects popout's default model, or anything
            that `popout.load` accepts, such as "fast".
        *args: Ignored, as in rembg.
        sess_opts: An `onnxruntime.SessionOptions`, of which `intra_op_num_threads` is used. The environment variable
            `OMP_NUM_THREADS` is its default.
        **kwargs: `providers` lists ONNX Runtime providers, of which the first installed one is used; the default is
            CUDA, then the CPU. `model_path` is the popout model file for a name that ends in "_custom".

    Raises:
        UsageError: The model is unknown or is for another task, such as "sam". It is a `ValueError`, as in rembg.
    """
    if model_name in CUSTOM_MODEL_NAMES:
        if not kwargs.get("model_path"):
            raise UsageError(f"The model {model_name!r} requires model_path, the path of a popout model file.")
        model_path = resolve_model_path(Path(kwargs["model_path"]).expanduser())
    else:
        model_path = resolve_model_path(None if is_rembg_model(model_name) else model_name)
    device = _select_device(kwargs.get("providers") or DEFAULT_PROVIDERS)
    return Session(model_name, load(model_path, device=device, threads=_get_thread_count(sess_opts)))


def remove(
    data: ImageData,
    alpha_matting: bool = False,
    alpha_matting_foreground_threshold: int = 240,
    alpha_matting_background_threshold: int = 10,
    alpha_matting_erode_size: int = 10,
    session: Session | None = None,
    only_mask: bool = False,
    post_process_mask: bool = False,
    decontaminate: bool = False,
    vitmatte: bool = False,
    vitmatte_model: str | None = None,
    bgcolor: tuple[int, int, int, int] | None = None,
    force_return_bytes: bool = False,
    *args: Any,
    **kwargs: Any,
) -> ImageData:
    """Remove the background of an image.

    Args:
        data: The bytes of an image file, a PIL image, or a uint8 (H, W), (H, W, 3) or (H, W, 4) RGB array.
        alpha_matting: Keep a soft edge even with `post_process_mask`. popout applies matting by default.
        alpha_matting_foreground_threshold: Ignored: popout's matting has no trimap.
        alpha_matting_background_threshold: Ignored.
        alpha_matting_erode_size: Ignored.
        session: The result of `new_session`. The default model is loaded once and reused.
        only_mask: Return the gray saliency map instead of the cut-out.
        post_process_mask: Return a binary mask, or a cut-out with a hard edge.
        decontaminate: Ignored: popout always removes color spill.
        vitmatte: The same as `alpha_matting`.
        vitmatte_model: Ignored.
        bgcolor: The (R, G, B, A) color of the new background, from 0 to 255.
        force_return_bytes: Return PNG bytes for any input, such as a `bytearray` or a `memoryview`.
        *args: Ignored, as in rembg.
        **kwargs: `putalpha=True` keeps the input's colors under the alpha, including the removed background.
            Without a `session`, `providers` and `sess_opts` go to `new_session`.

    Returns:
        The type of `data`: PNG bytes, a PIL image or a uint8 array. It is RGBA, or gray with `only_mask`.

    Raises:
        UsageError: `data` has another type, or an option is invalid.
        ImageError: `data` cannot be decoded.
    """
    if not force_return_bytes and not isinstance(data, bytes | Image.Image | np.ndarray):
        raise UsageError(f"data must be bytes, a PIL image or an array, not {type(data).__name__}.")
    if session is None:
        session = new_session(**kwargs) if kwargs.keys() & {"providers", "sess_opts"} else _get_default_session()
    if not isinstance(session, Session):
        raise UsageError(f"session must come from popout.rembg.new_session, but its type is {type(session).__name__}.")
    rendered = render_removal(
        session.model.predict(bytes(data) if isinstance(data, bytearray | memoryview) else data),
        only_mask=only_mask,
        post_process_mask=post_process_mask,
        alpha_matting=alpha_matting or vitmatte,
        bgcolor=bgcolor,
        putalpha=kwargs.get("putalpha", False),
    )
    output: Any = rendered.pixels
    if force_return_bytes or isinstance(data, bytes):
        output = encode_image(rendered, EncodeOptions("png"))
    elif isinstance(data, Image.Image):
        output = rendered.to_pil()
    return output


def render_removal(
    result: Result,
    *,
    only_mask: bool = False,
    post_process_mask: bool = False,
    alpha_matting: bool = False,
    bgcolor: str | Sequence[int] | None = None,
    putalpha: bool = False,
    max_pixels: int = MAX_PIXELS,
) -> RenderedImage:
    """Render `result` with the options of `remove`. As in rembg, a cut-out always has four channels."""
    segmentation = result.segmentation
    if only_mask:
        return render(segmentation, RenderOptions(kind="mask" if post_process_mask else "map"), max_pixels=max_pixels)
    threshold = HARD_EDGE_THRESHOLD if post_process_mask and not alpha_matting else None
    background = bgcolor if bgcolor is None or isinstance(bgcolor, str) else tuple(bgcolor)
    options = RenderOptions(threshold=threshold, background=background or None)
    rendered = render(segmentation, options, max_pixels=max_pixels)
    if rendered.pixels.shape[2] == 3:
        return replace(rendered, pixels=cv2.cvtColor(rendered.pixels, cv2.COLOR_RGB2RGBA))
    if putalpha and not background:
        return replace(rendered, pixels=np.dstack([result.image.rgb, rendered.pixels[..., 3]]))
    return rendered


@cache
def _get_default_session() -> Session:
    return new_session()


def _select_device(providers: Sequence[str | tuple[str, Any]]) -> str:
    """Return the device of the first installed provider, given by name or as (name, options), or else the CPU."""
    devices = {DEVICES[device].provider: device for device in list_available_devices()}
    names = (provider if isinstance(provider, str) else provider[0] for provider in providers)
    return next((devices[name] for name in names if name in devices), "cpu")


def _get_thread_count(session_options: Any) -> int | None:
    if session_options is not None and session_options.intra_op_num_threads:
        return session_options.intra_op_num_threads
    omp_thread_count = os.environ.get("OMP_NUM_THREADS", "")
    return (int(omp_thread_count) or None) if omp_thread_count.isdecimal() else None
