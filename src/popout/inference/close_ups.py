"""Further passes for a subject that the image's border cuts off.

The networks learned from whole objects, so on a close-up they can keep a hat and drop the body below it, or find
nothing. With a margin around it, the subject looks whole. At a smaller input size, its parts look like one object.
"""

import numpy as np

from popout.images import resize
from popout.inference.confidence import compute_certainty
from popout.inference.regions import Regions
from popout.inference.runner import NetworkRunner
from popout.rendering.morphology import dilate, erode

MIN_BORDER_FRACTION = 0.05  # of one side, that the subject must touch
MAX_FIRST_CERTAINTY = 0.5  # a less certain first pass is repeated even if it does not touch the border
MAX_REDUCED_PASS_CERTAINTY = 0.9  # a more certain first pass is not worth opening a session for another input size
MIN_SECOND_CERTAINTY = 0.8
MAX_SECOND_AREA = 0.9  # above this fraction, the network has taken the whole image for an object
PADDING_FRACTION = 0.4
REDUCED_INPUT_SCALE = 0.5
BORDER_WIDTH = 3  # in input pixels: the network ends the subject up to this far before the margin
MIN_PART_FRACTION = 0.1  # of the subject's area, or of the image's if there is no subject


def complete_close_up(runner: NetworkRunner, rgb: np.ndarray, probabilities: np.ndarray) -> np.ndarray | None:
    """Return the square map `probabilities` of uint8 (H, W, 3) `rgb` with its missing cut-off parts, or else None."""
    size, mask, certainty = len(probabilities), probabilities > 0.5, compute_certainty(probabilities)
    border_fraction = max(side.mean() for side in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
    if border_fraction < MIN_BORDER_FRACTION and certainty > MAX_FIRST_CERTAINTY:
        return None
    second_maps = [predict_padded(runner, rgb, size)]
    if mask.any() and certainty < MAX_REDUCED_PASS_CERTAINTY:
        second_maps.append(resize(runner.run([rgb], runner.get_scaled_size(REDUCED_INPUT_SCALE))[0], (size, size)))
    additions = [parts for second in second_maps if (parts := find_missing_parts(mask, second)) is not None]
    return np.max([probabilities, *additions], axis=0) if additions else None


def find_missing_parts(mask: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Return the map `second` where it adds large parts to the first pass's `mask` and 0 elsewhere, or else None."""
    if compute_certainty(second) < MIN_SECOND_CERTAINTY or np.mean(second > 0.5) > MAX_SECOND_AREA:
        return None
    # Only thick parts that join the subject to the border are added, so the first pass keeps its finer edges.
    parts = Regions.from_mask(erode((second > 0.5) & ~mask, 2), connectivity=8)
    is_added = parts.touches_border & (parts.areas > MIN_PART_FRACTION * (np.count_nonzero(mask) or mask.size))
    if mask.any():
        is_added &= parts.count_pixels(dilate(mask, 4)) > 0
    if not is_added[1:].any():
        return None
    added = parts.create_mask(is_added)
    # The first pass was undecided about this subject, so its holes deep inside the second pass's mask are filled too.
    interiors = Regions.from_mask(erode(second > 0.5, len(mask) // 32), connectivity=8)
    interior = interiors.create_mask(interiors.count_pixels(added) > 0)
    return second * (dilate(added, len(mask) // 16) | interior)


def predict_padded(runner: NetworkRunner, rgb: np.ndarray, size: int) -> np.ndarray:
    """Return the (size, size) map of `rgb`, from a pass in which its edge pixels are repeated as a margin."""
    padding = round(size * PADDING_FRACTION / (1 + 2 * PADDING_FRACTION))
    inner = resize(rgb, (size - 2 * padding,) * 2)
    padded = runner.run([np.pad(inner, ((padding, padding), (padding, padding), (0, 0)), "edge")])[0]
    start = padding + BORDER_WIDTH
    extended = np.pad(padded[start:-start, start:-start], BORDER_WIDTH, "edge")
    return resize(np.maximum(padded[padding:-padding, padding:-padding], extended), (size, size))
