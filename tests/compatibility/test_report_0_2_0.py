"""The archive holds two generated maps and masks, and 0.2.0's report of them without most of its figure files."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.helpers import COMPATIBILITY_DIRECTORY, read_directory, run_cli

REPORT_ARGUMENTS = ("report", "Ours=maps", "-d", "Shapes=masks")


@pytest.fixture(autouse=True)
def extracted_archive(tmp_path, monkeypatch):
    with tarfile.open(COMPATIBILITY_DIRECTORY / "report-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def flatten_json(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flatten_json(item, f"{path}/{name}").items()}


def test_rerun_replaces_unmodified_files_and_loses_no_edit():
    Path("report/tables/comparison.tex").write_text("edited table")
    Path("report/figures/f-measure.svg").write_text("edited figure")
    old_files = read_directory("report")

    assert run_cli(*REPORT_ARGUMENTS).exit_code == 0
    new_files = read_directory("report")
    assert new_files["tables/comparison.tex"] == b"edited table"
    assert [name for name in new_files if ".new" in name] == ["tables/comparison.new.tex"]
    assert new_files["tables/comparison.csv"] == old_files["tables/comparison.csv"]
    (backup_directory,) = Path("report").glob("backup-*")
    assert read_directory(backup_directory)["figures/f-measure.svg"] == b"edited figure"

    old_record, new_record = (json.loads(files["report.json"]) for files in (old_files, new_files))
    assert new_record["format"] == old_record["format"] == 1
    assert flatten_json(new_record["results"]) == pytest.approx(flatten_json(old_record["results"]), abs=1e-6)
