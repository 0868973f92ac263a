"""Finding a job's input files, and the mask or depth map of each."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from popout.batch.identity import compute_location_digest
from popout.batch.journal import OutputJournal
from popout.errors import PopoutError
from popout.filesystem import walk_files
from popout.images.encoding import SUFFIXES
from popout.images.listing import EXTENSIONS
from popout.video.formats import VIDEO_EXTENSIONS

INPUT_EXTENSIONS = EXTENSIONS | VIDEO_EXTENSIONS


class InputFile(NamedTuple):
    path: Path
    name: str  # the relative POSIX path in the mirrored tree
    is_explicit: bool  # named by the user, not found in a directory


def find_inputs(
    inputs: Sequence[Path], output_directory: Path, on_error: Callable[[OSError], None]
) -> Iterator[InputFile]:
    """Yield the files of `inputs`, outside `output_directory`. `on_error` receives an unlistable directory's error."""
    paths = {Path(os.path.abspath(path)): path for path in inputs}  # noqa: PTH100 (a link keeps its own name)
    directories = {root for root, path in paths.items() if path.is_dir()}
    has_duplicate_names = len({root.name for root in paths}) < len(paths)
    root_names = get_distinct_names(list(paths)) if has_duplicate_names else [root.name for root in paths]
    for (root, path), root_name in zip(paths.items(), root_names, strict=True):
        if root not in directories:
            yield InputFile(path, root_name, is_explicit=True)
            continue
        prefix = PurePosixPath(root_name if len(directories) > 1 or has_duplicate_names else "")
        for file in walk_files(path, INPUT_EXTENSIONS, skip=output_directory, on_error=on_error):
            yield InputFile(file, (prefix / file.relative_to(path).as_posix()).as_posix(), is_explicit=False)


def get_distinct_names(paths: Sequence[PurePath]) -> list[str]:
    """Return absolute `paths` relative to their common ancestor. On several drives, each starts with its drive."""
    for ancestor in (paths[0], *paths[0].parents):
        if all(path.is_relative_to(ancestor) for path in paths):
            return [path.relative_to(ancestor).as_posix() for path in paths]
    return [PurePosixPath(path.drive.replace("\\", "/").strip("/?.:"), *path.parts[1:]).as_posix() for path in paths]


def exclude_outputs(files: Sequence[InputFile], journal: OutputJournal) -> list[InputFile]:
    """Return `files` without popout's own outputs, where the output directory is also an input."""
    input_names = {file.name for file in files}
    output_prefix = os.path.join(os.path.realpath(journal.directory), "")  # noqa: PTH118

    def is_output(file: InputFile) -> bool:
        real_path = os.path.realpath(file.path)
        if not real_path.startswith(output_prefix):
            return False
        entry = journal.find_matching_entry(Path(real_path.removeprefix(output_prefix)).as_posix())
        return bool(entry and (entry.input_name in input_names or not (file.is_explicit or file.path.is_symlink())))

    return [file for file in files if not is_output(file)]


class CompanionIndex:
    """The masks or depth maps of `files`: one file for all of them, or a directory with one for each."""

    def __init__(self, source: Path | None, role: str, files: Sequence[InputFile]) -> None:
        self._source, self._role = source, role
        self._paths: dict[str, list[Path]] | None = None
        if source and source.is_dir():
            from popout.datasets.index import index_masks, rename_to_match

            self._journal, self._paths = OutputJournal(source), index_masks(source)
            self._paths_by_stem = rename_to_match(self._paths, {_get_stem(file.name) for file in files})

    def find(self, file: InputFile) -> Path | None:
        """Return the companion of `file`, or raise a `PopoutError` if the directory has none, or several."""
        if self._source is None or self._paths is None:
            return self._source
        location = compute_location_digest(file.path)
        for suffix, *_ in SUFFIXES.values():  # an output directory knows which file is whose, whatever its name
            for entry in self._journal.list_entries(file.name, suffix):
                path = self._source / entry.output_name
                is_own = entry.input_identity and entry.input_identity.location == location
                if is_own and not entry.base_name and path.is_file():
                    return path
        paths = self._paths.get(_get_stem(f"{file.name}.")) or self._paths_by_stem.get(_get_stem(file.name), [])
        if len(paths) != 1:
            found = f"several: {' and '.join(map(str, paths))}" if paths else "none"
            raise PopoutError(f"{file.path} needs one {self._role} of its name in {self._source}, which has {found}.")
        return paths[0]


def _get_stem(name: str) -> str:
    return unicodedata.normalize("NFC", name.rpartition(".")[0] or name)
