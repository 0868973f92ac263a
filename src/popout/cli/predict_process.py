"""The process-wide settings of `popout predict`. For one small image, start-up and exit take most of its time."""

import gc
import os
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from popout.system import get_cpu_count


def configure_process(prefetched_model_path: Path | None) -> None:
    """Import the prediction code, while the model at `prefetched_model_path` loads on another core."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused here, and its threads spin while they start
    if _owns_process():
        gc.disable()  # imports create many objects and no garbage
        if prefetched_model_path:
            from popout.runtime.session import prefetch_session

            prefetch_session(prefetched_model_path, "cpu", get_cpu_count())
        for name in ("popout.batch.worker", "popout.images.formats.jpeg"):
            import_module(name)
        gc.freeze()
        gc.enable()

    from popout.images import raise_pillow_pixel_limit
    from popout.video import VideoWarning

    raise_pillow_pixel_limit()
    warnings.filterwarnings("ignore", module="PIL")  # about metadata that is dropped, and sizes that are refused
    warnings.filterwarnings("ignore", category=VideoWarning)  # they are printed from the results


def exit_process(status: int, *, needs_cleanup: bool) -> NoReturn:
    """Exit. Every file is closed by now, so unloading the modules and the model is skipped unless `needs_cleanup`."""
    if _owns_process() and not needs_cleanup:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _owns_process() -> bool:
    """Return whether the process was started as this command, rather than by a program that invokes it."""
    program = Path(sys.argv[0])
    return sys.argv[1:2] == ["predict"] and (program.stem == "popout" or program.match("popout/__main__.py"))
