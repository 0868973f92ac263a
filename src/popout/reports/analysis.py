"""The tables of a report: scores, confidence intervals, paired tests, scores by object size, and efficiency."""

from collections.abc import Sequence

import numpy as np

from popout.metrics import ALL_LABELS, Difference, Scores, interval, paired_test
from popout.metrics.scores import CURVE_METRICS
from popout.reports.cells import Cell, Column, NumericCell, make_metric_column
from popout.reports.results import ReportData, ReportDataset
from popout.reports.tables import Section, Table

SIGNIFICANCE_LEVEL = 0.05
SIZE_BINS = {"small": (0.0, 0.1), "medium": (0.1, 0.3), "large": (0.3, 1.0)}
"""Ranges (low, high] of the fraction of the image that the object covers."""


def build_comparison_table(report: ReportData, metrics: Sequence[str]) -> Table:
    keys = [(dataset, metric) for dataset in report.datasets for metric in metrics]
    columns = [Column("Method"), *(make_metric_column(metric, dataset.label) for dataset, metric in keys)]
    rows: list[list[Cell]] = [[name, *(report.get_score(name, *key) for key in keys)] for name in report.method_names]
    return Table("Comparison", columns, rows)


def build_summary_table(report: ReportData, metrics: Sequence[str]) -> Table:
    """Return the comparison with one section per dataset, which is narrow enough for a terminal."""
    sections = [
        Section(
            dataset.heading,
            [[name, *(report.get_score(name, dataset, metric) for metric in metrics)] for name in report.method_names],
        )
        for dataset in report.datasets
    ]
    return Table("Comparison", [Column("Method"), *map(make_metric_column, metrics)], sections)


def build_interval_table(report: ReportData, metrics: Sequence[str]) -> Table:
    """`metrics` must be means over images, here and in the paired-test and size tables."""
    sections = []
    for dataset in report.datasets:
        rows: list[list[Cell]] = [
            [name, *(estimate_mean(result.scores.column(metric)) for metric in metrics)]
            for name, result in report.results[dataset.name].items()
        ]
        sections.append(Section(dataset.heading, rows))
    caption = "Each score with its 95 % bootstrap confidence interval over the images."
    return Table("Confidence intervals", [Column("Method"), *map(make_metric_column, metrics)], sections, caption)


def build_paired_test_table(report: ReportData, metrics: Sequence[str]) -> Table | None:
    """Test the first method against each other method. Return None if they have no dataset in common."""
    sections = [
        Section(dataset.heading, rows)
        for dataset in report.datasets
        if (rows := compute_paired_tests(report, dataset, metrics))
    ]
    columns = [
        Column("Against"),
        Column("Measure"),
        Column("Difference", "+.4f"),
        Column("p", ".4f"),
        Column("Verdict"),
    ]
    caption = (
        f"{report.method_names[0]} minus the other method, per image, with the 95 % bootstrap interval. p is from a "
        "two-sided permutation test, Holm-adjusted for the number of baselines on that dataset and metric. "
        f"A verdict requires p < {SIGNIFICANCE_LEVEL}."
    )
    return Table("Paired tests", columns, sections, caption) if sections else None


def build_size_table(report: ReportData, metrics: Sequence[str]) -> Table:
    keys = [(metric, size_bin) for size_bin in SIZE_BINS for metric in metrics]
    columns = [Column("Method"), *(make_metric_column(metric, format_size_bin(size_bin)) for metric, size_bin in keys)]
    sections = []
    for dataset in report.datasets:
        results = report.results[dataset.name]
        rows: list[list[Cell]] = []
        for name, result in results.items():
            samples = (select_by_size(result.scores, *key) for key in keys)
            rows.append([name, *(float(sample.mean()) if sample.size else "no images" for sample in samples)])
        scores = next(iter(results.values())).scores
        counts = [f"{len(select_by_size(scores, 'area', size_bin))} {size_bin}" for size_bin in SIZE_BINS]
        if empty_count := np.count_nonzero(scores.column("area") == 0):
            counts.append(f"{empty_count} with no object, excluded")
        sections.append(Section(f"{dataset.label}: {', '.join(counts)}", rows))
    return Table("Object size", columns, sections, "Size is the fraction of the image that the ground truth covers.")


def build_efficiency_table(report: ReportData) -> Table | None:
    """Return None if no method is a model."""
    if not report.profiles:
        return None
    columns = [
        Column("Model"),
        Column("Input (px)", ".0f"),
        Column("Parameters (M)", ".2f", "lower"),
        Column("MACs (G)", ".2f", "lower"),
        Column("File size (MB)", ".1f", "lower"),
        Column("Latency (ms)", ".1f", "lower"),
    ]
    rows: list[list[Cell]] = [
        [
            name,
            profile.card.size,
            profile.card.parameters / 1e6 or None,
            profile.card.macs / 1e9 or None,
            profile.file_bytes / 1e6,
            profile.latency_seconds * 1e3,
        ]
        for name, profile in report.profiles.items()
    ]
    hardware = next(iter(report.profiles.values())).hardware
    caption = f"Latency is the median for one 400 x 300 image after warm-up, from JPEG bytes to map, on {hardware}."
    return Table("Efficiency", columns, rows, caption)


def select_averaged_metrics(metrics: Sequence[str]) -> list[str]:
    """Return the `metrics` that are means over images, or weighted F if there is none."""
    return [metric for metric in metrics if metric not in CURVE_METRICS] or ["weighted_f"]


def estimate_mean(sample: np.ndarray) -> NumericCell:
    """Return the mean of per-image values, with its bootstrap interval if there are at least two."""
    return NumericCell(float(sample.mean()), interval(sample) if len(sample) > 1 else None)


def select_by_size(scores: Scores, metric: str, size_bin: str) -> np.ndarray:
    """Return the per-image values of `metric` for the images whose object area is in `SIZE_BINS[size_bin]`."""
    areas, (low, high) = scores.column("area"), SIZE_BINS[size_bin]
    return scores.column(metric)[(areas > low) & (areas <= high)]


def format_size_bin(size_bin: str) -> str:
    low, high = (round(100 * fraction) for fraction in SIZE_BINS[size_bin])
    return f"{size_bin} ({low} to {high} %)"


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Apply the Holm-Bonferroni correction, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def compute_paired_tests(report: ReportData, dataset: ReportDataset, metrics: Sequence[str]) -> list[list[Cell]]:
    """Return one table row per baseline and metric, comparing the first method with that baseline on `dataset`."""
    first_name, baselines = report.method_names[0], dict(report.results[dataset.name])
    if first_name not in baselines:
        return []
    first_scores = baselines.pop(first_name).scores

    def test_baselines(metric: str) -> list[Difference]:
        tests = [
            paired_test(first_scores.column(metric), result.scores.column(metric)) for result in baselines.values()
        ]
        p_values = adjust_holm([test.p_value for test in tests])
        return [test._replace(p_value=p_value) for test, p_value in zip(tests, p_values, strict=True)]

    rows: list[list[Cell]] = []
    for baseline, *tests in zip(baselines, *map(test_baselines, metrics), strict=True):
        for metric, test in zip(metrics, tests, strict=True):
            winner = first_name if (test.mean < 0) == (make_metric_column(metric).better == "lower") else baseline
            verdict = f"{winner} is better" if test.p_value < SIGNIFICANCE_LEVEL else "no clear difference"
            rows.append(
                [baseline, ALL_LABELS[metric], NumericCell(test.mean, (test.low, test.high)), test.p_value, verdict]
            )
    return rows
