"""Which files of an output directory belong to an input, and which of them a job may replace."""

import os
from collections.abc import Collection, Hashable
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from popout.batch import legacy_journal
from popout.batch.identity import (
    compute_capture_digest,
    compute_content_digest,
    compute_fingerprint,
    compute_location_digest,
    identify_input,
)
from popout.batch.inputs import InputFile
from popout.batch.journal import JournalEntry, OutputJournal
from popout.batch.output_paths import list_output_names
from popout.filesystem import get_file_id
from popout.images import ImageError, read_image
from popout.images.encoding import FORMATS_BY_SUFFIX


class ReplacementPolicy(NamedTuple):
    overwrite: bool  # whether any file that is not an input may be replaced
    input_ids: Collection[Hashable]  # the `get_file_id` of everything that the job reads


class InputRecord:
    """An input, with the outputs that earlier jobs wrote for it.

    Args:
        journal: Of the output directory.
        file: The input.
        suffix: The extension of its outputs.
        settings: A fingerprint of the model and the options.
        legacy_settings: The same, as popout 0.2 computed it.
        is_per_object: Whether each object gets a numbered file.

    Attributes:
        fingerprint: Of `settings` and the input's file status.
        previous_entry: The newest entry of an output for this same input, if there is one.
    """

    def __init__(
        self,
        journal: OutputJournal,
        file: InputFile,
        *,
        suffix: str,
        settings: str,
        legacy_settings: str | None,
        is_per_object: bool,
    ) -> None:
        self.journal, self.path, self.name, self.suffix = journal, file.path, file.name, suffix
        self.settings, self._legacy_settings = settings, legacy_settings
        self.fingerprint = compute_fingerprint(settings, self.path)
        entries = (
            entry
            for entry in journal.list_entries(self.name, suffix)
            if bool(entry.base_name) == is_per_object
            and PurePosixPath(entry.base_name or entry.output_name).parent == PurePosixPath(self.name).parent
        )
        self.previous_entry = next(filter(self.owns, entries), None)

    @cached_property
    def _content_digest(self) -> str | None:
        return compute_content_digest(self.path)

    @property
    def previous_base_name(self) -> str | None:
        entry = self.previous_entry
        return (entry.base_name or entry.output_name) if entry else None

    def owns(self, entry: JournalEntry) -> bool:
        """Return whether `entry` was made from this input: from the same path, or from a moved or copied file."""
        if entry.input_name != self.name:
            return False
        if self._has_fingerprint(entry):
            return True
        identity = entry.input_identity
        if identity is None:
            return legacy_journal.shows_input(self.journal.directory / entry.output_name, entry, self.path)
        if identity.location == compute_location_digest(self.path):
            return not identity.capture_time or compute_capture_digest(self.path) in (None, identity.capture_time)
        return self._has_content(entry)

    def _has_fingerprint(self, entry: JournalEntry) -> bool:
        if entry.settings is None and self.path.exists():
            return entry.fingerprint == compute_fingerprint(self._legacy_settings, self.path)
        return entry.fingerprint == self.fingerprint

    def _has_content(self, entry: JournalEntry) -> bool:
        content_digest = entry.input_identity and entry.input_identity.content
        return content_digest is not None and content_digest == self._content_digest

    def list_previous_entries(self) -> list[JournalEntry | None]:
        """Return the current entry for each output name that the input had last time."""
        if not self.previous_entry or not self.previous_base_name:
            return []
        names = list_output_names(self.previous_base_name, self.previous_entry.object_count)
        return list(map(self.journal.find_entry, names))

    @cached_property
    def current_entries(self) -> list[JournalEntry]:
        """The entries of the input's outputs if all of them are up to date, else none.

        An output that the user has edited counts as up to date for as long as the input and the settings are the same.
        """
        entries = self.list_previous_entries()
        current_entries = [entry for entry in entries if entry and self._is_current(entry)]
        return current_entries if len(current_entries) == len(entries) else []

    def refresh_entries(self) -> None:
        """Record the input's present location and status for `current_entries`, after it was moved or copied."""
        location = compute_location_digest(self.path)
        for entry in self.current_entries:
            identity = entry.input_identity
            if entry.fingerprint != self.fingerprint or not identity or identity.location != location:
                changes = {"fingerprint": self.fingerprint, "settings": self.settings}
                self.journal.append(replace(entry, input_identity=identify_input(self.path), **changes))

    def has_changed(self) -> bool:
        """Return whether the input was modified or removed since this record was created."""
        try:
            return compute_fingerprint(self.settings, self.path) != self.fingerprint
        except OSError:
            return True

    def _is_current(self, entry: JournalEntry) -> bool:
        return (
            (self._has_fingerprint(entry) or (entry.settings == self.settings and self._has_content(entry)))
            and (self.journal.directory / entry.output_name).is_file()
            and not self._is_truncated(entry)
        )

    def may_replace(self, output_name: str, policy: ReplacementPolicy) -> bool:
        """Return whether writing `output_name` loses nothing, or `policy` allows it."""
        path = self.journal.directory / output_name
        if not os.path.lexists(path):
            return True
        if get_file_id(path) in policy.input_ids or not path.is_file():
            return False
        if policy.overwrite:
            return True
        if entry := self.journal.find_matching_entry(output_name):
            return self.owns(entry)
        entry = self.journal.find_entry(output_name)
        return entry is not None and self._is_truncated(entry) and self.owns(entry)

    def _is_truncated(self, entry: JournalEntry) -> bool:
        """Return whether an output has shrunk and is undecodable, as after a power failure, rather than edited."""
        path = self.journal.directory / entry.output_name
        size = path.stat().st_size
        if size == 0 or size >= entry.size or path.suffix not in FORMATS_BY_SUFFIX:
            return size == 0
        try:
            read_image(path)
        except ImageError as error:
            return "truncated" in str(error)
        return False
