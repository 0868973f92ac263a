import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout.errors import UsageError
from popout.reports import generated_files
from popout.reports.ablation import build_ablation_table, write_ablation_table
from popout.reports.output_directory import check_output_directories, write_report_files
from tests.helpers import read_directory


def read_outputs(directory):
    return {name: content for name, content in read_directory(directory).items() if name != "report.json"}


def test_rerun_replaces_generated_files_and_keeps_added_files(tmp_path):
    write_report_files(tmp_path, {"index.html": b"1", "figures/old.png": b"1"}, [])
    (tmp_path / "figures/mine.png").write_bytes(b"mine")
    assert write_report_files(tmp_path, {"index.html": b"2"}, []) == []
    assert read_outputs(tmp_path) == {"index.html": b"2", "figures/mine.png": b"mine"}


def test_edited_table_keeps_its_path_until_it_is_deleted(tmp_path):
    table_path = tmp_path / "tables/a.tex"
    write_report_files(tmp_path, {"tables/a.tex": b"1"}, [])
    table_path.write_bytes(b"edited")
    for content in (b"2", b"3"):
        assert write_report_files(tmp_path, {"tables/a.tex": content}, []) == [
            (table_path, tmp_path / "tables/a.new.tex")
        ]
        assert read_outputs(tmp_path) == {"tables/a.tex": b"edited", "tables/a.new.tex": content}
    table_path.unlink()
    write_report_files(tmp_path, {"tables/a.tex": b"4"}, [])
    assert read_outputs(tmp_path) == {"tables/a.tex": b"4"}


FILE_NAMES = st.sampled_from(["index.html", "tables/a.tex", "tables/b.md"])
USER_FILE_NAMES = FILE_NAMES | st.sampled_from(["tables/a.new.tex", "tables/a.new2.tex"])


@settings(max_examples=40)
@given(st.lists(st.sets(FILE_NAMES) | USER_FILE_NAMES, max_size=8))
def test_no_sequence_of_runs_and_edits_loses_a_user_file(steps):
    with TemporaryDirectory() as temporary_directory:
        directory, user_files = Path(temporary_directory), {}
        write_report_files(directory, {"tables/a.tex": b"first"}, [])
        for index, step in enumerate(steps):
            if isinstance(step, str):
                user_files[step] = f"edit {index}".encode()
                (directory / step).write_bytes(user_files[step])
                continue
            files = {name: f"{name} {index}".encode() for name in step}
            write_report_files(directory, files, [])
            outputs = read_outputs(directory)
            assert user_files.items() <= outputs.items()
            assert sorted(outputs.values()) == sorted([*user_files.values(), *files.values()])


def test_rerun_after_a_failed_write_is_clean(tmp_path, monkeypatch):
    write_report_files(tmp_path, {"index.html": b"1", "tables/a.tex": b"1"}, [])
    write_atomically = generated_files.write_atomically

    def fail_on_table(path, content):
        if path.suffix == ".tex":
            raise OSError("disk full")
        write_atomically(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(generated_files, "write_atomically", fail_on_table)
        write_report_files(tmp_path, {"index.html": b"2", "tables/a.tex": b"2"}, [])
    write_report_files(tmp_path, {"index.html": b"3", "tables/a.tex": b"3"}, [])
    assert read_outputs(tmp_path) == {"index.html": b"3", "tables/a.tex": b"3"}


def test_record_cannot_name_a_file_outside_the_report(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"notes")
    (tmp_path / "report").mkdir()
    digests = {"../notes.txt": generated_files.compute_digest(b"notes")}
    (tmp_path / "report/report.json").write_text(json.dumps({"format": 1, "files": list(digests), "sha256": digests}))
    write_report_files(tmp_path / "report", {}, [])
    assert (tmp_path / "notes.txt").read_bytes() == b"notes"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("index.html", "my site", "is not a report"), ("report.json", '{"format": 2, "files": []}', "newer popout")],
)
def test_foreign_directory_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=message):
        check_output_directories(tmp_path, tmp_path / "cache", [])


def test_edited_ablation_table_is_preserved(tmp_path):
    def write_table(value):
        scores = dict.fromkeys(("mae", "adaptive_f", "weighted_f", "adaptive_e"), value)
        return write_ablation_table(tmp_path, "rows", build_ablation_table("T", {"a": [{"val": scores}]}, ""))

    write_table(0.25)
    (tmp_path / "rows.tex").write_text("edited")
    assert write_table(0.75) == [(tmp_path / "rows.tex", tmp_path / "rows.new.tex")]
    outputs = read_directory(tmp_path)
    assert outputs["rows.tex"] == b"edited"
    assert all(b"0.75" in outputs[name] for name in ("rows.new.tex", "rows.md", "rows.csv"))
