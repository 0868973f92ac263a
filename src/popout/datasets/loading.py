"""Decoding of pairs."""

import numpy as np

from popout.datasets.annotations import Annotation
from popout.datasets.pairs import Pair
from popout.images import ImageError, read_depth, read_image, resize
from popout.images.mask_labels import Mask, binarize_mask
from popout.images.masks import MapSource, decode_mask
from popout.images.shapes import require_matching_shape


def load_pair(pair: Pair, *, soft: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Decode the image and the mask of `pair`.

    Args:
        pair: One of `find_pairs`.
        soft: Keep the mask's gray values instead of thresholding them.

    Returns:
        The upright RGB image, uint8 (H, W, 3), and its mask, uint8 (H, W): 255 on the object and 0 elsewhere, void
        pixels included. A mask of another size is resized to the image.

    Raises:
        ImageError: A file cannot be decoded, or the mask has another aspect ratio than the image.
    """
    image, mask = read_image(pair.image).rgb, load_mask(pair.ground_truth).values
    require_matching_shape(mask.shape, image.shape, pair.ground_truth, pair.image)
    mask = resize(mask, (image.shape[1], image.shape[0]))
    return image, mask if soft else binarize_mask(mask)


def load_mask(source: MapSource | Annotation | Mask) -> Mask:
    """Decode ground truth at its own size: `Pair.ground_truth`, a mask file, a PIL image, an array or a tensor."""
    if isinstance(source, Mask):
        return source
    return source.rasterize() if isinstance(source, Annotation) else decode_mask(source)


def load_depth(pair: Pair, shape: tuple[int, ...]) -> np.ndarray:
    """Return the depth map of `pair` as uint8 (H, W), resized to `shape`, the (H, W, ...) of its upright image.

    Raises:
        ImageError: `pair` has no depth map, or it cannot be decoded or has another aspect ratio than the image.
    """
    if pair.depth is None:
        raise ImageError(f"{pair.image} has no depth map. The model needs a depth/ directory beside images/.")
    depth = read_depth(pair.depth)
    require_matching_shape(depth.shape, shape, pair.depth, pair.image)
    return resize(depth, (shape[1], shape[0]))
