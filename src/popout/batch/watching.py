"""Watching input directories for new and changed files.

The directories are polled, because file system events are not delivered for network drives.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from popout.batch.planner import DirectoryPlanner
from popout.filesystem import walk_files
from popout.images.listing import EXTENSIONS

POLL_INTERVAL_SECONDS = 1.0

FileStamps = dict[Path, tuple[int, int, int]]


def watch_inputs(planner: DirectoryPlanner) -> Iterator[set[Path]]:
    """Yield, without end, the input files that have arrived or changed. The first set has those already there.

    A file is yielded once it has not changed for one poll interval, so that a copy in progress is not read. When a
    mask, a depth map or the background changes, every input is yielded, and the planner skips the unaffected ones.
    """
    previous_inputs, previous_companions = _scan(planner)
    handled_inputs: FileStamps = {}
    handled_companions = previous_companions
    while True:
        time.sleep(POLL_INTERVAL_SECONDS)
        inputs, companions = _scan(planner)
        if companions == previous_companions:
            if companions != handled_companions:
                handled_inputs, handled_companions = {}, companions
            stable_inputs = {path: stamp for path, stamp in inputs.items() if previous_inputs.get(path) == stamp}
            if paths := {path for path, stamp in stable_inputs.items() if handled_inputs.get(path) != stamp}:
                yield paths
            handled_inputs = stable_inputs
        previous_inputs, previous_companions = inputs, companions


def _scan(planner: DirectoryPlanner) -> tuple[FileStamps, FileStamps]:
    """Return the stamps of the inputs, and of the files that the options name."""

    def ignore_error(_: OSError) -> None:
        """A directory may be moved or deleted at any time."""

    companion_paths: list[Path] = []
    for path in planner.options.input_paths:
        companion_paths += walk_files(path, EXTENSIONS, on_error=ignore_error) if path.is_dir() else [path]
    return _read_stamps(file.path for file in planner.find_files(ignore_error)), _read_stamps(companion_paths)


def _read_stamps(paths: Iterable[Path]) -> FileStamps:
    """An empty file is left out, since its writer has only just created it."""
    stamps = {}
    for path in paths:
        with suppress(OSError):
            if (status := path.stat()).st_size:
                stamps[path] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamps
