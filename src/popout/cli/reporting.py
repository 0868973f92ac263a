"""What `popout predict` prints: progress, failures, the totals and the manifest."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from popout.cli.output_paths import PIPE
from popout.errors import UsageError
from popout.filesystem import check_not_input, replace_atomically

if TYPE_CHECKING:
    from popout.batch.tasks import TaskResult

TERMINAL_REFRESH_SECONDS, LOG_REFRESH_SECONDS = 0.2, 30


class Reporter:
    """Prints each result's messages, writes its manifest lines, and keeps the totals."""

    def __init__(self, manifest_file: TextIO | None, quiet: bool) -> None:
        self._manifest_file, self._quiet = manifest_file, quiet
        self.written_count = self.up_to_date_count = self.failed_count = self._usage_error_count = 0

    @property
    def exit_status(self) -> int:
        """0 without failures, 2 if the options suited no input, and 1 otherwise."""
        input_count = self.written_count + self.up_to_date_count + self.failed_count
        return 0 if not self.failed_count else 2 if self._usage_error_count == input_count else 1

    def print_message(self, message: str) -> None:
        if not self._quiet:
            click.echo(message, err=True)

    def report_results(self, results: Iterable["TaskResult"], total: int, *, list_outputs: bool = False) -> None:
        """Consume `results` under a progress bar. With `list_outputs`, name each file that is written."""
        from popout.batch.manifest import format_manifest_lines

        print_line: Callable[[str], object] = partial(click.echo, err=True)
        if total > 1 and not self._quiet and not list_outputs and sys.stderr.isatty():
            from tqdm import tqdm

            results = tqdm(results, total=total, unit="file")
            print_line = partial(tqdm.write, file=sys.stderr)
        for result in results:
            self.failed_count += bool(result.error)
            self._usage_error_count += result.is_usage_error
            self.up_to_date_count += result.is_up_to_date
            self.written_count += not (result.error or result.is_up_to_date)
            if self._manifest_file:
                self._manifest_file.write(format_manifest_lines(result))
                self._manifest_file.flush()
            for message in self._format_messages(result, list_outputs):
                print_line(message)

    def _format_messages(self, result: "TaskResult", list_outputs: bool) -> Iterator[str]:
        if result.error:
            yield f"Error: {result.error}"
        for warning in result.warnings:
            yield f"Warning: {warning}"
        if self._quiet:
            return
        if result.outputs and not result.outputs[0].summary.has_subject:
            yield f"No subject found in {'standard input' if result.input_path == PIPE else result.input_path}."
        if list_outputs and not result.is_up_to_date:
            yield from (f"Wrote {output.path}" for output in result.outputs)

    def print_totals(self, output_directory: str) -> None:
        self.print_message(
            f"{self.written_count} written to {output_directory}, {self.up_to_date_count} up to date, "
            f"{self.failed_count} failed."
        )


def check_manifest_path(manifest: str | None, input_paths: Iterable[object]) -> None:
    """Raise `UsageError` if writing the manifest would destroy an image, an input or an output journal."""
    from popout.batch.inputs import INPUT_EXTENSIONS
    from popout.batch.journal import JOURNAL_FILE_NAME

    if manifest and manifest != PIPE:
        path = Path(manifest).resolve()
        if path.suffix.lower() in INPUT_EXTENSIONS or path.name == JOURNAL_FILE_NAME:
            raise UsageError(f"A manifest cannot be named {manifest}. Use a name such as manifest.jsonl.")
        check_not_input(manifest, input_paths)


@contextmanager
def open_manifest(manifest: str | None, *, is_live: bool = False) -> Iterator[TextIO | None]:
    """A regular file appears only when it is complete, unless `is_live` asks for each line as it comes."""
    if manifest is None:
        yield None
    elif manifest == PIPE:
        yield sys.stdout
    elif is_live or (Path(manifest).exists() and not Path(manifest).is_file()):  # a device or a named pipe
        Path(manifest).parent.mkdir(parents=True, exist_ok=True)
        with Path(manifest).open("w") as file:
            yield file
    else:
        with replace_atomically(Path(manifest).resolve()) as temporary_path, temporary_path.open("w") as file:
            yield file


@contextmanager
def count_frames(quiet: bool) -> Iterator[Callable[[int, int | None], None]]:
    """Yield the function that shows a video's progress."""
    from tqdm import tqdm

    interval = TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_REFRESH_SECONDS
    with tqdm(unit="frame", leave=False, disable=quiet, delay=interval, mininterval=interval) as bar:

        def update_progress(completed_count: int, total: int | None) -> None:
            bar.total = total
            bar.update(completed_count - bar.n)

        yield update_progress
