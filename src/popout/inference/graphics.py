"""Correcting a saliency map with the evidence of a flat background color.

A network that sees a few hundred pixels loses thin strokes and small text. On a flat background, a region with a sharp
outline is foreground whatever the network reports. Regions with soft outlines, such as shadows, stay the network's.
"""

import cv2
import numpy as np

from popout.images import resize
from popout.images.resizing import fit_within
from popout.inference.regions import Regions, compute_distance
from popout.rendering.flat_background import compute_contrast
from popout.rendering.morphology import dilate, erode

WORKING_SIDE = 1024
MIN_CONTRAST = 20  # a pixel that differs less from the background may be compression noise
MIN_SHARP_CONTRAST = 44  # an outline is sharp where the contrast reaches this within three pixels
MIN_SHARP_FRACTION, MIN_SHARP_FRACTION_IF_EMPTY = 0.9, 0.5  # of a region's outline; the latter if the map is empty
# The fraction of the background that must be within MAX_TINT of its color: in any image, and in a photograph.
MIN_CLEAN_FRACTIONS = 0.8, 0.98
MIN_PANEL_FRACTION = 0.25  # of the image's area
MAX_FLAT_GRADIENT, MAX_TEXTURED_FRACTION = 4, 0.4  # a graphic's interior is mostly flat
MAX_SHEET_ITEM_FRACTION = 0.04  # of the image's area
MIN_EXTENT = 8  # pixels; an image whose regions are all smaller shows only dust
MIN_RELATIVE_AREA = 0.05  # beside a photographed subject, smaller regions are watermarks or debris
MAX_GLYPH_FRACTION = 0.16  # of the image's longer side; the network cannot resolve the holes of a smaller glyph
MAX_TINT = 6  # a region whose mean contrast is higher is a pale fill, not the background
MAX_OUTLINE_INTENSITY = 90
BLACK = np.zeros(3, np.uint8)


def apply_background_color(rgb: np.ndarray, color: np.ndarray, probabilities: np.ndarray) -> np.ndarray | None:
    """Return a corrected map of an image on a flat background, or None if the color adds no evidence.

    Args:
        rgb: uint8 (H, W, 3).
        color: uint8 (3,), the background's color.
        probabilities: float32 of any size that spans the image.
    """
    size = fit_within((rgb.shape[1], rgb.shape[0]), WORKING_SIDE)
    rgb = resize(rgb, size)
    contrast = compute_contrast(rgb, color)
    is_colored = contrast > MIN_CONTRAST
    background = contrast[~dilate(is_colored, 3)]
    is_flat, is_clean = np.count_nonzero(background <= MAX_TINT) > np.multiply(MIN_CLEAN_FRACTIONS, background.size)
    if not is_flat:
        return None  # a dark or bright scene whose border only looks flat
    regions = Regions.from_mask(is_colored, connectivity=8)
    outline = is_colored & dilate(~is_colored, 1)
    sharp_counts = regions.count_pixels(outline & (dilate(contrast, 3) >= MIN_SHARP_CONTRAST))
    min_fraction = MIN_SHARP_FRACTION if probabilities.max() > 0.5 else MIN_SHARP_FRACTION_IF_EMPTY
    is_sharp = sharp_counts >= min_fraction * np.maximum(regions.count_pixels(outline), 1)
    if not is_sharp.any() or regions.extents[is_sharp].max() < MIN_EXTENT:
        return None

    probabilities = resize(probabilities, size)
    is_salient = probabilities > 0.5
    if has_framed_subject(regions, is_salient & is_colored):
        return None
    is_graphic = is_sharp & find_flat_regions(rgb, is_colored, is_salient, regions)
    is_graphic, is_missed = select_regions(regions, is_salient & is_colored, is_sharp, is_graphic, is_clean)
    if not (is_graphic | is_missed).any():
        return None

    graphics = regions.create_mask(is_graphic)
    foreground = graphics | regions.create_mask(is_missed)
    foreground |= find_filled_holes(rgb, contrast, regions, is_graphic | is_missed, is_salient)
    # The network's map stays valid on photographed regions and on pale surfaces, whose contrast is too low to segment.
    is_photographed = dilate(regions.create_mask(~is_graphic & (regions.extents >= MIN_EXTENT)), 3)
    corrected = probabilities.clip(0, 1)
    if graphics.any():
        is_pale = (cv2.medianBlur(contrast, 5) > MAX_TINT // 2) & ~dilate(graphics, 3)
        corrected *= is_photographed | is_pale | find_nearer_pixels(is_photographed & is_salient, graphics)
    is_edge = foreground & dilate(~foreground, 2)
    corrected[foreground & ~is_edge] = 1
    opacity = contrast[is_edge] / np.maximum(dilate(contrast, 1)[is_edge], 1)
    corrected[is_edge] = np.maximum(corrected[is_edge], opacity)
    return corrected


def find_nearer_pixels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return bool (H, W): where the mask `first` is nearer than the mask `second`."""
    return compute_distance(first) < compute_distance(second) if first.any() else first


def compute_perimeter_fraction(mask: np.ndarray, band: int) -> float:
    """Return the fraction of the array's perimeter that has a set pixel within `band` pixels."""
    sides = mask[:band].any(0), mask[-band:].any(0), mask[:, :band].any(1), mask[:, -band:].any(1)
    return float(np.concatenate(sides).mean())


def has_framed_subject(regions: Regions, is_salient: np.ndarray) -> bool:
    """Return whether the network found a subject inside a large rectangle, such as a photo with a margin or border."""
    box_areas = regions.statistics[:, 2] * regions.statistics[:, 3]
    for index in 1 + np.flatnonzero(box_areas[1:] > MIN_PANEL_FRACTION * is_salient.size):
        left, top, width, height, _ = regions.statistics[index]
        window, band = np.s_[top : top + height, left : left + width], max(2, min(width, height) // 16)
        salient = is_salient[window]
        is_rectangle = compute_perimeter_fraction(regions.labels[window] == index, band) > 0.85
        has_subject = salient[band:-band, band:-band].sum() > 0.005 * salient.size
        if is_rectangle and has_subject and compute_perimeter_fraction(salient, band) < 0.4:
            return True
    return False


def find_flat_regions(rgb: np.ndarray, is_colored: np.ndarray, is_salient: np.ndarray, regions: Regions) -> np.ndarray:
    """Return which regions are strokes, or have flat fills and smooth gradients instead of photographic texture."""
    interior = erode(is_colored, 3)
    gradient = cv2.morphologyEx(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    textured = interior & (gradient > MAX_FLAT_GRADIENT)
    interior_counts, salient_counts = regions.count_pixels(interior), regions.count_pixels(interior & is_salient)
    is_flat = regions.count_pixels(textured) <= MAX_TEXTURED_FRACTION * interior_counts
    is_flat &= regions.count_pixels(textured & is_salient) <= 2 * MAX_TEXTURED_FRACTION * salient_counts
    return is_flat | (interior_counts < 0.3 * regions.areas)


def select_regions(
    regions: Regions, is_salient: np.ndarray, is_sharp: np.ndarray, is_graphic: np.ndarray, is_clean: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return which regions are graphics to keep, and which are photographed objects that the network missed."""
    salient_counts, areas = regions.count_pixels(is_salient), regions.areas
    # In a large photographed region, a part that the network chose is the subject, such as a snail on a flower.
    max_coverage = np.where(areas < MAX_SHEET_ITEM_FRACTION * is_salient.size, 0.5, 0.02)
    is_missed = is_sharp & ~is_graphic & ~regions.touches_border & (salient_counts < max_coverage * areas)
    is_missed &= areas >= 2 * MIN_RELATIVE_AREA * salient_counts[~is_graphic].max()
    photographed_area = salient_counts[~is_graphic].sum()
    if photographed_area > salient_counts[is_graphic].sum():
        is_graphic = is_graphic & ~regions.touches_border
        scenery_area = (areas - salient_counts)[1:][~(is_graphic | is_missed)[1:]].sum()
        is_significant = areas[is_graphic].sum() > max(MIN_RELATIVE_AREA * photographed_area, scenery_area)
        is_graphic, is_missed = is_graphic & is_significant & is_clean, is_missed & is_clean
    return is_graphic, is_missed


def find_filled_holes(
    rgb: np.ndarray, contrast: np.ndarray, regions: Regions, is_selected: np.ndarray, is_salient: np.ndarray
) -> np.ndarray:
    """Return bool (H, W): the background-colored areas inside the selected regions that belong to them."""
    is_colored = regions.labels > 0
    holes = Regions.from_mask(~is_colored, connectivity=4)
    parents = holes.find_enclosing_labels(regions)
    parents[holes.touches_border] = 0
    is_enclosed = is_selected[parents] & (parents > 0)
    if not is_enclosed.any():
        return np.zeros_like(is_colored)

    hole_counts = np.bincount(parents[holes.areas >= 4], minlength=len(is_selected))
    heights = regions.statistics[:, 2:4].min(1)
    letter_counts = np.maximum(1, regions.extents / heights)  # letters that touch form one long region
    is_glyph = (heights < MAX_GLYPH_FRACTION * max(contrast.shape)) & (hole_counts <= 2 * letter_counts)
    interior = ~dilate(is_colored, 3) & ~is_colored
    is_tinted = holes.count_pixels(interior & (contrast > MAX_TINT)) > 0.8 * np.maximum(holes.count_pixels(interior), 8)

    is_dark = compute_contrast(rgb, BLACK) < MAX_OUTLINE_INTENSITY
    fill_areas = regions.count_pixels(~dilate(~is_colored | is_dark, 2))
    stroke_areas = regions.count_pixels(is_colored & ~dilate(erode(is_colored, 7), 8))
    has_outlined_fill = np.minimum(fill_areas, regions.count_pixels(is_dark)) >= 0.05 * regions.areas
    is_line_art = (stroke_areas > 0.9 * regions.areas) & ~has_outlined_fill
    is_covered = holes.count_pixels(is_salient) > 0.5 * holes.areas
    # Line art is filled only as a whole, since the network covers the small loops of any stroke.
    covered_areas, hole_areas = (
        np.bincount(parents, w, len(is_selected)) for w in (holes.areas * is_covered, holes.areas)
    )
    is_solid = (covered_areas > 0.8 * hole_areas) & (hole_areas > 3 * regions.areas)
    is_covered = np.where(is_line_art[parents], is_solid[parents], is_covered)

    is_rectangular = holes.areas > 0.97 * holes.statistics[:, 2] * holes.statistics[:, 3]
    is_covered &= ~(is_rectangular & (holes.areas > regions.areas[parents]))  # the opening of an empty frame

    is_cartoon_fill = find_cartoon_fills(holes, is_colored, is_dark, fill_areas[parents])
    is_highlight = holes.areas < 0.01 * regions.areas[parents] * ~is_line_art[parents]
    is_filled = is_tinted | is_highlight | ((is_covered | is_cartoon_fill) & ~is_glyph[parents])
    is_filled &= is_enclosed
    # A region that lies on a fill, such as an eye in a white face, has no background behind its holes.
    surrounding_holes = regions.find_enclosing_labels(holes)
    return holes.create_mask(is_filled | (is_enclosed & is_filled[surrounding_holes[parents]]))


def find_cartoon_fills(
    holes: Regions, is_colored: np.ndarray, is_dark: np.ndarray, fill_areas: np.ndarray
) -> np.ndarray:
    """Return which holes are outlined parts of a figure. `fill_areas` has the colored area of each hole's figure.

    An outline has the figure on at least one side, so a hole that it separates from the outer background is a fill.
    A gap between an arm and the body has colored fills behind its outline, and is larger than an eye.
    """
    line_width = max(4, max(is_colored.shape) // 64)
    rim = ~is_colored & dilate(is_colored, 1)
    outlined_rim, rim_counts = rim & dilate(is_dark, 2), holes.count_pixels(rim)
    is_near_outside = dilate(holes.create_mask(holes.touches_border), line_width)
    is_outer = holes.count_pixels(outlined_rim & is_near_outside) > 0.2 * rim_counts
    is_outlined = holes.count_pixels(outlined_rim) > 0.8 * rim_counts
    return (is_outer & (holes.areas < 4 * fill_areas)) | (is_outlined & (holes.areas < 0.04 * fill_areas))
