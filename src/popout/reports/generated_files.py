"""Replaces the files that an earlier run generated, and preserves every file that the user edited or added."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from popout.filesystem import write_atomically


class PreservedFile(NamedTuple):
    """A user's file that occupies the name of a generated file, and where the generated content went instead."""

    path: Path
    new_path: Path

    def __str__(self) -> str:
        return f"{self.path} was edited, so it was not replaced. The new version is {self.new_path}."


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def replace_generated_files(
    directory: Path,
    files: Mapping[str, bytes],
    previous_digests: Mapping[str, str],
    save_digests: Callable[[dict[str, str]], None],
) -> list[PreservedFile]:
    """Delete the unmodified files of the previous run, and write `files`. The caller holds the directory's lock.

    Args:
        directory: The output directory.
        files: The new contents, keyed by POSIX path relative to `directory`.
        previous_digests: What the previous run passed to `save_digests`. A file with any other content is the user's.
        save_digests: Stores the new digests. It is called after the deletions and before the writes, so that the stored
            digests match every generated file if the process is killed at any point.

    Returns:
        The user's files that occupy a name in `files`. `x.tex` is then written as `x.new.tex`.
    """
    for name, digest in previous_digests.items():
        path = directory / name
        if path.is_file() and not path.is_symlink() and compute_digest(path.read_bytes()) == digest:
            path.unlink()
    output_names = {name: _find_available_name(directory, name, content) for name, content in files.items()}
    save_digests({output_names[name]: compute_digest(content) for name, content in files.items()})
    for name, content in files.items():
        write_atomically(directory / output_names[name], content)
    return [
        PreservedFile(directory / name, directory / output_name)
        for name, output_name in output_names.items()
        if output_name != name
    ]


def _find_available_name(directory: Path, name: str, content: bytes) -> str:
    def is_available(path: Path) -> bool:
        return not path.is_symlink() and (not path.exists() or (path.is_file() and path.read_bytes() == content))

    return next(candidate for candidate in _generate_names(name) if is_available(directory / candidate))


def _generate_names(name: str) -> Iterator[str]:
    """Yield x.tex, x.new.tex, x.new2.tex and so on."""
    path = PurePosixPath(name)
    yield name
    for number in count(1):
        yield str(path.with_suffix(f".new{number if number > 1 else ''}{path.suffix}"))
