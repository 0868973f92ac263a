"""ZIP responses."""

import shutil
import stat
import time
import zipfile
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import IO

from fastapi.responses import StreamingResponse

from popout.server.file_names import format_content_disposition

CHUNK_BYTES = 1 << 20
UNIX_SYSTEM_ID = 3


def make_archive_response(entries: Iterable[tuple[str, IO[bytes]]], archive_name: str) -> StreamingResponse:
    """Return a ZIP of (name, file) entries. They are stored uncompressed, because images are already compressed."""
    archive_file = SpooledTemporaryFile(CHUNK_BYTES)  # noqa: SIM115 (closed by _read_chunks)
    try:
        with zipfile.ZipFile(archive_file, "w") as archive:
            for name, file in entries:
                info = zipfile.ZipInfo(name, time.localtime()[:6])
                info.create_system = UNIX_SYSTEM_ID  # for a DOS entry, unzip ignores the UTF-8 flag of the name
                info.external_attr = (stat.S_IFREG | 0o644) << 16
                with archive.open(info, "w") as entry:
                    shutil.copyfileobj(file, entry)
    except BaseException:
        archive_file.close()
        raise
    headers = {
        "Content-Length": str(archive_file.tell()),
        "Content-Disposition": format_content_disposition(archive_name, "attachment"),
    }
    return StreamingResponse(_read_chunks(archive_file), headers=headers, media_type="application/zip")


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
