"""Option values as people write them, on a command line, in a form or in Python.

Each parser takes text or the matching Python value, and raises a `UsageError` that shows a valid example.
"""

import math
import re
from collections.abc import Iterable
from numbers import Real
from typing import Any

from popout.errors import UsageError

BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _split_numbers(value: Any, separators: str = ",") -> list[float]:
    """Return the finite numbers in a number, a sequence or a separated text, or [] if it holds anything else."""
    if isinstance(value, str):
        items = re.split(f"[{separators}]", value.strip().lower())
    elif isinstance(value, Real) or getattr(value, "ndim", None) == 0:
        items = [value]
    elif isinstance(value, Iterable) and not isinstance(value, bytes | set | dict):
        items = list(value)
    else:
        return []
    try:
        numbers = [math.nan if isinstance(item, bool) else float(item) for item in items]
    except (TypeError, ValueError, OverflowError):
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def parse_number(value: Any) -> float:
    """Parse a finite number."""
    match _split_numbers(value):
        case [number]:
            return number
    raise UsageError(f"{value!r} is not a number.")


def parse_integer(value: Any) -> int:
    """Parse a whole number."""
    match _split_numbers(value):
        case [number] if number.is_integer():
            return int(number)
    raise UsageError(f"{value!r} is not an integer.")


def parse_boolean(value: Any) -> bool:
    """Parse a bool, or true, false, yes, no, on, off, 1 or 0."""
    if (text := str(value).strip().lower()) not in BOOLEANS:
        raise UsageError(f"{value!r} is not true or false.")
    return BOOLEANS[text]


def parse_fraction(value: Any) -> float:
    """Parse 0.1 or "10%"."""
    is_percentage = isinstance(value, str) and value.rstrip().endswith("%")
    match _split_numbers(value.rstrip()[:-1] if is_percentage else value):
        case [number]:
            return number / 100 if is_percentage else number
    raise UsageError(f"{value!r} is not a fraction, such as 0.1 or 10%.")


def parse_aspect_ratio(value: Any) -> float:
    """Parse "16:9", "16x9", "16/9", (16, 9) or 1.78 as width / height."""
    match _split_numbers(value, ":x/"):
        case [ratio]:
            return ratio
        case [width, height] if height > 0:
            return width / height
    raise UsageError(f"{value!r} is not an aspect ratio, such as 16:9 or 1.5.")


def parse_size(value: Any) -> tuple[int, int]:
    """Parse "2000x1500", (2000, 1500), or 2000 for a square, as (width, height)."""
    numbers = _split_numbers(value, "x\N{MULTIPLICATION SIGN}")
    if len(numbers) not in (1, 2) or not all(number.is_integer() for number in numbers):
        raise UsageError(f"{value!r} is not a size in pixels, such as 2000x2000.")
    return int(numbers[0]), int(numbers[-1])


def parse_point(value: Any) -> tuple[int, int]:
    """Parse "120,80" or (120, 80) as (x, y). A fractional coordinate gives the pixel that contains it."""
    match _split_numbers(value):
        case [x, y]:
            return math.floor(x), math.floor(y)
    raise UsageError(f"{value!r} is not a point. Write it as X,Y in pixels, such as 120,80.")


def parse_box(value: Any) -> tuple[int, int, int, int]:
    """Parse "10,20,300,400" or a sequence as (left, top, right, bottom). Fractional bounds are rounded outward."""
    match _split_numbers(value):
        case [left, top, right, bottom] if left < right and top < bottom:
            return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)
    raise UsageError(
        f"{value!r} is not a box. Write it as LEFT,TOP,RIGHT,BOTTOM in pixels, such as 10,20,300,400, "
        "with LEFT < RIGHT and TOP < BOTTOM."
    )


def parse_color(value: Any) -> tuple[int, int, int, int]:
    """Parse a CSS color, "transparent", "R,G,B[,A]" or a sequence of 3 or 4 integers as (R, G, B, A), each 0 to 255."""
    from PIL import ImageColor  # not at module level, which the command line imports at start-up

    channels = _split_numbers(value)
    if isinstance(value, str) and not channels:
        name = value.strip().lower()
        try:
            channels = [0, 0, 0, 0] if name == "transparent" else list(ImageColor.getrgb(name))
        except ValueError:
            channels = []
    if len(channels) not in (3, 4) or not all(0 <= channel <= 255 and channel % 1 == 0 for channel in channels):
        raise UsageError(f"{value!r} is not a color, such as white, '#ff8800' or 255,136,0 (integers from 0 to 255).")
    red, green, blue, alpha = (*map(int, channels), 255)[:4]
    return red, green, blue, alpha
