"""Attributing the journal entries of popout 0.2, which record an input's name but not which file it was."""

from pathlib import Path

import numpy as np

from popout.batch.identity import compute_fingerprint
from popout.batch.journal import JournalEntry
from popout.batch.options import NETWORK_OPTIONS, STILL_IMAGE_OPTIONS, JobOptions
from popout.images import ImageError, read_image

MAX_PIXEL_ERROR = 6  # covers lossy encoding
MIN_MATCHING_FRACTION = 0.8  # matting changes the colors at the edge


def compute_settings_fingerprint(model_path: Path | None, options: JobOptions) -> str | None:
    """Return the fingerprint that popout 0.2 gave these settings, or None if it did not have them."""
    if options.list_non_defaults((*NETWORK_OPTIONS, *STILL_IMAGE_OPTIONS)) or options.render.margin == 0:
        return None
    render_values = options.render.to_dict() | {"margin": options.render.margin or 0.0}
    values = (*render_values.values(), options.format, options.quality)
    return compute_fingerprint(model_path, options.temporal_smoothing, *values)


def shows_input(output_path: Path, entry: JournalEntry, input_path: Path) -> bool:
    """Return whether the object in an output has the pixels of `input_path`.

    This cannot be shown for a mask, a crop or a video. Such an output is then kept, as if it were another input's.
    """
    if entry.summary.area is None or not input_path.is_file():
        return False
    try:
        output_image, input_image = read_image(output_path), read_image(input_path)
    except ImageError:
        return False
    if output_image.size != input_image.size:
        return False
    if entry.summary.box is None:
        return output_image.alpha is not None and not output_image.alpha.any()  # an empty cut-out holds nothing to lose
    left, top, right, bottom = entry.summary.box
    region = np.s_[top:bottom, left:right]
    is_matching = np.abs(output_image.rgb[region].astype(np.int16) - input_image.rgb[region]).max(2) <= MAX_PIXEL_ERROR
    if output_image.alpha is None:
        object_pixel_count = entry.summary.area * entry.summary.width * entry.summary.height
    else:
        is_opaque = output_image.alpha[region] == 255
        is_matching, object_pixel_count = is_matching & is_opaque, int(np.count_nonzero(is_opaque))
    return bool(np.count_nonzero(is_matching) > MIN_MATCHING_FRACTION * object_pixel_count)
