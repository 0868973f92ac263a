"""LaTeX fragments for table cells and headers, and a standalone document of tables."""

from collections.abc import Iterable, Iterator, Sequence

from popout.reports.cells import Column, FormattedCell
from popout.reports.escaping import escape_latex

LATEX_PACKAGES = r"\usepackage{booktabs,graphicx,xcolor}"
LATEX_ARROWS = {"higher": r"\,$\uparrow$", "lower": r"\,$\downarrow$", None: ""}
LATEX_RANK_STYLES = {
    1: r"\textcolor[HTML]{C0262D}{\textbf{%s}}",
    2: r"\textcolor[HTML]{13773D}{\underline{%s}}",
    3: r"\textcolor[HTML]{1F5FBF}{\textit{%s}}",
}


def format_latex_cell(column: Column, cell: FormattedCell, span: int) -> str:
    if cell.number is None:
        text = rf"\textcolor{{gray}}{{{escape_latex(cell.text)}}}" if column.format_spec else escape_latex(cell.text)
        return rf"\multicolumn{{{span}}}{{c}}{{{text}}}" if span > 1 else text
    text = LATEX_RANK_STYLES.get(cell.rank, "%s") % cell.text
    if cell.marks:
        text += rf"\rlap{{\textsuperscript{{{cell.marks}}}}}"
    if cell.interval:
        text += rf" {{\scriptsize {cell.interval}}}"
    return text.replace("-", "$-$").replace("+", "$+$")


def format_latex_header(columns: Sequence[Column], groups: Sequence[tuple[str, int]]) -> Iterator[str]:
    """Yield the header's lines. `groups` holds the (title, column span) pairs of the upper header."""
    if groups:
        yield " & ".join(rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(title)}}}" for title, span in groups) + r" \\"
        last_column = 0
        for title, span in groups:
            last_column += span
            if title:
                yield rf"\cmidrule(lr){{{last_column - span + 1}-{last_column}}}"
    titles = ((column.latex_symbol or escape_latex(column.title)) + LATEX_ARROWS[column.better] for column in columns)
    yield " & ".join(titles) + r" \\"


def build_latex_document(latex_tables: Iterable[str]) -> str:
    """Return a compilable document with each of `latex_tables` on its own page."""
    preamble = [
        r"\documentclass{article}",
        LATEX_PACKAGES,
        r"\usepackage[margin=18mm]{geometry}",
        r"\makeatletter\setlength{\@fptop}{0pt}\makeatother",
        r"\IfFileExists{lmodern.sty}{\usepackage{lmodern}\usepackage[T1]{fontenc}}{}",
    ]
    body = [table + r"\clearpage" for table in latex_tables]
    return "\n".join([*preamble, r"\begin{document}", *body, r"\end{document}", ""])
