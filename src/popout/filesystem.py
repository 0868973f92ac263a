"""Atomic writes, overwrite guards, directory locks and directory traversal."""

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2s
from pathlib import Path

from popout.errors import PopoutError, UsageError

IGNORED_DIRECTORY_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
LOCK_FILE_NAME = ".popout.lock"


def get_cache_directory() -> Path:
    """Return popout's cache directory, which may not exist yet: `POPOUT_CACHE_DIR`, or the platform's default."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("POPOUT_CACHE_DIR") or user_cache_path("popout", appauthor=False))


def get_temporary_path(path: Path) -> Path:
    """Return the hidden sibling that `replace_atomically(path)` writes to."""
    return path.with_name(f".{blake2s(os.fsencode(path.name), digest_size=8).hexdigest()}.partial")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds and deleted if it raises.

    The temporary name depends only on `path`, so a rerun replaces what a killed process left behind.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = get_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Replace `path` with `content`, so that a reader sees either the whole old file or the whole new one.

    With `durable`, the content is synced to disk before the rename, so that a power failure cannot lose both.
    """
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def rename_exclusively(source_path: Path, destination_path: Path) -> None:
    """Rename a file, or raise `FileExistsError` if `destination_path` exists."""
    try:
        os.link(source_path, destination_path)
    except OSError:  # the destination exists, or the file system has no hard links (FAT, some network drives)
        if os.path.lexists(destination_path):
            raise FileExistsError(f"{destination_path} exists") from None
        source_path.rename(destination_path)
    else:
        source_path.unlink()


def get_file_id(path: str | os.PathLike) -> Hashable | None:
    """Return a value that is equal for all links to one file or directory, or None if `path` is inaccessible."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    if status.st_ino == 0:  # Windows network drives have no inode numbers
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def check_not_input(output_path: str | os.PathLike, input_paths: Iterable[object]) -> None:
    """Raise `UsageError` if `output_path` is one of `input_paths` under any name or link.

    Items that are not `os.PathLike`, such as None or a color name, are ignored.
    """
    if (output_id := get_file_id(output_path)) is None:
        return
    for input_path in input_paths:
        if isinstance(input_path, os.PathLike) and get_file_id(input_path) == output_id:
            raise UsageError(f"Writing {output_path} would overwrite the input {input_path}. Choose another name.")


def check_outside_inputs(output_directory: Path, input_directories: Iterable[Path]) -> None:
    """Raise `UsageError` if `output_directory` is one of `input_directories`, or is inside one of them."""
    resolved_directory = Path(os.path.realpath(output_directory))
    ancestor_ids = {get_file_id(path) for path in (resolved_directory, *resolved_directory.parents)} - {None}
    for input_directory in input_directories:
        if get_file_id(input_directory) in ancestor_ids:
            raise UsageError(
                f"{output_directory} is inside the input directory {input_directory}. Choose another directory."
            )


@contextmanager
def lock_directory(
    directory: Path, *, wait: bool = False, on_wait: Callable[[], object] | None = None
) -> Iterator[None]:
    """Create `directory` and hold an exclusive lock on it. The operating system releases it if the process dies.

    Args:
        directory: The directory, which gets a hidden lock file.
        wait: Whether to block until another holder releases the lock.
        on_wait: Called once before blocking.

    Raises:
        PopoutError: Another process or thread holds the lock, and `wait` is false.
    """
    from filelock import FileLock, Timeout

    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK_FILE_NAME, thread_local=False)
    try:
        held_lock = lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise PopoutError(f"Another popout job is writing to {directory}. Wait for it to finish.") from None
        if on_wait:
            on_wait()
        held_lock = lock.acquire()
    with held_lock:
        yield


def walk_files(
    directory: Path,
    extensions: Collection[str],
    *,
    skip: Path | None = None,
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[Path]:
    """Yield the files under `directory`, depth first and sorted by name, without hidden files and system directories.

    Symbolic links are followed, except into an ancestor. A broken or circular link is yielded if it has one of the
    `extensions`, so that its reader reports it.

    Args:
        directory: The root of the traversal.
        extensions: Lowercase extensions, with the dot.
        skip: A subdirectory to leave out.
        on_error: Receives the error of a directory that cannot be listed. Without it, the error is raised.
    """

    def walk(parent: Path, excluded_ids: set[Hashable]) -> Iterator[Path]:
        try:
            with os.scandir(parent) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if on_error is None:
                raise
            on_error(error)
            return
        excluded_ids = (excluded_ids | {get_file_id(parent)}) - {None}
        for entry in entries:
            if entry.name.startswith(".") or entry.name in IGNORED_DIRECTORY_NAMES:
                continue
            path, is_link = parent / entry.name, entry.is_symlink()
            if os.path.isdir(path) if is_link else entry.is_dir():  # noqa: PTH112 (false, not an error, for a loop)
                if get_file_id(path) not in excluded_ids:
                    yield from walk(path, excluded_ids)
            elif path.suffix.lower() in extensions and (is_link or entry.is_file()):
                yield path

    return walk(directory, {get_file_id(skip)} if skip else set())
