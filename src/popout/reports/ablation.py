"""The results table of an ablation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean

import msgspec

from popout.filesystem import lock_directory, write_atomically
from popout.reports.cells import Cell, Column, NumericCell, make_metric_column
from popout.reports.generated_files import PreservedFile, replace_generated_files
from popout.reports.tables import Table

METRICS = ("mae", "adaptive_f", "weighted_f", "adaptive_e")


def build_ablation_table(
    title: str, results: Mapping[str, Sequence[Mapping[str, Mapping[str, float]]]], caption: str
) -> Table:
    """Tabulate `results[row name][seed index][dataset name][metric]`. `caption` describes the training."""
    seed_results = next(iter(results.values()))
    keys = [(dataset_name, metric) for dataset_name in seed_results[0] for metric in METRICS]
    rows: list[list[Cell]] = [
        [row_name, *(_summarize_seeds([run[dataset_name][metric] for run in runs]) for dataset_name, metric in keys)]
        for row_name, runs in results.items()
    ]
    seed_note = (
        f"Means of {len(seed_results)} seeds, with their range. A difference within that range is not meaningful."
        if len(seed_results) > 1
        else "One seed, so the variation between seeds is unknown."
    )
    columns = [Column("Row"), *(make_metric_column(metric, dataset_name) for dataset_name, metric in keys)]
    return Table(title, columns, rows, f"{caption} {seed_note}")


def write_ablation_table(directory: Path, stem: str, table: Table) -> list[PreservedFile]:
    """Write `table` as `stem`.md, .csv and .tex in `directory`, and return the edited files that were kept."""
    digests_path = directory / f".{stem}.sha256.json"
    files = {f"{stem}.{extension}": text.encode() for extension, text in table.to_files().items()}
    with lock_directory(directory, wait=True):
        digests = msgspec.json.decode(digests_path.read_bytes(), type=dict[str, str]) if digests_path.is_file() else {}
        return replace_generated_files(
            directory,
            files,
            {name: digest for name, digest in digests.items() if Path(name).name == name},
            lambda new_digests: write_atomically(digests_path, msgspec.json.encode(new_digests)),
        )


def _summarize_seeds(values: list[float]) -> NumericCell:
    return NumericCell(mean(values), (min(values), max(values)) if len(values) > 1 else None)
