"""The trained head that selects objects from points and a box."""

import math
from pathlib import Path

import cv2
import numpy as np

from popout.images import resize
from popout.inference.prompts import Prompts, find_clicked_regions
from popout.inference.regions import Regions
from popout.runtime.session import open_session

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")  # written by `python -m popout.training.prompts`
BOX_MARGIN = 0.05  # of the box's size: an object may extend this far outside a hand-drawn box
CLICK_SIGMA_FRACTION = 0.02  # of the map's side
MIN_CLICK_LOGIT, MAX_LOGIT = 2.0, 16.0
LOGIT_SCALE = 2.5  # as in the built-in models, so that a rejected object leaves no translucent trace
MIN_PROBABILITY = 1e-3  # limits the logits of the map without prompts
OUTPUT_SCALE = 4  # the selection's side, relative to the decoder's

Embedding = dict[str, np.ndarray]


class PromptHead:
    """The head's encoder, which runs once for an image, and its decoder, which runs for each set of prompts."""

    def __init__(self, threads: int | None) -> None:
        # Both graphs are too small to gain from an accelerator.
        self._encoder = open_session(WEIGHTS_DIRECTORY / "prompt_encoder.onnx", "cpu", threads)
        self._decoder = open_session(WEIGHTS_DIRECTORY / "prompt_decoder.onnx", "cpu", threads)
        self._side = next(item.shape[-1] for item in self._decoder.get_inputs() if item.name == "maps")

    def encode(self, levels: list[np.ndarray]) -> Embedding:
        """Return the decoder's image inputs from the backbone's five (1, C, H, W) feature levels."""
        outputs = self._encoder.run(None, {f"level{index}": level for index, level in enumerate(levels)})
        return {item.name: value for item, value in zip(self._encoder.get_outputs(), outputs, strict=True)}

    def decode(self, embedding: Embedding, probabilities: np.ndarray, prompts: Prompts) -> np.ndarray:
        """Return the square float32 map of what `prompts` select, given the map without prompts."""
        saliency = resize(probabilities, (OUTPUT_SCALE * self._side,) * 2)
        inputs = {
            "maps": build_prompt_maps(resize(saliency, (self._side, self._side)), prompts)[None],
            "points": np.pad(prompts.points, ((0, 1), (0, 0)))[None],  # the graph needs at least one row
            "labels": np.pad(prompts.labels, (0, 1))[None],
            "box": np.zeros((1, 4), np.float32) if prompts.box is None else prompts.box[None],
        }
        bias, gate = (resize(item, saliency.shape) for item in self._decoder.run(None, embedding | inputs)[0][0])
        saliency = saliency.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        logits = (LOGIT_SCALE * (bias + gate * np.log(saliency / (1 - saliency)))).clip(-MAX_LOGIT, MAX_LOGIT)
        if prompts.box is not None:
            is_inside = prompts.create_box_mask(logits.shape, BOX_MARGIN)
            if all(is_inside[y, x] for x, y in prompts.get_pixels(1, logits.shape)):  # else a point extends the box
                logits[~is_inside] = -MAX_LOGIT
        return 1 / (1 + np.exp(-enforce_clicks(logits, prompts).clip(-MAX_LOGIT, MAX_LOGIT)))


def build_prompt_maps(saliency: np.ndarray, prompts: Prompts) -> np.ndarray:
    """Return float32 (3, S, S): the saliency, its regions that have a keep point, and those with a remove point."""
    regions = Regions.from_mask(saliency > 0.5, connectivity=8)
    clicked = (find_clicked_regions(regions, prompts.get_pixels(label, saliency.shape)) for label in (1, -1))
    return np.stack([saliency, *map(regions.create_mask, clicked)])


def find_least_similar_point(embedding: Embedding, mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the float32 (x, y) inside the bool `mask` whose instance key is least like those at (P, 2) `points`."""
    keys = embedding["keys"][0, -1]
    side = math.isqrt(len(keys))
    columns, rows = np.minimum(points * side, side - 1).astype(int).T
    similarity = (keys @ keys[rows * side + columns].T).max(1).reshape(side, side)
    coverage = resize(mask.astype(np.float32), (side, side))
    position = cv2.minMaxLoc(coverage**2 * (1 - similarity))[3]
    return (np.add(position, 0.5) / side).astype(np.float32)


def enforce_clicks(logits: np.ndarray, prompts: Prompts) -> np.ndarray:
    """Add a Gaussian to the square `logits` at each point whose label they contradict."""
    coordinates = np.arange(len(logits), dtype=np.float32)
    for label in (1, -1):
        for x, y in prompts.get_pixels(label, logits.shape):
            if (deficit := MIN_CLICK_LOGIT - label * logits[y, x]) > 0:
                distances = (coordinates - np.array([[y], [x]], np.float32)) / (CLICK_SIGMA_FRACTION * len(logits))
                logits += label * deficit * np.outer(*np.exp(-0.5 * distances**2))
    return logits
