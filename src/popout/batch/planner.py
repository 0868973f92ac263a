"""Planning a directory job before any work is done: which inputs need processing, and where their outputs go."""

import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from popout.batch import legacy_journal
from popout.batch.identity import compute_fingerprint
from popout.batch.inputs import CompanionIndex, InputFile, exclude_outputs, find_inputs
from popout.batch.job import Job
from popout.batch.journal import JournalEntry, OutputJournal
from popout.batch.options import JobOptions
from popout.batch.output_paths import OutputNamer, list_output_names
from popout.batch.ownership import InputRecord, ReplacementPolicy
from popout.batch.publishing import DirectoryPublisher
from popout.batch.tasks import OutputFile, Task, TaskResult, make_error_result
from popout.errors import PopoutError, UsageError
from popout.filesystem import check_not_input, get_file_id, lock_directory
from popout.images import DecodedImage
from popout.video.formats import is_video_or_animation


class DirectoryPlanner:
    """Plans jobs that mirror files and directories in an output directory.

    Args:
        inputs: Files and directories.
        output_directory: Created if it is missing.
        model_path: The model file, or None if `options.mask` replaces the network.
        options: What to make of each input.
        overwrite: Whether to process every input again, and replace any file in the way that is not an input.

    Raises:
        UsageError: The output directory is a file, or is the directory of masks or depth maps.
    """

    def __init__(
        self,
        inputs: Sequence[Path],
        output_directory: Path,
        model_path: Path | None,
        options: JobOptions,
        *,
        overwrite: bool = False,
    ) -> None:
        if output_directory.exists() and not output_directory.is_dir():
            raise UsageError(f"The output directory {output_directory} is a file.")
        check_not_input(output_directory, options.input_paths)
        self.inputs, self.output_directory, self.model_path = inputs, output_directory, model_path
        self.options, self.overwrite = options, overwrite
        self._is_per_object = options.objects == "each"

    def find_files(self, on_error: Callable[[OSError], None]) -> list[InputFile]:
        """Return the input files, without the directories of masks, depth maps and pairs that are nested in them."""
        input_ids = set(map(get_file_id, self.inputs))
        directories = (self.options.mask, self.options.depth, self.options.pair_directory)
        excluded = [path.resolve() for path in directories if path and get_file_id(path) not in input_ids]
        return [
            file
            for file in find_inputs(self.inputs, self.output_directory, on_error)
            if file.is_explicit
            or not any((file.path.parent.resolve() / file.path.name).is_relative_to(path) for path in excluded)
        ]

    @contextmanager
    def open_job(
        self, on_wait: Callable[[], object] | None = None, selected_paths: Collection[Path] | None = None
    ) -> Iterator[Job]:
        """Lock the output directory and yield the job. Run it inside the block.

        Args:
            on_wait: Called if another job holds the lock, which this one then waits for.
            selected_paths: Restricts the job to these input files.

        Raises:
            PopoutError: The inputs hold no image or video.
        """
        errors: list[OSError] = []
        files = self.find_files(errors.append)
        if not files and not errors and selected_paths is None:
            raise PopoutError(f"There are no images or videos in {', '.join(map(str, self.inputs))}.")
        with lock_directory(self.output_directory, wait=True, on_wait=on_wait):
            journal = OutputJournal(self.output_directory)
            job = self._plan_job(journal, exclude_outputs(files, journal), selected_paths)
            if selected_paths is None:
                job.completed_results += [_make_read_error_result(error.filename, error) for error in errors]
            yield job

    def _plan_job(self, journal: OutputJournal, files: list[InputFile], selected_paths: Collection[Path] | None) -> Job:
        selected_files = [file for file in files if selected_paths is None or file.path in selected_paths]
        records, completed_results = self._inspect_files(journal, files, selected_files)
        companion_paths = (path for task in records for path in (task.mask_path, task.depth_path))
        input_paths = [*(file.path for file in files), *companion_paths, self.model_path, *self.options.input_paths]
        policy = ReplacementPolicy(self.overwrite, {get_file_id(path) for path in input_paths if path} - {None})
        namer = OutputNamer(list(records.values()))
        output_names, blocked_names = self._assign_names(namer, list(records.values()), policy)

        pending_records = {}
        for (unnamed_task, record), output_name in zip(records.items(), output_names, strict=True):
            task = replace(unnamed_task, output_path=str(self.output_directory / output_name))
            task.discard_staged_files()
            if record.current_entries and not self.overwrite:
                record.refresh_entries()
                completed_results.append(self._make_up_to_date_result(task, record.current_entries))
            else:
                pending_records[task] = record
        publisher = DirectoryPublisher(pending_records, namer, policy, self._is_per_object)
        return Job(publisher.publish, list(pending_records), completed_results, self._format_warnings(blocked_names))

    def _inspect_files(
        self, journal: OutputJournal, files: list[InputFile], selected_files: list[InputFile]
    ) -> tuple[dict[Task, InputRecord], list[TaskResult]]:
        """Return the records of `selected_files`, by tasks that have no output path yet, and the failed results."""
        options = self.options
        indices = CompanionIndex(options.mask, "mask", files), CompanionIndex(options.depth, "depth map", files)
        job_settings = self._compute_settings_fingerprint()
        legacy_settings = legacy_journal.compute_settings_fingerprint(self.model_path, options)
        records, failed_results = {}, []
        for file in selected_files:
            task = Task(str(file.path), "", file.name, is_video_or_animation(file.path))
            try:
                if task.is_video:
                    options.check_video_support()
                mask_path, depth_path = (index.find(file) for index in indices)
                records[replace(task, mask_path=mask_path, depth_path=depth_path)] = InputRecord(
                    journal,
                    file,
                    suffix=options.get_output_suffix(file.path, task.is_video),
                    settings=compute_fingerprint(job_settings, mask_path, depth_path),
                    legacy_settings=legacy_settings,
                    is_per_object=self._is_per_object,
                )
            except OSError as error:
                failed_results.append(_make_read_error_result(task.input_path, error))
            except PopoutError as error:
                failed_results.append(make_error_result(task, error))
        return records, failed_results

    def _assign_names(
        self, namer: OutputNamer, records: list[InputRecord], policy: ReplacementPolicy
    ) -> tuple[list[str], list[str]]:
        """Return each record's output name, and the names that were passed over because of a file that is no input."""
        blocked_names: dict[str, None] = {}

        def is_writable(index: int, base_name: str) -> bool:
            record, (name,) = records[index], list_output_names(base_name, 1 if self._is_per_object else None)
            is_current = not self.overwrite and record.current_entries and base_name == record.previous_base_name
            if is_current or record.may_replace(name, policy):
                return True
            if get_file_id(self.output_directory / name) not in policy.input_ids:
                blocked_names[name] = None
            return False

        return namer.assign_names(is_writable), list(blocked_names)

    def _compute_settings_fingerprint(self) -> str:
        """Masks and depth maps are left out, because each input has its own."""
        values = vars(self.options) | self.options.render.to_dict() | {"render": None, "mask": None, "depth": None}
        if self.options.pair_directory:
            values["pair_directory"] = str(self.options.pair_directory.resolve())
        if isinstance(background := values["background"], DecodedImage):
            digests = (zlib.crc32(array.tobytes()) for array in (background.rgb, background.alpha) if array is not None)
            values["background"] = background.size, background.profile, *digests
        return compute_fingerprint(self.model_path, *chain.from_iterable(sorted(values.items())))

    def _make_up_to_date_result(self, task: Task, entries: list[JournalEntry]) -> TaskResult:
        outputs = tuple(OutputFile(str(self.output_directory / entry.output_name), entry.summary) for entry in entries)
        return TaskResult(task, outputs, is_up_to_date=True)

    def _format_warnings(self, blocked_names: Collection[str]) -> list[str]:
        if not blocked_names:
            return []
        others = f" and {len(blocked_names) - 1} more" if len(blocked_names) > 1 else ""
        return [
            f"Keeping {self.output_directory / next(iter(blocked_names))}{others}: an edited file, another input's "
            "result or a file that popout did not write is never replaced without --overwrite. The new results get "
            "longer names, such as x.jpg.png."
        ]


def _make_read_error_result(path: str, error: OSError) -> TaskResult:
    return TaskResult(Task(str(path), ""), error=f"Cannot read {path}: {error.strerror}.")
