"""The columns and cells of a table, and the formatting and ranking of one column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from popout.metrics import ALL_LABELS

NOT_MEASURED = "not measured"
MAX_RANK = 3
ERROR_METRICS = ("mae", "sad", "mse", "gradient_error")  # lower is better
ARROWS = {"higher": " ↑", "lower": " ↓", None: ""}
LATEX_SYMBOLS = {
    "adaptive_f": r"$F_\beta^\mathrm{adp}$",
    "mean_f": r"$F_\beta^\mathrm{mean}$",
    "max_f": r"$F_\beta^\mathrm{max}$",
    "mean_f_from_pr": r"$\bar F_\beta^\mathrm{mean}$",
    "max_f_from_pr": r"$\bar F_\beta^\mathrm{max}$",
    "weighted_f": r"$F_\beta^w$",
    "adaptive_e": r"$E_\xi^\mathrm{adp}$",
    "mean_e": r"$E_\xi^\mathrm{mean}$",
    "max_e": r"$E_\xi^\mathrm{max}$",
    "s_measure": r"$S_\alpha$",
}


@dataclass(frozen=True)
class Column:
    """A table column. It is numeric if it has a `format_spec`, and ranked if `better` gives a direction.

    Adjacent columns with the same `group` share an upper header.
    """

    title: str
    format_spec: str = ""
    better: Literal["higher", "lower"] | None = None
    group: str = ""
    latex_symbol: str = ""

    @property
    def label(self) -> str:
        return self.title + ARROWS[self.better]


def make_metric_column(metric: str, group: str = "") -> Column:
    """Return the ranked column for a key of `popout.metrics.ALL_LABELS`, under a `group` such as a dataset name."""
    symbol = LATEX_SYMBOLS.get(metric, "")
    return Column(ALL_LABELS[metric], ".3f", "lower" if metric in ERROR_METRICS else "higher", group, symbol)


@dataclass(frozen=True)
class NumericCell:
    """A number with an optional interval and footnotes."""

    value: float
    interval: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()


Cell = str | float | NumericCell | None
"""None is printed as `NOT_MEASURED`."""


class FormattedCell(NamedTuple):
    """A cell as it is printed. `rank` is 1 to `MAX_RANK`, or 0 if unranked; `marks` are its footnote letters."""

    text: str
    number: NumericCell | None = None
    interval: str = ""
    rank: int = 0
    marks: str = ""


def format_column(column: Column, cells: Sequence[Cell], footnote_marks: Mapping[str, str]) -> Iterator[FormattedCell]:
    """Format and rank `cells`. Values that print identically share a rank, and a single value has none."""
    spec, sign = column.format_spec, -1 if column.better == "lower" else 1
    typed_cells = [cell if isinstance(cell, NumericCell | str | None) else NumericCell(cell) for cell in cells]
    sort_keys = [sign * float(format(cell.value, spec)) for cell in typed_cells if isinstance(cell, NumericCell)]
    for cell in typed_cells:
        if not isinstance(cell, NumericCell):
            yield FormattedCell(NOT_MEASURED if cell is None else cell)
            continue
        text = format(cell.value, spec)
        rank = 1 + sum(sort_key > sign * float(text) for sort_key in sort_keys)
        yield FormattedCell(
            text,
            cell,
            "[{:{spec}}, {:{spec}}]".format(*cell.interval, spec=spec) if cell.interval else "",
            rank if column.better and rank <= MAX_RANK and len(sort_keys) > 1 else 0,
            ",".join(sorted(footnote_marks[note] for note in cell.notes)),
        )
