"""A table that ranks its numeric columns and serializes to Markdown, CSV and LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from string import ascii_lowercase

from popout.reports.cells import Cell, Column, FormattedCell, NumericCell, format_column
from popout.reports.escaping import LATEX_CHARACTER_MACRO, escape_latex, escape_markdown
from popout.reports.latex import LATEX_PACKAGES, LATEX_RANK_STYLES, format_latex_cell, format_latex_header
from popout.reports.text_tables import format_csv, pad_columns

MAX_LATEX_ROWS = 48
"""A longer table would overflow its page, so it continues in another float."""


@dataclass(frozen=True)
class Section:
    """Rows under a heading. Ranks are computed within a section."""

    heading: str
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Table:
    """`rows` holds either rows of cells or sections. All strings are plain text, which the serializers escape."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]] | Sequence[Section]
    caption: str = ""

    @property
    def sections(self) -> list[Section]:
        plain_rows = [row for row in self.rows if not isinstance(row, Section)]
        return [row for row in self.rows if isinstance(row, Section)] or [Section("", plain_rows)]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper header as (title, column span) pairs, or an empty list if no column has a group."""
        groups = [(title, len(list(run))) for title, run in groupby(column.group for column in self.columns)]
        return groups if any(title for title, _ in groups) else []

    @property
    def footnotes(self) -> dict[str, str]:
        """The mark of each note, in order of first use."""
        cells = (cell for section in self.sections for row in section.rows for cell in row)
        notes = dict.fromkeys(note for cell in cells if isinstance(cell, NumericCell) for note in cell.notes)
        return {note: ascii_lowercase[index % 26] * (index // 26 + 1) for index, note in enumerate(notes)}

    @property
    def is_ranked(self) -> bool:
        return any(cell.rank for _, row in self._iterate_rows() for cell in row)

    def format_rows(self, section: Section) -> list[tuple[FormattedCell, ...]]:
        marks, cell_columns = self.footnotes, zip(*section.rows, strict=True)
        pairs = zip(self.columns, cell_columns, strict=False)  # an empty section has no cell columns
        return list(zip(*(format_column(column, cells, marks) for column, cells in pairs), strict=True))

    def merge_cells(self, row: Sequence[FormattedCell]) -> Iterator[tuple[Column, FormattedCell, int]]:
        """Yield (column, cell, column span), merging equal placeholder texts within a column group."""

        def get_merge_key(index: int) -> object:
            column, cell = self.columns[index], row[index]
            return (column.group, cell.text) if column.group and cell.number is None else index

        for _, run in groupby(range(len(row)), get_merge_key):
            indices = list(run)
            yield self.columns[indices[0]], row[indices[0]], len(indices)

    def to_files(self) -> dict[str, str]:
        """Return the table in every format, keyed by file extension."""
        return {"md": self.to_markdown(), "csv": self.to_csv(), "tex": self.to_latex()}

    def to_markdown(self) -> str:
        """Return Markdown with padded columns, which is also readable in a terminal."""
        rows = [[escape_markdown(f"{column.group} {column.label}".strip()) for column in self.columns]]
        for section in self.sections:
            if section.heading:
                rows.append([f"**{escape_markdown(section.heading.strip())}**", *[""] * (len(self.columns) - 1)])
            rows += [list(map(_format_markdown_cell, row)) for row in self.format_rows(section)]
        header, *body = pad_columns(rows, min_width=3)
        rank_legend = "(1) to (3) mark the top three." if self.is_ranked else ""
        paragraphs = [
            f"### {escape_markdown(self.title)}",
            "\n".join(f"| {' | '.join(row)} |" for row in (header, ["-" * len(cell) for cell in header], *body)),
            " ".join(filter(None, [escape_markdown(self.caption), rank_legend])),
            *(f"({mark}) {escape_markdown(note)}" for note, mark in self.footnotes.items()),
        ]
        return "\n\n".join(filter(None, paragraphs)) + "\n"

    def to_csv(self) -> str:
        """Return CSV with six significant digits. Intervals, ranks and notes follow in separate columns."""
        headings, rows = zip(*self._iterate_rows(), strict=True)
        value_columns: list[list[object]] = [["section", *headings]] if any(headings) else []
        detail_columns: list[list[object]] = []
        for column, cells in zip(self.columns, zip(*rows, strict=True), strict=True):
            title = f"{column.group} {column.title}".strip()
            value_columns.append([title, *(_round(cell.number.value) if cell.number else cell.text for cell in cells)])
            details = [_get_csv_details(cell) for cell in cells]
            for key in ("low", "high", "rank", "note"):
                if any(key in detail for detail in details):
                    detail_columns.append([f"{title} {key}", *(detail.get(key, "") for detail in details)])
        return format_csv(zip(*value_columns, *detail_columns, strict=True))

    def to_latex(self) -> str:
        r"""Return a `table*` to \input into a paper that loads `LATEX_PACKAGES`. It scales down to the text width."""
        body = []
        for index, section in enumerate(self.sections):
            if section.heading:
                rule, heading = r"\midrule " if index else "", rf"\textit{{{escape_latex(section.heading)}}}"
                body.append(rf"{rule}\multicolumn{{{len(self.columns)}}}{{l}}{{{heading}}} \\")
            for row in self.format_rows(section):
                body.append(" & ".join(format_latex_cell(*merged) for merged in self.merge_cells(row)) + r" \\")
        floats = [
            self._build_latex_float(body[start : start + MAX_LATEX_ROWS], is_continuation=start > 0)
            for start in range(0, len(body), MAX_LATEX_ROWS)
        ]
        macros = [LATEX_CHARACTER_MACRO] if any(r"\popoutchar" in text for text in floats) else []
        return "\n".join([f"% Requires: {LATEX_PACKAGES}", *macros, *floats, ""])

    def _iterate_rows(self) -> Iterator[tuple[str, tuple[FormattedCell, ...]]]:
        return ((section.heading, row) for section in self.sections for row in self.format_rows(section))

    def _build_latex_caption(self) -> str:
        sentences = [escape_latex(f"{self.title}. {self.caption}".strip())]
        if self.is_ranked:
            first, second, third = LATEX_RANK_STYLES.values()
            sentences.append(f"The top three are marked {first % 'first'}, {second % 'second'} and {third % 'third'}.")
        if symbols := {column.latex_symbol: column.title for column in self.columns if column.latex_symbol}:
            sentences.append("; ".join(f"{symbol}:~{escape_latex(title)}" for symbol, title in symbols.items()) + ".")
        return " ".join(sentences)

    def _build_latex_float(self, body: list[str], is_continuation: bool) -> str:
        caption = escape_latex(f"{self.title}, continued.") if is_continuation else self._build_latex_caption()
        return "\n".join(
            [
                r"\begin{table*}[tp]",
                r"\centering\small\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{6pt}",
                rf"\caption{{{caption}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{''.join('c' if column.format_spec else 'l' for column in self.columns)}}}",
                r"\toprule",
                *format_latex_header(self.columns, self.groups),
                r"\midrule",
                *body,
                r"\bottomrule",
                r"\end{tabular}}",
                *(
                    rf"\par\smallskip{{\footnotesize\raggedright\textsuperscript{{{mark}}}\,{escape_latex(note)}\par}}"
                    for note, mark in self.footnotes.items()
                ),
                r"\end{table*}",
            ]
        )


def _format_markdown_cell(cell: FormattedCell) -> str:
    text = f"**{cell.text}**" if cell.rank == 1 else escape_markdown(cell.text)
    annotations = (f"({annotation})" for annotation in (cell.rank, cell.marks) if annotation)
    return " ".join(filter(None, [text, cell.interval, *annotations]))


def _round(value: float) -> float:
    """Round to six significant digits. A whole number becomes an int, which prints without a decimal point."""
    rounded = float(f"{value:.6g}")
    return int(rounded) if rounded.is_integer() else rounded


def _get_csv_details(cell: FormattedCell) -> dict[str, object]:
    details: dict[str, object] = {"rank": cell.rank} if cell.rank else {}
    if cell.number and cell.number.interval:
        details["low"], details["high"] = map(_round, cell.number.interval)
    if cell.number and cell.number.notes:
        details["note"] = " ".join(cell.number.notes)
    return details
