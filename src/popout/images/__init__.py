"""The image decoder, resizer and encoder that prediction, training, evaluation and the server share."""

from popout.images.conversion import convert_to_array, convert_to_uint8
from popout.images.decoding import MAX_PIXELS, ImageSource, open_image, raise_pillow_pixel_limit, read_image_size
from popout.images.depth import read_depth
from popout.images.encoding import EncodeOptions, RenderedImage, encode_image, get_image_format
from popout.images.errors import AnimationError, ImageError, TooLargeError
from popout.images.image import DecodedImage, read_image
from popout.images.listing import list_images
from popout.images.masks import read_map, read_mask
from popout.images.resizing import preprocess_batch, resize

__all__ = [
    "MAX_PIXELS",
    "AnimationError",
    "DecodedImage",
    "EncodeOptions",
    "ImageError",
    "ImageSource",
    "RenderedImage",
    "TooLargeError",
    "convert_to_array",
    "convert_to_uint8",
    "encode_image",
    "get_image_format",
    "list_images",
    "open_image",
    "preprocess_batch",
    "raise_pillow_pixel_limit",
    "read_depth",
    "read_image",
    "read_image_size",
    "read_map",
    "read_mask",
    "resize",
]
