"""The hidden record, in an output directory, of which files popout wrote and from which inputs.

An entry is appended just before its file gets its final name, and proves authorship only while the file matches it.
So wherever a job is killed, no output is mistaken for another, and no user's file is mistaken for an output.
"""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec
from msgspec import Struct, field

from popout.batch.identity import InputIdentity, compute_checksum
from popout.batch.tasks import PredictionSummary
from popout.errors import PopoutError

JOURNAL_FILE_NAME = ".popout.jsonl"
JOURNAL_FORMAT_VERSION = 1


class JournalEntry(Struct, frozen=True):
    """One output file. The fields after `format` are absent from the entries of popout 0.2."""

    output_name: str = field(name="target")  # relative to the output directory
    input_name: str = field(name="name")  # relative to the root of the mirrored tree
    fingerprint: str = field(name="made_from")  # of `settings` and the input's file status
    size: int
    modified_ns: int = field(name="modified")
    checksum: int
    summary: PredictionSummary = field(name="finding")
    format: int = JOURNAL_FORMAT_VERSION
    settings: str | None = None  # a fingerprint of the model and the options
    input_identity: InputIdentity | None = None
    base_name: str | None = None  # with one file for each object: their name without the number
    object_count: int | None = None


class OutputJournal:
    """The journal of `directory`. Hold the directory's lock while using it."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / JOURNAL_FILE_NAME
        self._entries: dict[str, list[JournalEntry]] = defaultdict(list)
        self._output_names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._has_partial_line = False
        with suppress(FileNotFoundError), self.path.open("rb") as lines:
            for line in lines:
                self._has_partial_line = not line.endswith(b"\n")
                with suppress(ValueError, KeyError, TypeError, msgspec.ValidationError):  # truncated by a kill
                    self._index_entry(self._parse_entry(json.loads(line)))

    def _parse_entry(self, fields: dict) -> JournalEntry:
        if fields["format"] > JOURNAL_FORMAT_VERSION:
            raise PopoutError(f"{self.directory} was written by a newer popout. Upgrade, or choose another directory.")
        return msgspec.convert(fields, JournalEntry)

    def _index_entry(self, entry: JournalEntry) -> None:
        self._entries[entry.output_name].append(entry)
        output_names = self._output_names[entry.input_name, PurePosixPath(entry.output_name).suffix]
        output_names.pop(entry.output_name, None)
        output_names[entry.output_name] = None

    def list_entries(self, input_name: str, suffix: str) -> list[JournalEntry]:
        """Return the current entries of all inputs named `input_name`, for outputs with `suffix`, newest first."""
        entries = map(self.find_entry, reversed(self._output_names.get((input_name, suffix), {})))
        return [entry for entry in entries if entry and entry.input_name == input_name]

    def find_entry(self, output_name: str) -> JournalEntry | None:
        """Return the entry that matches the file, or else the newest for its name: the file was edited or deleted."""
        entries = self._entries.get(output_name)
        if not entries:
            return None
        return entries[0] if len(entries) == 1 else self.find_matching_entry(output_name) or entries[-1]

    def find_matching_entry(self, output_name: str) -> JournalEntry | None:
        """Return the entry of the file at `output_name`, if popout wrote it and it has not been modified."""
        path, checksum = self.directory / output_name, None
        with suppress(OSError):
            for entry in reversed(self._entries.get(output_name, ())):
                status = path.stat()
                if entry.size != status.st_size:
                    continue
                if entry.modified_ns != status.st_mtime_ns:
                    checksum = compute_checksum(path) if checksum is None else checksum
                    if entry.checksum != checksum:
                        continue
                return entry
        return None

    def append(self, entry: JournalEntry) -> None:
        line = json.dumps(msgspec.to_builtins(entry), separators=(",", ":"))  # unlike msgspec, takes non-UTF-8 names
        with self.path.open("a", encoding="ascii") as file:
            file.write("\n" * self._has_partial_line + line + "\n")
        self._has_partial_line = False
        self._index_entry(entry)
