"""A loaded model: images in, results out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any, get_args

import numpy as np

from popout.errors import PopoutError, UsageError, make_unknown_name_error
from popout.images import DecodedImage, ImageSource, read_image
from popout.inference.confidence import estimate_confidence, read_calibrations
from popout.inference.depth import attach_depth
from popout.inference.prompt_head import Embedding
from popout.inference.prompts import BoxLike, Points, Prompts
from popout.inference.registry import BUILTIN_DIRECTORY, BUILTIN_PREFIX, get_builtin_path, resolve_model_path
from popout.inference.result import ChannelOrder, Detail, Result
from popout.inference.runner import NetworkRunner
from popout.inference.saliency import Saliency, complete_saliency
from popout.inference.selection import FEATURE_MODEL, ObjectSelector


@dataclass(frozen=True, eq=False)
class Features:
    """What `Model.extract_features` computed for one image. It holds none of the image's pixels."""

    model_path: Path
    image_size: tuple[int, int]
    detail: Detail
    saliency: Saliency
    embedding: Embedding

    @property
    def nbytes(self) -> int:
        """The memory that the arrays occupy, for sizing a cache."""
        return sum(array.nbytes for array in (self.saliency.probabilities, *self.embedding.values()))


class Model:
    """A salient object detector. `popout.load` creates one. Threads may share it, and it can be pickled.

    Attributes:
        name: The name on the model's card.
        card: The model's architecture, preprocessing, training history and scores.
        path: The model file. A pickle refers to this file and does not contain the weights.
        device: The device that runs the network.
    """

    def __init__(self, path: Path, device: str = "cpu", threads: int | None = None) -> None:
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise UsageError(f"threads must be a positive integer or None, not {threads!r}.")
        self.path, self.device, self._threads = Path(path).absolute(), device, threads
        self._runner = NetworkRunner(Path(path), device, threads)
        self.card = self._runner.card
        self.name = self.card.name

    def __repr__(self) -> str:
        return f"<popout.Model {self.name!r} on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Another machine may have popout installed at a different path.
        source = BUILTIN_PREFIX + self.path.stem if self.path.parent == BUILTIN_DIRECTORY else self.path
        return partial(load, device=self.device, threads=self._threads), (source,)

    @property
    def requires_depth(self) -> bool:
        """Whether the model was trained on RGB-D images, so that every prediction needs `depth`."""
        return self.card.architecture.depth

    def predict(
        self,
        image: ImageSource | DecodedImage,
        *,
        keep: Points = (),
        remove: Points = (),
        box: BoxLike | None = None,
        detail: Detail = "standard",
        depth: ImageSource | None = None,
        resegment: bool = False,
        channel_order: ChannelOrder = "rgb",
        features: Features | None = None,
    ) -> Result:
        """Return the salient object of an image, or the objects that the prompts choose.

        Args:
            image: A path, bytes, a binary file object, a PIL image, an (H, W) or (H, W, C) array, or a torch tensor,
                which may also be (C, H, W). Values are integers from 0 to 255, uint16, or floats from 0 to 1.
            keep: (x, y) points in pixels of the upright image. The result has only the objects under them.
            remove: (x, y) points on objects or parts to leave out.
            box: (left, top, right, bottom) around the object to keep.
            detail: "high" takes several times as long, and resolves finer structure.
            depth: A gray depth map of the image, if the model `requires_depth`.
            resegment: Whether to segment an image that is already a cut-out. By default it keeps its alpha.
            channel_order: "bgr" for an array from OpenCV.
            features: The result of `extract_features` for this image, so that the backbone does not run again.

        Raises:
            UsageError: An argument is invalid, such as a point outside the image.
            PopoutError: The image or the depth map cannot be decoded.
        """
        validate_detail(detail)
        decoded = read_image(image, channel_order=channel_order)
        prompts = Prompts.parse(keep, remove, box, decoded.size)
        if features is not None:
            self._validate_features(features, decoded)
        keeps_alpha = decoded.is_cutout and not resegment
        if keeps_alpha and prompts is None:
            return Result.from_cutout(decoded)
        if features is None or features.detail != detail:
            if prompts is None:
                pixels = attach_depth(self.card, decoded.rgb, depth)
                saliency = complete_saliency(self._runner, pixels, self._runner.run([pixels])[0], detail)
                return self._create_result(decoded, saliency, detail)
            features = self.extract_features(decoded, detail=detail, depth=depth)
        if prompts is None:
            return self._create_result(decoded, features.saliency, detail)
        if keeps_alpha and decoded.alpha is not None:
            alpha = self._selector.select_from_alpha(features.embedding, decoded.alpha, prompts)
            return Result(decoded, alpha, matting="exact")
        selected = self._selector.select(features.embedding, decoded.rgb, features.saliency, prompts)
        return Result(decoded, selected, detail=detail)

    def predict_batch(
        self,
        images: Iterable[ImageSource | DecodedImage],
        *,
        detail: Detail = "standard",
        depths: Iterable[ImageSource] | None = None,
        resegment: bool = False,
        channel_order: ChannelOrder = "rgb",
    ) -> list[Result]:
        """Return `predict` of each image. On a GPU the images, which may differ in size, share one network pass.

        Args:
            images: An iterable of images, or a 4-D array or tensor.
            detail: As in `predict`.
            depths: One depth map for each image, if the model `requires_depth`.
            resegment: As in `predict`.
            channel_order: As in `predict`.

        Raises:
            UsageError: `images` is a single image.
            PopoutError: An item cannot be decoded. The message starts with its index.
        """
        validate_detail(detail)
        is_single = isinstance(images, str | bytes | bytearray) or hasattr(images, "read")
        if is_single or not isinstance(images, Iterable) or getattr(images, "ndim", 4) != 4:
            raise UsageError("predict_batch takes a list of images or a 4-D array. For one image, call predict.")
        sources = list(images)
        decoded, inputs = [], {}
        for index, (source, depth) in enumerate(zip(sources, list_depths(depths, len(sources)), strict=True)):
            with name_batch_item(index):
                decoded.append(image := read_image(source, channel_order=channel_order))
                if resegment or not image.is_cutout:
                    inputs[index] = attach_depth(self.card, image.rgb, depth)
        first_maps = dict(zip(inputs, self._runner.run(list(inputs.values())), strict=True)) if inputs else {}
        return [
            self._create_result(
                image, complete_saliency(self._runner, inputs[index], first_maps[index], detail), detail
            )
            if index in inputs
            else Result.from_cutout(image)
            for index, image in enumerate(decoded)
        ]

    def predict_probabilities(
        self, images: Sequence[np.ndarray], depths: Iterable[ImageSource] | None = None
    ) -> np.ndarray:
        """Run the network once on uint8 (H, W, 3) RGB arrays, and return float32 (N, size, size) probabilities."""
        pairs = zip(images, list_depths(depths, len(images)), strict=True)
        return self._runner.run([attach_depth(self.card, rgb, depth) for rgb, depth in pairs])

    def extract_features(
        self,
        image: ImageSource | DecodedImage,
        *,
        detail: Detail = "standard",
        depth: ImageSource | None = None,
        channel_order: ChannelOrder = "rgb",
    ) -> Features:
        """Run the networks once, so that `predict(image, features=...)` can answer each further prompt quickly.

        The arguments and errors are those of `predict`.
        """
        validate_detail(detail)
        decoded = read_image(image, channel_order=channel_order)
        pixels = attach_depth(self.card, decoded.rgb, depth)
        first_map, embedding = self._selector.encode(decoded.rgb)
        if self._selector.runner is not self._runner:
            first_map = self._runner.run([pixels])[0]
        saliency = complete_saliency(self._runner, pixels, first_map, detail)
        return Features(self.path, decoded.size, detail, saliency, embedding)

    @cached_property
    def _selector(self) -> ObjectSelector:
        path = get_builtin_path(FEATURE_MODEL)
        runner = self._runner if self.path == path else NetworkRunner(path, self.device, self._threads)
        return ObjectSelector(runner, self._threads)

    def _validate_features(self, features: Features, image: DecodedImage) -> None:
        if not isinstance(features, Features):
            raise UsageError(f"features must come from extract_features, but its type is {type(features).__name__}.")
        if features.model_path != self.path or features.image_size != image.size:
            raise UsageError("features were extracted from another image or by another model.")

    def _create_result(self, image: DecodedImage, saliency: Saliency, detail: Detail) -> Result:
        estimator = None
        if saliency.network_map is not None:
            estimator = partial(estimate_confidence, saliency.network_map, read_calibrations().get(self.name))
        return Result(image, saliency.probabilities, detail=detail, estimate_confidence=estimator)


def load(model: str | os.PathLike[str] | None = None, *, device: str = "cpu", threads: int | None = None) -> Model:
    """Load a model.

    Args:
        model: A built-in name ("accurate", "fast", "gscinet" or "mfdanet"), a model file or a run directory. The
            default is "accurate".
        device: "cpu", or an accelerator such as "cuda".
        threads: The CPU threads for one prediction. The default is all available CPUs.

    Raises:
        PopoutError: The model does not exist, is not a popout model, or the device is unavailable.
    """
    return Model(resolve_model_path(model), device, threads)


def validate_detail(detail: object) -> None:
    if not isinstance(detail, str) or detail not in get_args(Detail):
        raise make_unknown_name_error("detail", str(detail), get_args(Detail))


def list_depths(depths: Iterable[ImageSource] | None, image_count: int) -> list[ImageSource | None]:
    items: list[ImageSource | None] = [None] * image_count if depths is None else list(depths)
    if len(items) != image_count:
        raise UsageError(f"There are {image_count} images but {len(items)} depth maps.")
    return items


@contextmanager
def name_batch_item(index: int) -> Iterator[None]:
    """Prefix the message of a `PopoutError` with the index of the batch item that caused it."""
    try:
        yield
    except PopoutError as error:
        error.args = (f"images[{index}]: {error}",)
        raise
