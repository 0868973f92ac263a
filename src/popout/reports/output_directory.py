"""A report's output directory, and its `report.json` record."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from popout.errors import UsageError
from popout.filesystem import check_outside_inputs, lock_directory, write_atomically
from popout.reports.generated_files import PreservedFile, replace_generated_files
from popout.reports.migration import recover_digests

REPORT_FORMAT_VERSION = 1
PAGE_NAME = "index.html"
RECORD_NAME = "report.json"
GENERATED_NAME = re.compile(r"(index|(tables|figures)/[\w-]+)(\.new\d*)?\.\w+")
"""The only paths that a record may name for deletion."""


class ReportRecord(msgspec.Struct):
    """The part of `report.json` that the next report reads. `sha256` is absent before popout 0.3.0."""

    format: int
    files: list[str]
    sha256: dict[str, str] | None = None


def check_output_directories(output_directory: Path, cache_directory: Path, input_paths: Iterable[Path]) -> None:
    """Raise `UsageError` if either directory is inside an input, or if the output directory holds foreign files."""
    input_paths = list(input_paths)
    check_outside_inputs(output_directory, input_paths)
    check_outside_inputs(cache_directory, input_paths)
    _read_record(output_directory)


def write_report_files(
    output_directory: Path, files: Mapping[str, bytes], results: list[dict[str, Any]]
) -> list[PreservedFile]:
    """Replace the previous report with `files`, keyed by relative path, and return the edited files that were kept."""

    def save_record(digests: dict[str, str]) -> None:
        record = {"format": REPORT_FORMAT_VERSION, "results": results, "files": sorted(digests), "sha256": digests}
        write_atomically(output_directory / RECORD_NAME, json.dumps(record).encode())

    with lock_directory(output_directory, wait=True):
        record = _read_record(output_directory)
        file_names = list(filter(GENERATED_NAME.fullmatch, record.files))
        digests = recover_digests(output_directory / PAGE_NAME, file_names) if record.sha256 is None else record.sha256
        previous_digests = {name: digests[name] for name in file_names if name in digests}
        return replace_generated_files(output_directory, files, previous_digests, save_record)


def _read_record(output_directory: Path) -> ReportRecord:
    names = [name for name in (RECORD_NAME, PAGE_NAME, "tables", "figures") if (output_directory / name).exists()]
    if not names:
        return ReportRecord(REPORT_FORMAT_VERSION, [], {})
    try:
        record = msgspec.json.decode((output_directory / RECORD_NAME).read_bytes(), type=ReportRecord)
    except (FileNotFoundError, msgspec.DecodeError):
        raise UsageError(
            f"{output_directory} contains {', '.join(names)}, but is not a report. Choose another output directory."
        ) from None
    if record.format > REPORT_FORMAT_VERSION:
        raise UsageError(
            f"{output_directory} contains a report in format {record.format}, from a newer popout. "
            "Choose another output directory."
        )
    return record
