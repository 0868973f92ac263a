"""Errors of image decoding and encoding."""

import struct

from popout.errors import PopoutError

# What the codec libraries raise for a damaged file.
DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, struct.error)


class ImageError(PopoutError):
    """An image could not be read or written."""


class TooLargeError(ImageError):
    """An image has more pixels than the limit."""


class AnimationError(ImageError):
    """The file holds an animation, where a still image was expected."""
