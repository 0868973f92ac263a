"""From the network's first pass to the final saliency map of an image."""

from dataclasses import dataclass

import numpy as np

from popout.inference.close_ups import complete_close_up
from popout.inference.graphics import apply_background_color
from popout.inference.high_detail import refine_detail
from popout.inference.runner import NetworkRunner
from popout.inference.small_subjects import refine_small_subjects
from popout.inference.undecided_regions import fill_undecided_holes, remove_distractors
from popout.rendering.flat_background import find_border_color

# Other models learned their own notion of a subject, or exist for research, so their maps are not corrected.
GENERAL_PURPOSE_MODELS = ("accurate", "fast")
MIN_SIZE_RATIO = 2  # of the image's longer side to the input size; on a smaller image another pass doubles the time


@dataclass(frozen=True, eq=False)
class Saliency:
    """A saliency map without prompts.

    Attributes:
        probabilities: float32 in [0, 1], of any size, spanning the image.
        network_map: The network's own output, from which confidence is estimated, or None if a flat background
            color determined `probabilities`.
    """

    probabilities: np.ndarray
    network_map: np.ndarray | None


def complete_saliency(runner: NetworkRunner, pixels: np.ndarray, first_map: np.ndarray, detail: str) -> Saliency:
    """Return the final map of uint8 (H, W, C) `pixels`. An ordinary photo needs no further pass at standard detail."""
    probabilities = first_map
    if runner.card.name in GENERAL_PURPOSE_MODELS and pixels.shape[2] == 3:
        color = find_border_color(pixels)
        if color is not None and (corrected := apply_background_color(pixels, color, first_map)) is not None:
            return Saliency(corrected, None)
        refined = refine_small_subjects(pixels, first_map, runner.bind_image(pixels), runner.card.size)
        if refined:
            return Saliency(*refined)
        if max(pixels.shape) >= MIN_SIZE_RATIO * runner.card.size:
            if (completed := complete_close_up(runner, pixels, first_map)) is not None:
                return Saliency(completed, completed)  # a pass at high detail would lose the added parts again
            probabilities = fill_undecided_holes(pixels, remove_distractors(first_map))
    return Saliency(refine_detail(runner, pixels, probabilities) if detail == "high" else probabilities, first_map)
