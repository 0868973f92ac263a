"""Recovers the file digests of a report whose record has none, as popout 0.2.0 and earlier wrote it."""

import re
from base64 import b64decode
from collections.abc import Iterable
from pathlib import Path
from tempfile import mkdtemp

from popout.filesystem import write_atomically
from popout.reports.generated_files import compute_digest
from popout.reports.latex import build_latex_document

DOWNLOAD_LINK = re.compile(rb'download="([\w-]+\.\w+)" href="data:application/octet-stream;base64,([^"]*)"')


def recover_digests(page_path: Path, file_names: Iterable[str]) -> dict[str, str]:
    """Return the digests of the generated files among `file_names`, which are relative to the page's directory.

    The page embeds the original of every table as a download link, so edits to tables are detected exactly. Edits to
    the figures and to the page cannot be detected, so these files are copied to a new `backup-*` directory.
    """
    directory = page_path.parent
    page = page_path.read_bytes() if page_path.is_file() else b""
    originals = {f"tables/{name.decode()}": b64decode(encoded) for name, encoded in DOWNLOAD_LINK.findall(page)}
    latex_tables = [content.decode() for name, content in originals.items() if name.endswith(".tex")]
    originals["tables/all.tex"] = build_latex_document(latex_tables).encode()

    unverified_names = [name for name in file_names if not name.startswith("tables/") and (directory / name).is_file()]
    if unverified_names:
        backup_directory = Path(mkdtemp(prefix="backup-", dir=directory))
        for name in unverified_names:
            originals[name] = (directory / name).read_bytes()
            write_atomically(backup_directory / name, originals[name])
    return {name: compute_digest(content) for name, content in originals.items()}
