"""The card in every model file: the network's architecture, preprocessing, training history and scores."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from popout.errors import PopoutError, UsageError

CARD_FORMAT_VERSION = 1
METADATA_KEY = "popout.card"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
DEPTH_MEAN, DEPTH_STD = 0.5, 0.25


class Architecture(Struct, frozen=True):
    """A network as backbone x context x decoder.

    Attributes:
        backbone: A timm model name, or a registered backbone.
        context: The registered module that is applied to each feature level.
        decoder: The registered module that maps the feature levels to logits.
        width: The decoder's channels.
        depth: Whether the input has a depth map as its fourth channel.
        token_merging: (block index, fraction) pairs for a plain vision transformer. From that block on, the most
            homogeneous 2x2 token windows are averaged, so that this fraction of the tokens remains.
    """

    backbone: str = "resnet50.tv_in1k"
    context: str = "mscam"
    decoder: str = "afsim"
    width: Annotated[int, Meta(ge=16)] = 128
    depth: bool = False
    token_merging: tuple[tuple[int, float], ...] = ()

    @property
    def in_channels(self) -> int:
        """The input's channels: 3, or 4 with depth."""
        return 4 if self.depth else 3

    @property
    def is_custom(self) -> bool:
        """Whether the network is a user's own torch module, and so not composed of named parts."""
        return self.backbone == CUSTOM_ARCHITECTURE.backbone


CUSTOM_ARCHITECTURE = Architecture("custom", "custom", "custom")


class Stage(Struct, frozen=True, kw_only=True):
    """One training run in a model's history: `pairs` and `unlabelled` count images, and `photos_seen` samples."""

    recipe: dict[str, Any]
    data: str
    pairs: int
    unlabelled: int = 0
    steps: int
    photos_seen: int
    minutes: float
    hardware: str
    validation: dict[str, float] = {}
    validation_intervals: dict[str, tuple[float, float]] = {}


class Estimate(Struct, frozen=True):
    """A score with its 95 % bootstrap interval."""

    value: float
    low: float
    high: float


class Card(Struct, frozen=True, kw_only=True):
    """The description that a model file carries. Its field names are stored keys.

    Attributes:
        size: The input's side. The model maps (N, C, size, size) images to (N, 1, size, size) probabilities.
        mean: With `std`, normalizes each input channel after scaling to [0, 1]. A depth model has four values.
        sharpness: The factor that multiplies the logits before the sigmoid.
        weights: "float32" or "int8".
        calibration: What the int8 convolutions were calibrated on, if any.
        macs: The multiply-accumulate operations for one image.
        size_multiple: The graph can also run at multiples of this side, from twice it; 0 if its size is fixed.
        feature_levels: The number of backbone levels that the graph can also return.
        training: The training runs that produced the weights, in order.
        terms: The license or terms of use of each part.
        scores: The file's metric values, by dataset and metric.
    """

    format: int = CARD_FORMAT_VERSION
    name: str
    description: str = ""
    architecture: Architecture
    size: int
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    sharpness: float = 1.0
    weights: str = "float32"
    calibration: str = ""
    parameters: int = 0
    macs: int = 0
    size_multiple: int = 0
    feature_levels: int = 0
    training: tuple[Stage, ...] = ()
    terms: dict[str, str] = {}
    scores: dict[str, dict[str, Estimate]] = {}

    def __post_init__(self) -> None:
        channels = self.architecture.in_channels
        if self.architecture.depth and len(self.mean) == len(self.std) == 3:
            force_setattr(self, "mean", (*self.mean, DEPTH_MEAN))
            force_setattr(self, "std", (*self.std, DEPTH_STD))
        if not len(self.mean) == len(self.std) == channels:
            raise UsageError(f"mean and std need {channels} values each; got {self.mean} and {self.std}.")


class _Version(Struct):
    format: int


def parse_card(metadata: dict[str, str], source: object) -> Card:
    """Return the card in an ONNX file's `metadata`. `source` names the file in errors.

    Raises:
        PopoutError: The card is missing, malformed or of a later format.
    """
    if METADATA_KEY not in metadata:
        raise PopoutError(f"{source} is not a popout model: its metadata has no card.")
    try:
        version = msgspec.json.decode(metadata[METADATA_KEY], type=_Version).format
        if version > CARD_FORMAT_VERSION:
            raise PopoutError(
                f"{source} has model format {version}; this popout reads up to {CARD_FORMAT_VERSION}. Upgrade popout."
            )
        return msgspec.json.decode(metadata[METADATA_KEY], type=Card)
    except msgspec.DecodeError as error:
        raise PopoutError(f"{source} has a damaged card: {error}") from error
