"""Adding a depth map to a network's input."""

import numpy as np

from popout.errors import UsageError
from popout.images import ImageSource, read_depth, resize
from popout.images.shapes import require_matching_shape
from popout.model_card import Card


def attach_depth(card: Card, rgb: np.ndarray, depth: ImageSource | None) -> np.ndarray:
    """Return the network's input pixels: uint8 (H, W, 3) `rgb`, with `depth` as a fourth channel if `card` takes one.

    Raises:
        UsageError: `depth` is missing for a depth model, or is given for another model.
        ImageError: `depth` does not have the aspect ratio of `rgb`.
    """
    if depth is None:
        if card.architecture.depth:
            raise UsageError(f"The model {card.name!r} was trained on RGB-D images, so it needs a depth map.")
        return rgb
    if not card.architecture.depth:
        raise UsageError(f"The model {card.name!r} takes no depth map. Only a model trained with depth does.")
    values = read_depth(depth)
    require_matching_shape(values.shape, rgb.shape, "The depth map", "the image")
    return np.dstack([rgb, resize(values, (rgb.shape[1], rgb.shape[0]))])
