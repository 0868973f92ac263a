"""Reading a user's mask, and writing a corrected result as a training pair."""

from hashlib import blake2s
from pathlib import Path

import numpy as np

from popout.errors import UsageError
from popout.filesystem import write_atomically
from popout.images import (
    DecodedImage,
    ImageError,
    ImageSource,
    RenderedImage,
    encode_image,
    list_images,
    read_image,
    read_map,
    resize,
)


def read_alpha(mask: ImageSource, image_size: tuple[int, int]) -> np.ndarray:
    """Return a mask or a cut-out's alpha as a new uint8 (H, W) array of `image_size`, (width, height)."""
    alpha = read_map(mask)
    (height, width), (image_width, image_height) = alpha.shape, image_size
    # A scaled copy's aspect ratio differs only by the rounding of its sides.
    if abs(width * image_height - height * image_width) > max(width, height, image_width, image_height):
        raise ImageError(
            f"The mask is {width} x {height} pixels, but the image is {image_width} x {image_height}. "
            "A mask must cover the whole upright image, without a crop or a canvas."
        )
    return resize(alpha * np.uint8(255 if alpha.max() == 1 else 1), image_size)


def write_pair(dataset_directory: Path, name: str | None, image: DecodedImage, alpha: np.ndarray) -> tuple[Path, Path]:
    """Write `images/NAME.png`, unless the dataset has that image, and `masks/NAME.png`. Return both paths."""
    if name is None:
        name = blake2s(np.ascontiguousarray(image.rgb).data, digest_size=8).hexdigest()
    if not isinstance(name, str) or not name or name.startswith(".") or any(character in name for character in "/\\\0"):
        raise UsageError(f"The name of a pair must be a plain file name without an extension, not {name!r}.")
    image_directory, mask_path = dataset_directory / "images", dataset_directory / "masks" / f"{name}.png"
    existing_paths = list_images(image_directory) if image_directory.is_dir() else []
    image_path = next((path for path in existing_paths if path.with_suffix("") == image_directory / name), None)
    if image_path and not np.array_equal(read_image(image_path).rgb, image.rgb):
        raise UsageError(f"{image_path} is a different image. Choose another name for this pair.")
    if image_path is None:
        image_path = image_directory / f"{name}.png"
        write_atomically(image_path, encode_image(RenderedImage(image.rgb, image.profile, image.dpi)))
    write_atomically(mask_path, encode_image(RenderedImage(alpha)))
    return image_path, mask_path
