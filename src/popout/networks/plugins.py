"""Importing the files, modules and installed packages that register their own network parts."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path

from popout.errors import UsageError

ENTRY_POINT_GROUP = "popout.plugins"


def load_plugins(plugins: Iterable[str | Path] = ()) -> None:
    """Import the installed `popout.plugins` entry points, and then `plugins`. Each is imported once per process.

    Args:
        plugins: Paths of `.py` files, or names of importable modules.

    Raises:
        UsageError: A plugin does not exist or raises an exception. The message gives the file and line.
    """
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        with _report_import_errors(entry_point.value):
            entry_point.load()
    for plugin in [plugins] if isinstance(plugins, str | Path) else plugins:
        with _report_import_errors(plugin):
            if isinstance(plugin, Path) or plugin.endswith(".py") or Path(plugin).name != plugin:
                _import_file(Path(plugin).resolve())
            else:
                importlib.import_module(plugin)


def _import_file(path: Path) -> None:
    # A name derived from the path cannot shadow an installed module, or another plugin with the same file name.
    module_name = f"popout_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if module_name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise FileNotFoundError(f"{path} is not a .py file")
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # so that the plugin can import the files beside it
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise


@contextmanager
def _report_import_errors(plugin: str | Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        location = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
        raise UsageError(f"Could not import the plugin {plugin}{location}: {type(error).__name__}: {error}") from error
