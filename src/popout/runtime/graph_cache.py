"""A per-user cache of the packaged models' optimized graphs, which load several times faster than the models do."""

import os
import platform
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2s
from pathlib import Path

from popout.filesystem import get_cache_directory

PACKAGE_DIRECTORY = Path(__file__).parents[1]
MAX_ENTRIES = 16


def get_cache_path(model_path: Path, runtime_version: str) -> Path | None:
    """Return where the optimized graph of `model_path` is cached, or None if it is not to be cached.

    A user's own models are never copied to the cache. An optimized graph is specific to the runtime's version and to
    the processor's vector width, and one home directory may be shared by different machines, so the name covers both.
    """
    if not model_path.is_relative_to(PACKAGE_DIRECTORY) or not model_path.is_file():
        return None
    import numpy as np  # the runtime has imported it by now

    status = model_path.stat()
    processor = platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")
    key = model_path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, runtime_version, processor
    digest = blake2s(repr(key).encode(), digest_size=12).hexdigest()
    return get_cache_directory() / "graphs" / f"{model_path.stem}-{digest}.onnx"


@contextmanager
def write_cache_entry(cache_path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `cache_path` if the block succeeds. The oldest entries are then deleted.

    The temporary name is unique, because several processes may load one model at the same time.
    """
    cache_path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    temporary_path = cache_path.with_stem(f"partial-{uuid.uuid4().hex[:24]}")
    temporary_path.touch()
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())  # a power failure must not leave a valid name with missing weights
        temporary_path.replace(cache_path)
    finally:
        temporary_path.unlink(missing_ok=True)
    with suppress(OSError):  # another process may be deleting them too
        entries = sorted(cache_path.parent.glob(f"*-{'[0-9a-f]' * 24}.onnx"), key=lambda path: path.stat().st_mtime)
        for path in entries[:-MAX_ENTRIES]:
            path.unlink()
