"""Plain-text and CSV table writers, shared by the reports and the command line."""

import csv
import io
from collections.abc import Iterable, Sequence

from popout.reports.escaping import escape_csv, normalize_line


def pad_columns(rows: Sequence[Sequence[str]], min_width: int = 0) -> list[list[str]]:
    """Right-pad each cell to the width of its column. All rows must have the same length."""
    widths = [max(min_width, *map(len, column)) for column in zip(*rows, strict=True)]
    return [list(map(str.ljust, row, widths)) for row in rows]


def format_text_table(rows: Iterable[Sequence[str]]) -> str:
    """Return `rows` as left-aligned columns, with no trailing newline. Control characters become spaces."""
    padded_rows = pad_columns([list(map(normalize_line, row)) for row in rows])
    return "\n".join("  ".join(row).rstrip() for row in padded_rows)


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV. Numbers keep their full precision, and strings are escaped against formula injection."""
    buffer = io.StringIO()
    escaped_rows = ([escape_csv(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(buffer, lineterminator="\n").writerows(escaped_rows)
    return buffer.getvalue()
