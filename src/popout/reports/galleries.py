"""Image grids: every method on the same images, and each method's worst cases."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from textwrap import fill

import numpy as np

from popout.datasets import load_mask, load_pair
from popout.images import read_map, resize
from popout.images.mask_labels import binarize_mask
from popout.reports.figures import DPI, PAGE_WIDTH, Figure, RenderedFigure, replace_missing_glyphs, save_figure
from popout.reports.results import ReportData, ReportDataset

IMAGE_COUNT = 6
TILE_GAP, MIN_TILE_SIDE, MAX_TILE_SIDE = 0.03, 0.5, 1.15  # inches
LINE_HEIGHT, CHARACTER_WIDTH = 0.135, 0.062  # inches, for labels
BORDER_GRAY = 150
TRUE_POSITIVE_COLOR, FALSE_POSITIVE_COLOR, FALSE_NEGATIVE_COLOR = (200, 200, 200), (213, 62, 35), (0, 104, 178)
WORST_CASES_LEGEND = (
    "Each method's images with the lowest S-measure. In an error map, gray is a true positive, "
    "blue is a false negative (missed object), and red is a false positive (background predicted as object)."
)


def draw_example_grids(report: ReportData, requested_names: Collection[str]) -> Iterator[RenderedFigure]:
    """Yield one grid per dataset: its images in `requested_names`, or else a sample that runs from easy to hard."""
    for dataset_number, dataset in enumerate(report.datasets, 1):
        results = report.results[dataset.name]
        names, description = [name for name in requested_names if name in dataset.masks], "the requested images"
        if not names:
            quality = np.mean([result.scores.column("s_measure") for result in results.values()], axis=0)
            all_names, count = list(dataset.masks), min(IMAGE_COUNT, len(quality))
            ranks = ((np.arange(count) + 0.5) * len(quality) / count).astype(int)
            names = [all_names[index] for index in np.argsort(-quality, kind="stable")[ranks]]
            description = "images at even quantiles from easy to hard, by the methods' mean S-measure"
        titles = [*_get_reference_titles(dataset), *results]
        width = min(MAX_TILE_SIDE, max(MIN_TILE_SIDE, (PAGE_WIDTH - 2 * LINE_HEIGHT) / len(titles) - TILE_GAP))
        rows, heights = [], []
        for name in names:
            references = _load_references(dataset, name)
            images = [*references, *(read_map(result.map_paths[name]) for result in results.values())]
            heights.append(width / _get_tile_aspect(references[-1]))
            rows.append([_make_tile(image, references[-1], width, heights[-1]) for image in images])
        figure = _draw_grid(rows, [width] * len(titles), heights, titles, names)
        stem = f"grid-{dataset_number}-{_slugify(dataset.name)}"
        yield save_figure(figure, stem, f"{dataset.label}: {description}.", ("pdf", "png"), names)


def draw_worst_cases(report: ReportData) -> Iterator[RenderedFigure]:
    """Yield one grid per dataset and method. It ranks by S-measure, which unlike weighted F handles empty masks."""
    for dataset_number, dataset in enumerate(report.datasets, 1):
        for method_name, result in report.results[dataset.name].items():
            cases = sorted(result.scores.per_image, key=lambda case: case.s_measure)[:IMAGE_COUNT]
            aspects = [_get_tile_aspect(load_mask(dataset.masks[case.name]).values) for case in cases]
            height = min(MAX_TILE_SIDE, (PAGE_WIDTH - 2 * LINE_HEIGHT - TILE_GAP * len(cases)) / sum(aspects))
            widths = [height * aspect for aspect in aspects]
            columns, titles = [], []
            for case, width in zip(cases, widths, strict=True):
                references, saliency_map = _load_references(dataset, case.name), read_map(result.map_paths[case.name])
                images = [*references, saliency_map, create_error_map(saliency_map, references[-1])]
                columns.append([_make_tile(image, references[-1], width, height) for image in images])
                titles.append(f"{_truncate_label(case.name, width)}\nS {case.s_measure:.3f}")
            row_labels = [*_get_reference_titles(dataset), "Map", "Error"]
            figure = _draw_grid(
                list(zip(*columns, strict=True)), widths, [height] * len(row_labels), titles, row_labels
            )
            method_number = report.method_names.index(method_name) + 1
            stem = f"worst-{dataset_number}-{_slugify(dataset.name)}-{method_number}-{_slugify(method_name)}"
            yield save_figure(
                figure, stem, f"{method_name} on {dataset.label}", ("png",), [case.name for case in cases]
            )


def create_error_map(saliency_map: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return a uint8 (H, W, 3) image of the errors in a uint8 map, min-max normalized as it is for scoring.

    `ground_truth` is uint8 (H, W) with values 0 and 255. True negatives are white.
    """
    saliency_map = resize(saliency_map, ground_truth.shape[::-1])
    low, high = int(saliency_map.min()), int(saliency_map.max())
    normalized = (np.arange(256) - low) / (high - low) if high > low else np.arange(256) / 255
    weight = normalized.clip(0, 1)[:, None]
    background_palette = (1 - weight) * 255 + weight * FALSE_POSITIVE_COLOR
    object_palette = (1 - weight) * FALSE_NEGATIVE_COLOR + weight * TRUE_POSITIVE_COLOR
    return np.rint([background_palette, object_palette]).astype(np.uint8)[ground_truth // 255, saliency_map]


def _get_reference_titles(dataset: ReportDataset) -> list[str]:
    return ["Image", "Ground truth"] if dataset.pairs else ["Ground truth"]


def _load_references(dataset: ReportDataset, name: str) -> list[np.ndarray]:
    """Return the RGB image, if the dataset has images, and then the 0/255 ground truth."""
    if dataset.pairs:
        return list(load_pair(dataset.pairs[name]))
    return [binarize_mask(load_mask(dataset.masks[name]).values)]


def _get_tile_aspect(ground_truth: np.ndarray) -> float:
    """Return the image's width over its height, clamped so that no grid cell is extremely narrow."""
    return min(2.0, max(0.65, ground_truth.shape[1] / ground_truth.shape[0]))


def _make_tile(image: np.ndarray, ground_truth: np.ndarray, width: float, height: float) -> np.ndarray:
    """Return `image` as RGB with the aspect ratio of `ground_truth`, scaled to fit `width` x `height` inches."""
    row_count, column_count = ground_truth.shape
    scale = DPI * min(width / column_count, height / row_count)
    tile = resize(image, (max(1, round(column_count * scale)), max(1, round(row_count * scale))))
    return tile if tile.ndim == 3 else np.dstack([tile] * 3)


def _truncate_label(label: str, inches: float) -> str:
    """Keep the end of `label`, which is where the image names of a dataset differ."""
    label, max_length = replace_missing_glyphs(label), max(3, int(inches / CHARACTER_WIDTH))
    return label if len(label) <= max_length else f"…{label[1 - max_length :]}"


def _slugify(name: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", name.lower()))[:40] or "x"


def _draw_grid(
    rows: Sequence[Sequence[np.ndarray]],
    widths: Sequence[float],
    heights: Sequence[float],
    column_titles: Sequence[str],
    row_labels: Sequence[str],
) -> Figure:
    """Center each tile of `rows` in its grid cell. `widths` and `heights` are in inches."""
    column_titles = [
        "\n".join(fill(replace_missing_glyphs(line), int(width / CHARACTER_WIDTH)) for line in title.splitlines())
        for title, width in zip(column_titles, widths, strict=True)
    ]
    title_height = LINE_HEIGHT * max(title.count("\n") + 1 for title in column_titles)
    lefts = np.cumsum([LINE_HEIGHT + 2 * TILE_GAP, *np.add(widths, TILE_GAP)])
    tops = np.cumsum([title_height + 2 * TILE_GAP, *np.add(heights, TILE_GAP)])
    x_centers, y_centers = (lefts[:-1] + lefts[1:] - TILE_GAP) / 2, (tops[:-1] + tops[1:] - TILE_GAP) / 2
    height, width = tops[-1], lefts[-1]
    mosaic = np.full((round(height * DPI), round(width * DPI), 4), 255, np.uint8)  # one image draws faster than many
    for row, y in zip(rows, y_centers, strict=True):
        for tile, x in zip(row, x_centers, strict=True):
            top, left = round(y * DPI - tile.shape[0] / 2), round(x * DPI - tile.shape[1] / 2)
            bottom, right = top + tile.shape[0], left + tile.shape[1]
            mosaic[top - 1 : bottom + 1, left - 1 : right + 1, :3] = BORDER_GRAY
            mosaic[top:bottom, left:right, :3] = tile
    figure = Figure((width, height), dpi=DPI)
    figure.figimage(mosaic, resize=True)
    draw_text = partial(figure.text, transform=figure.dpi_scale_trans, size=8, linespacing=1.1)
    for label, y, row_height in zip(row_labels, y_centers, heights, strict=True):
        text = _truncate_label(label, row_height)
        draw_text(lefts[0] - TILE_GAP, height - y, text, rotation=90, ha="right", va="center")
    for title, x in zip(column_titles, x_centers, strict=True):
        draw_text(x, height - tops[0] + TILE_GAP, title, ha="center", va="bottom")
    return figure
