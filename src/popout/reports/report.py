"""Assembles a report's tables and figures into sections, and writes them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from popout.reports import analysis, galleries, plots
from popout.reports.figures import apply_paper_style
from popout.reports.generated_files import PreservedFile
from popout.reports.html import ReportSection, render_page
from popout.reports.latex import build_latex_document
from popout.reports.output_directory import PAGE_NAME, write_report_files
from popout.reports.published import build_published_tables
from popout.reports.results import ReportData


def write_report(
    report: ReportData,
    output_directory: Path,
    metrics: Sequence[str],
    *,
    include_published: bool = False,
    grid_images: Collection[str] = (),
) -> list[PreservedFile]:
    """Write the page, the tables, the figures and `report.json`.

    Args:
        report: The scores to render.
        output_directory: Where to write. The unmodified files of a previous report there are replaced.
        metrics: The tables' columns, as keys of `popout.metrics.ALL_LABELS`.
        include_published: Whether to add the tables quoted from the GSCINet and MFDANet papers.
        grid_images: The names of the images for the example grids. By default they are sampled by difficulty.

    Returns:
        The edited files that were kept, each with the path of its new version.

    Raises:
        UsageError: If `output_directory` holds a report's file names but no readable `report.json`.
    """
    sections = _build_sections(report, metrics, include_published, grid_images)
    tables = {stem: table for section in sections for stem, table in section.tables.items()}
    texts = {
        f"tables/{stem}.{extension}": text
        for stem, table in tables.items()
        for extension, text in table.to_files().items()
    }
    texts["tables/all.tex"] = build_latex_document(texts[f"tables/{stem}.tex"] for stem in tables)
    texts[PAGE_NAME] = render_page(report, sections)
    files = {
        f"figures/{figure.stem}.{extension}": content
        for section in sections
        for figure in section.figures
        for extension, content in figure.files.items()
    }
    files |= {name: text.encode() for name, text in texts.items()}
    return write_report_files(output_directory, files, _serialize_results(report))


def _build_sections(
    report: ReportData, metrics: Sequence[str], include_published: bool, grid_images: Collection[str]
) -> list[ReportSection]:
    averaged_metrics = analysis.select_averaged_metrics(metrics)
    significance_tables = {"intervals": analysis.build_interval_table(report, averaged_metrics)}
    if paired_test_table := analysis.build_paired_test_table(report, averaged_metrics):
        significance_tables["paired-tests"] = paired_test_table
    size_table = analysis.build_size_table(report, averaged_metrics)
    efficiency_table = analysis.build_efficiency_table(report)
    labels = [*report.method_names, *(name for dataset in report.datasets for name in (dataset.name, *dataset.masks))]
    with apply_paper_style(labels):
        sections = [
            ReportSection("Comparison", {"comparison": analysis.build_comparison_table(report, metrics)}),
            ReportSection("Curves", figures=[plots.plot_precision_recall(report), plots.plot_f_measure(report)]),
            ReportSection("Significance", significance_tables),
            ReportSection("Object size", {"object-size": size_table}, [plots.plot_object_size(report)]),
            ReportSection("Efficiency", {"efficiency": efficiency_table} if efficiency_table else {}),
            ReportSection("Examples", figures=list(galleries.draw_example_grids(report, grid_images))),
            ReportSection(
                "Worst cases",
                figures=list(galleries.draw_worst_cases(report)),
                introduction=galleries.WORST_CASES_LEGEND,
                pixels_per_inch=88,
            ),
            ReportSection("Published results", build_published_tables(report) if include_published else {}),
        ]
    return [section for section in sections if section.tables or section.figures]


def _serialize_results(report: ReportData) -> list[dict[str, Any]]:
    return [
        {
            "method": method_name,
            "dataset": dataset.name,
            **result.scores.as_dict(curves=True),
            "subset": dataset.excluded_count > 0,
        }
        for dataset in report.datasets
        for method_name, result in report.results[dataset.name].items()
    ]
