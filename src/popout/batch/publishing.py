"""Giving staged files their final names. Only the process that planned the job does this, never a worker."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from popout.batch.identity import compute_checksum
from popout.batch.journal import JournalEntry
from popout.batch.output_paths import OutputNamer, list_output_names
from popout.batch.ownership import InputRecord, ReplacementPolicy
from popout.batch.tasks import OutputFile, Task, TaskResult
from popout.errors import PopoutError
from popout.filesystem import check_not_input, rename_exclusively


class FilePublisher:
    """Publishes to a file that the user named, which is therefore replaced. Numbered files need `overwrite`."""

    def __init__(self, is_per_object: bool, overwrite: bool, input_paths: Collection[object]) -> None:
        self._is_per_object, self._overwrite, self._input_paths = is_per_object, overwrite, input_paths

    def publish(self, result: TaskResult) -> TaskResult:
        paths = list_output_names(result.task.output_path, len(result.outputs) if self._is_per_object else None)
        for path in paths if self._is_per_object else ():
            check_not_input(path, self._input_paths)
            if os.path.lexists(path) and not self._overwrite:
                raise PopoutError(f"{path} exists. Choose another name, or pass --overwrite.")
        for index in reversed(range(len(paths))):
            result.task.get_staged_path(index).replace(paths[index])
        return _replace_output_paths(result, paths)


class DirectoryPublisher:
    """Publishes to an output directory and its journal.

    Each name is checked again just before it is used, because the user may have saved a file there since the plan.
    """

    def __init__(
        self,
        records: Mapping[Task, InputRecord],
        namer: OutputNamer,
        policy: ReplacementPolicy,
        is_per_object: bool,
    ) -> None:
        self._records, self._namer, self._policy, self._is_per_object = records, namer, policy, is_per_object

    def publish(self, result: TaskResult) -> TaskResult:
        record = self._records[result.task]
        directory = record.journal.directory
        object_count = len(result.outputs) if self._is_per_object else None
        planned_name = base_name = Path(result.task.output_path).relative_to(directory).as_posix()
        previous_entries = record.list_previous_entries()
        if result.input_identity and record.has_changed():  # the output may show either version of the input
            result = replace(result, input_identity=replace(result.input_identity, content=None))

        def is_writable(candidate: str) -> bool:
            names = list_output_names(candidate, object_count)
            return all(record.may_replace(name, self._policy) for name in names)

        if not is_writable(base_name):
            base_name = self._namer.claim_new_name(record, is_writable)
        output_names = list_output_names(base_name, object_count)
        for index in reversed(range(len(output_names))):
            self._publish_file(result, index, output_names[index], base_name if object_count else None)
        for entry in previous_entries[len(output_names) :] if base_name == record.previous_base_name else ():
            if entry and record.may_replace(entry.output_name, self._policy._replace(overwrite=False)):
                (directory / entry.output_name).unlink(missing_ok=True)  # an object that is no longer found
        paths = [str(directory / name) for name in output_names]
        if base_name != planned_name:
            warning = f"Keeping the existing file at {directory / planned_name}. The result is {paths[0]}."
            result = replace(result, warnings=(*result.warnings, warning))
        return _replace_output_paths(result, paths)

    def _publish_file(self, result: TaskResult, index: int, output_name: str, base_name: str | None) -> None:
        record, staged_path = self._records[result.task], result.task.get_staged_path(index)
        output_path, status = record.journal.directory / output_name, staged_path.stat()
        entry = JournalEntry(
            output_name=output_name,
            input_name=record.name,
            fingerprint=record.fingerprint,
            size=status.st_size,
            modified_ns=status.st_mtime_ns,
            checksum=compute_checksum(staged_path),
            summary=result.outputs[index].summary,
            settings=record.settings,
            input_identity=result.input_identity,
            base_name=base_name,
            object_count=len(result.outputs) if base_name else None,
        )
        is_replaceable = os.path.lexists(output_path) and record.may_replace(output_name, self._policy)
        record.journal.append(entry)
        if is_replaceable:
            staged_path.replace(output_path)
        else:
            rename_exclusively(staged_path, output_path)


def _replace_output_paths(result: TaskResult, paths: list[str]) -> TaskResult:
    outputs = tuple(OutputFile(path, output.summary) for path, output in zip(paths, result.outputs, strict=True))
    return replace(result, outputs=outputs)
