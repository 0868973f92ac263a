"""The one rule for a mask, a prediction or a depth map whose size differs from its counterpart's."""

from popout.images.errors import ImageError

ASPECT_RATIO_TOLERANCE = 0.05


def require_matching_shape(
    shape: tuple[int, ...],
    reference_shape: tuple[int, ...],
    name: object,
    reference_name: object,
    *,
    stretch: bool = False,
) -> None:
    """Raise an `ImageError` unless an array of `shape` can be resized to `reference_shape`. Both are (H, W, ...).

    The aspect ratios must agree. `stretch` accepts another one, as in a network's fixed-size output, but never a
    transposed one. The error message uses `name` and `reference_name`.
    """
    (height, width), (reference_height, reference_width) = shape[:2], reference_shape[:2]
    if (height, width) == (reference_height, reference_width):
        return
    is_proportional = abs(width * reference_height / (height * reference_width) - 1) <= ASPECT_RATIO_TOLERANCE
    is_inverse = abs(width * reference_width / (height * reference_height) - 1) <= ASPECT_RATIO_TOLERANCE
    sizes = f"{name} is {width} x {height}, but {reference_name} is {reference_width} x {reference_height}"
    if (width, height) == (reference_height, reference_width) or (is_inverse and not is_proportional):
        raise ImageError(
            f"{sizes}: one is rotated by 90 degrees. Images are read upright, by their EXIF orientation; "
            "rotate the other file to match."
        )
    if not is_proportional and not stretch:
        raise ImageError(f"{sizes}: their aspect ratios differ.")
