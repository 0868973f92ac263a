import csv
import io
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from popout.reports.cells import Column, NumericCell, make_metric_column
from popout.reports.escaping import normalize_line
from popout.reports.latex import build_latex_document
from popout.reports.tables import MAX_LATEX_ROWS, Section, Table
from popout.reports.text_tables import format_csv, format_text_table

NAMES = st.text(st.sampled_from("ab1 _&<>=+-@|*`[]()!\\~$#;:\"',\n\té"), min_size=1, max_size=12)


def get_ranks(metric, values):
    table = Table("T", [make_metric_column(metric)], [[value] for value in values])
    return [row[0].rank for row in table.format_rows(table.sections[0])]


def test_ranks_follow_the_direction_of_the_metric():
    assert get_ranks("weighted_f", [0.7, 0.9, None, 0.8, 0.6]) == [3, 1, 0, 2, 0]
    assert get_ranks("mae", [0.7, 0.9, None, 0.8, 0.6]) == [2, 0, 0, 3, 1]


def test_equal_printed_values_share_a_rank_and_a_single_value_has_none():
    assert get_ranks("mae", [0.0341, 0.0339, 0.035, 0.036]) == [1, 1, 3, 0]
    assert get_ranks("mae", [0.1, None]) == [0, 0]


def test_sections_are_ranked_separately():
    table = Table("T", [make_metric_column("iou")], [Section("a", [[0.1], [0.2]]), Section("b", [[0.9], [0.8]])])
    assert table.to_csv() == "section,IoU,IoU rank\na,0.1,2\na,0.2,1\nb,0.9,1\nb,0.8,2\n"


def test_every_format_shows_intervals_notes_and_missing_values():
    columns = [Column("Method"), Column("Gap", "+.2f", group="Set"), Column("Other", ".2f", group="Set")]
    table = Table("T", columns, [["a", NumericCell(-0.25, (-0.5, 0.125), ("Odd.",)), 1.0], ["b", None, None]])
    first, second = csv.DictReader(io.StringIO(table.to_csv()))
    assert [first[f"Set Gap{key}"] for key in ("", " low", " high", " note")] == ["-0.25", "-0.5", "0.125", "Odd."]
    assert second["Set Gap"] == "not measured"
    assert "-0.25 [-0.50, +0.12] (a)" in table.to_markdown()
    assert table.to_markdown().endswith("(a) Odd.\n")
    assert r"\multicolumn{2}{c}{\textcolor{gray}{not measured}}" in table.to_latex()
    assert "Odd." in table.to_latex()


@given(NAMES)
@example("_a_ & <b>x</b> &amp; [a](b) \\| `c`")
def test_names_are_escaped_in_markdown(name):
    table = Table("T", [Column("Method"), make_metric_column("mae")], [[name, 0.5]])
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(table.to_markdown())
    cell, value_cell = ElementTree.fromstring(f"<p>{html}</p>").iter("td")
    assert (cell.text or "", len(cell), value_cell.text) == (normalize_line(name).strip(), 0, "0.500")


@given(NAMES)
@example("=SUM(A1)")
def test_names_are_never_formulas_in_csv(name):
    table = Table("T", [Column("Method"), make_metric_column("mae", name)], [Section(name, [[name, 0.5]])])
    header, row = csv.reader(io.StringIO(table.to_csv()))
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in header + row)
    assert row[1] in (normalize_line(name), "'" + normalize_line(name))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_names_and_row_count(tmp_path):
    characters = [chr(code) for code in (*range(0x180), *range(0x2010, 0x2040))]
    names = ["[1]", "*x", r"\undefined{", "β-Net² 漢字 Ж 🙂", *("".join(characters[start::40]) for start in range(40))]
    columns = [Column("Method"), *(make_metric_column("max_f", name) for name in names[:4])]
    rows = [
        [name, 0.5, NumericCell(index / 99, (-0.1, 0.9), (names[3],)), None, 0.1]
        for index, name in enumerate(names * 2)
    ]
    table = Table(names[3], columns, [Section(names[2], rows)], "50 % & #1 ą")
    assert table.to_latex().count(r"\begin{table*}") == len(rows) // MAX_LATEX_ROWS + 1 == 2
    (tmp_path / "all.tex").write_text(build_latex_document([table.to_latex()]), "utf-8")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
    assert "Float too large" not in process.stdout


def test_tables_import_no_optional_dependency():
    code = "import sys, popout.reports.tables; sys.exit(bool({'matplotlib', 'jinja2'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_text_table_aligns_columns_and_removes_control_characters():
    assert (
        format_text_table([["name", "MAE"], ["a\nb\x1b", "0.5"], ["longer", ""]]) == "name    MAE\na b     0.5\nlonger"
    )


def test_csv_keeps_negative_numbers_and_full_precision():
    assert format_csv([["-a", -0.123456789012, 3]]) == "'-a,-0.123456789012,3\n"
