"""Threshold curves and scores by object size, with one panel per dataset and one line per method."""

import math
from collections.abc import Callable
from textwrap import fill
from typing import Any

import numpy as np

from popout.metrics import Scores
from popout.reports.analysis import SIZE_BINS, estimate_mean, format_size_bin, select_by_size
from popout.reports.figures import PAGE_WIDTH, Figure, RenderedFigure, replace_missing_glyphs, save_figure
from popout.reports.results import ReportData

EXTENSIONS = ("svg", "pdf", "png")
COLORS = ("#d1282f", "#0072b2", "#009e73", "#e69f00", "#7b52ab", "#56b4e9", "#333333", "#cc79a7", "#8c6d31")
DASHES = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1, 1.2)))
MARKERS = "osD^v"
Line = tuple[Scores, dict[str, Any]]
"""A method's scores and the style of its line."""


def plot_precision_recall(report: ReportData) -> RenderedFigure:
    def draw_panel(axes: Any, lines: list[Line]) -> None:
        for scores, style in lines:
            curves = scores.curves
            axes.plot(curves.recall, curves.precision, markevery=[int(curves.f.argmax())], **style)
        # Threshold 0 classifies every pixel as salient, so the limits are fitted to the other thresholds.
        axes.set_xlim(_compute_lower_limit(min(scores.curves.recall[1:].min() for scores, _ in lines)), 1.005)
        axes.set_ylim(_compute_lower_limit(min(scores.curves.precision[8:].min() for scores, _ in lines)), 1.005)

    figure = _draw_panels(report, draw_panel, "Recall", "Precision")
    return save_figure(figure, "precision-recall", "Precision versus recall. The marker is at max F.", EXTENSIONS)


def plot_f_measure(report: ReportData) -> RenderedFigure:
    def draw_panel(axes: Any, lines: list[Line]) -> None:
        for scores, style in lines:
            axes.plot(scores.curves.f, markevery=[int(scores.curves.f.argmax())], **style)
        axes.set(xlim=(-3, 258), xticks=[0, 64, 128, 192, 255])
        upper_limit = min(1.005, max(scores.max_f for scores, _ in lines) + 0.03)
        axes.set_ylim(_compute_lower_limit(min(scores.curves.f[8:-8].min() for scores, _ in lines)), upper_limit)

    figure = _draw_panels(report, draw_panel, "Threshold", "F-measure")
    return save_figure(figure, "f-measure", "The mean F-measure at each threshold. The marker is at max F.", EXTENSIONS)


def plot_object_size(report: ReportData) -> RenderedFigure:
    def draw_panel(axes: Any, lines: list[Line]) -> None:
        for index, (scores, style) in enumerate(lines):
            offset = (index - (len(lines) - 1) / 2) * min(0.12, 0.7 / len(lines))
            for bin_index, size_bin in enumerate(SIZE_BINS):
                if (sample := select_by_size(scores, "weighted_f", size_bin)).size:
                    mean = estimate_mean(sample)
                    axes.plot(bin_index + offset, mean.value, **style)
                    if mean.interval:
                        axes.plot([bin_index + offset] * 2, mean.interval, color=style["color"], linewidth=1)
        axes.set_xticks(
            range(len(SIZE_BINS)),
            [format_size_bin(size_bin).replace(" ", "\n", 1) for size_bin in SIZE_BINS],
            linespacing=1.1,
        )
        axes.set_xlim(-0.5, len(SIZE_BINS) - 0.5)
        axes.grid(False, axis="x")

    figure = _draw_panels(report, draw_panel, "Object size", "Weighted F")
    return save_figure(figure, "object-size", "Weighted F by object size, with 95 % intervals.", EXTENSIONS)


def _compute_lower_limit(value: float) -> float:
    return max(0.0, math.floor((value - 0.02) * 20) / 20)


def _get_line_style(index: int) -> dict[str, Any]:
    """The first method is red and drawn on top. Dashes and markers distinguish the lines in grayscale."""
    return {
        "color": COLORS[index % len(COLORS)],
        "linestyle": DASHES[index % len(DASHES)],
        "marker": MARKERS[index % len(MARKERS)],
        "markersize": 4.5,
        "markeredgecolor": "white",
        "markeredgewidth": 0.5,
        "linewidth": 1.1 if index else 1.5,
        "zorder": 2.5 if index else 3,
    }


def _draw_panels(
    report: ReportData, draw_panel: Callable[[Any, list[Line]], None], x_label: str, y_label: str
) -> Figure:
    panel_count = len(report.datasets)
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    row_count, width = math.ceil(panel_count / column_count), PAGE_WIDTH / 2 if panel_count == 1 else PAGE_WIDTH
    names = [fill(replace_missing_glyphs(method), 44) for method in report.method_names]
    entry_width = 0.6 + 0.065 * min(44, max(map(len, names)))
    legend_rows = math.ceil(len(names) / max(1, int(width / entry_width)))
    legend_height = 0.1 + 0.19 * (legend_rows + sum(name.count("\n") for name in names))
    figure = Figure((width, row_count * min(2.9, width / column_count) + legend_height), layout="constrained")
    styles = {method: _get_line_style(index) for index, method in enumerate(report.method_names)}
    for index, dataset in enumerate(report.datasets):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        draw_panel(axes, [(result.scores, styles[method]) for method, result in report.results[dataset.name].items()])
        title = fill(replace_missing_glyphs(dataset.label), int(13 * width / column_count))
        axes.set(title=title, xlabel=x_label, ylabel="" if index % column_count else y_label)
    handles = [axes.plot(np.nan, np.nan, **style)[0] for style in styles.values()]
    legend_columns = math.ceil(len(names) / legend_rows)
    legend = figure.legend(
        handles,
        ["?"] * len(names),
        loc="outside lower center",
        ncols=legend_columns,
        handlelength=2.8,
        columnspacing=1.2,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # `legend` would drop a label that begins with "_"
    return figure
