"""The results that the GSCINet and MFDANet papers print, quoted verbatim, with footnotes for their errata."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

from popout.reports.benchmarks import BENCHMARK_SIZES, normalize_dataset_name
from popout.reports.cells import Cell, Column, NumericCell, make_metric_column
from popout.reports.results import ReportData
from popout.reports.tables import Section, Table

PAPERS = {"GSCINet": "Electronics 2022, 11(13), 1964", "MFDANet": "Electronics 2023, 12(13), 2880"}
SOURCE_NOTE = "Quoted rows were not measured here: " + "; ".join(map(" is ".join, PAPERS.items())) + "."
GPUS = {"GSCINet": "2080 Ti", "MFDANet": "3090"}
METRICS = ("mae", "adaptive_f", "weighted_f", "adaptive_e")
KEYS = [(dataset, metric) for dataset in BENCHMARK_SIZES for metric in METRICS]
COMPARISON_TABLE_NUMBER = 1
"""The number of the comparison table in both papers. The other table of scores is the ablation."""

NOT_GIVEN = "not given"
METHOD_ALIASES = {"Backbone+FPN": "Res + FPN"}
DISAGREEMENT_NOTE = "The other paper prints a different value for the same method."
COPY_ERROR_NOTE = "SUCA's values repeat GateNet's on three datasets, unlike the other paper's: probably a copy error."
MISPRINT_NOTE = "Printed as 0.086, where the other rows have 0.858 to 0.902: a misprint."
INCONSISTENCY_NOTE = (
    "The MFDANet paper gives its own adaptive E on PASCAL-S as 0.896 in Table 1 and as 0.895 in Table 2."
)
ERRATA = {
    **{("MFDANet", "SUCA", *key): COPY_ERROR_NOTE for key in KEYS if key[0] in ("ECSSD", "PASCAL-S", "HKU-IS")},
    ("MFDANet", "Res + RCIE + FPN", "PASCAL-S", "adaptive_e"): MISPRINT_NOTE,
    ("MFDANet", "MFDANet", "PASCAL-S", "adaptive_e"): INCONSISTENCY_NOTE,
    ("MFDANet", "Res + RCIE + DDA", "PASCAL-S", "adaptive_e"): INCONSISTENCY_NOTE,
}


@dataclass(frozen=True)
class PublishedResult:
    """A row of a paper's table. `scores` is keyed by (dataset name, metric), and omits blank cells."""

    paper: str
    table: int
    method: str
    scores: dict[tuple[str, str], float]


def read_published_results() -> list[PublishedResult]:
    return [
        PublishedResult(
            row["paper"],
            int(row["table"]),
            row["method"],
            {key: float(text) for key in KEYS if (text := row[" ".join(key)])},
        )
        for row in _read_csv("scores.csv")
    ]


def build_published_tables(report: ReportData) -> dict[str, Table]:
    """Return the three tables of published results, keyed by file stem."""
    return {
        "published": build_published_comparison(report),
        "published-ablations": build_published_ablations(),
        "published-efficiency": build_published_efficiency(),
    }


def build_published_comparison(report: ReportData) -> Table:
    """Put the report's methods above both papers' comparisons. Only scores on a complete benchmark are shown."""
    benchmarks = {
        name: dataset
        for name in BENCHMARK_SIZES
        for dataset in report.datasets
        if normalize_dataset_name(dataset.name) == normalize_dataset_name(name)
    }
    complete_benchmarks = {
        name: dataset for name, dataset in benchmarks.items() if len(dataset.masks) == BENCHMARK_SIZES[name]
    }
    measured_rows: list[list[Cell]] = [
        [
            method,
            *(
                report.get_score(method, complete_benchmarks[name], metric) if name in complete_benchmarks else None
                for name, metric in KEYS
            ),
        ]
        for method in report.method_names
    ]
    caption = [
        f"{SOURCE_NOTE} Each section is ranked separately.",
        *(
            f"{dataset.name} was scored on {len(dataset.masks)} images, "
            f"not the benchmark's {BENCHMARK_SIZES[name]}, so it is excluded."
            for name, dataset in benchmarks.items()
            if name not in complete_benchmarks
        ),
    ]
    sections = [Section("Measured here", measured_rows), *_build_sections(is_ablation=False)]
    return Table("Comparison with published results", _build_columns(), sections, " ".join(caption))


def build_published_ablations() -> Table:
    caption = f"{SOURCE_NOTE} Each section is ranked separately."
    return Table("The papers' ablations", _build_columns(), list(_build_sections(is_ablation=True)), caption)


def build_published_efficiency() -> Table:
    columns = [
        Column("Method"),
        Column("Input (px)", ".0f"),
        Column("Parameters (M)", ".2f"),
        Column("File size (MB)", ".0f"),
        Column("Frames per second", ".0f"),
    ]
    rows_by_heading: dict[str, list[list[Cell]]] = {}
    for row in _read_csv("efficiency.csv"):
        values = (float(row[key]) if row[key] else NOT_GIVEN for key in ("size", "parameters", "megabytes", "fps"))
        heading = f"{_format_source(row['paper'], int(row['table']))}; NVIDIA {GPUS[row['paper']]}"
        rows_by_heading.setdefault(heading, []).append([row["method"], *values])
    caption = f"{SOURCE_NOTE} The speeds come from other hardware, and are not comparable with latencies measured here."
    return Table("Published efficiency", columns, [Section(*item) for item in rows_by_heading.items()], caption)


def _read_csv(name: str) -> Iterator[dict[str, str]]:
    return csv.DictReader(files(__name__).joinpath(name).read_text("utf-8").splitlines())


def _format_source(paper: str, table: int) -> str:
    return f"Quoted from the {paper} paper, Table {table}"


def _build_columns() -> list[Column]:
    return [Column("Method"), *(make_metric_column(metric, dataset) for dataset, metric in KEYS)]


def _build_sections(is_ablation: bool) -> Iterator[Section]:
    all_results = read_published_results()
    for paper in PAPERS:
        rows = [
            result
            for result in all_results
            if result.paper == paper and (result.table != COMPARISON_TABLE_NUMBER) == is_ablation
        ]
        cells = [[result.method, *(_build_cell(result, key, all_results) for key in KEYS)] for result in rows]
        yield Section(_format_source(paper, rows[0].table), cells)


def _build_cell(result: PublishedResult, key: tuple[str, str], all_results: list[PublishedResult]) -> Cell:
    if key not in result.scores:
        return NOT_GIVEN
    value, method = result.scores[key], METHOD_ALIASES.get(result.method, result.method)
    duplicates = (other for other in all_results if METHOD_ALIASES.get(other.method, other.method) == method)
    is_disputed = any(duplicate.scores.get(key, value) != value for duplicate in duplicates)
    note = ERRATA.get((result.paper, result.method, *key), DISAGREEMENT_NOTE if is_disputed else "")
    return NumericCell(value, notes=(note,) if note else ())
