"""Drawing recorded activations, at the width of a two-column page."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from popout.images import resize
from popout.images.resizing import fit_within
from popout.networks.contexts.mscam import DILATIONS
from popout.networks.inspection.activations import Activations

FIGURE_WIDTH_INCHES = 7.0
DPI = 300
MAX_IMAGE_SIDE = 600
MAX_PANEL_ASPECT_RATIO = 2.0
COLOR_PERCENTILES = (1, 99)
STYLE: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.linewidth": 0.4,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}
ACRONYMS = {"mscam", "rcie", "aspp", "rfb"}


def draw_figures(activations: Activations, rgb: np.ndarray, context_name: str) -> dict[str, Figure]:
    """Return the figures by name, for the activations of the uint8 (H, W, 3) image `rgb`."""
    rgb = resize(rgb, fit_within((rgb.shape[1], rgb.shape[0]), MAX_IMAGE_SIDE))
    context_label = context_name.upper() if context_name in ACRONYMS else "context"
    levels = {f"Before {context_label}": activations.backbone, f"After {context_label}": activations.context}
    with rc_context(STYLE):
        figures = {"levels": _draw_feature_maps(levels, rgb, activations.probabilities)}
        if activations.gates:
            figures["gates"] = _draw_gates(activations.gates)
        if activations.streams:
            streams = {f"{name.capitalize()} stream": maps for name, maps in activations.streams.items()}
            figures["streams"] = _draw_feature_maps(streams, rgb, activations.probabilities)
    return figures


def save_figure(figure: Figure, path: Path, file_format: str) -> None:
    """Write `figure` with embedded TrueType fonts, as publishers require."""
    with rc_context(STYLE):
        figure.savefig(path, format=file_format, dpi=DPI, bbox_inches="tight", pad_inches=0.02)


def _draw_feature_maps(rows: dict[str, dict[int, np.ndarray]], rgb: np.ndarray, probabilities: np.ndarray) -> Figure:
    """Draw one row of levels for each entry of `rows`, to the right of the image and its saliency map."""
    column_count = 1 + max(map(len, rows.values()))
    aspect_ratio = float(np.clip(rgb.shape[0] / rgb.shape[1], 1 / MAX_PANEL_ASPECT_RATIO, MAX_PANEL_ASPECT_RATIO))
    panel_width = FIGURE_WIDTH_INCHES / max(column_count, 5)
    figure = Figure((panel_width * column_count, 1.85 * panel_width * aspect_ratio + 0.25), layout="compressed")
    grid = figure.subplots(2, column_count, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    _draw_panel(grid[0, 0], rgb, aspect_ratio).set_ylabel("Image")
    _draw_panel(grid[1, 0], probabilities, aspect_ratio, "gray", (0, 1)).set_ylabel("Saliency map")
    for row, (label, maps) in enumerate(rows.items()):
        for column, (level, values) in enumerate(maps.items(), 1):
            low, high = np.percentile(values, COLOR_PERCENTILES)
            axes = _draw_panel(grid[row, column], values, aspect_ratio, "viridis", (low, high))
            if row == 0:
                axes.set_title(f"Level {level}, {values.shape[1]}\N{MULTIPLICATION SIGN}{values.shape[0]}", pad=3)
        grid[row, -1].yaxis.set_label_position("right")
        grid[row, -1].set_ylabel(label)
    return figure


def _draw_panel(
    axes: Axes,
    values: np.ndarray,
    aspect_ratio: float,
    colormap: str | None = None,
    limits: tuple[float, float] | None = None,
) -> Axes:
    axes.set_axis_on()
    interpolation = "nearest" if colormap == "viridis" else "antialiased"
    axes.imshow(values, colormap, clim=limits, extent=(0, 1, 0, aspect_ratio), interpolation=interpolation)
    axes.set(xticks=[], yticks=[])
    return axes


def _draw_gates(gates: dict[int, np.ndarray]) -> Figure:
    figure = Figure((FIGURE_WIDTH_INCHES, 0.5 * len(gates) + 0.4), layout="constrained")
    grid = figure.subplots(len(gates), sharex=True, squeeze=False)[:, 0]
    for axes, (level, weights) in zip(grid, gates.items(), strict=True):
        heatmap = axes.imshow(weights, "RdBu_r", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        axes.set_yticks(range(len(DILATIONS)), [f"d = {dilation}" for dilation in DILATIONS], fontsize=5)
        axes.set_ylabel(f"Level {level}")
        axes.tick_params(length=1.5, width=0.4)
    grid[-1].set_xlabel("Channel")
    figure.colorbar(heatmap, ax=list(grid), label="MSCAM gate at dilation d", pad=0.01, aspect=25)
    return figure
