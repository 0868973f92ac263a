"""Options and argument types that several commands share."""

import glob
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from popout.runtime.devices import DEVICES

EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_PATH = click.Path(exists=True, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)
POSITIVE = click.FloatRange(0, 1e9, min_open=True)


def is_windows() -> bool:
    return sys.platform == "win32"


class WildcardArgument(click.Argument):
    """A variadic path argument whose wildcards are expanded on Windows, where the shell does not expand them."""

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        if is_windows() and isinstance(value, tuple | list):
            value = tuple(path for pattern in value for path in expand_wildcards(pattern))
        return super().type_cast_value(ctx, value)


def expand_wildcards(pattern: str) -> list[str]:
    """Return the paths that match `pattern`, or `pattern` itself if it exists, as a[1].jpg may, or has no match."""
    return [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True)) or [pattern]  # noqa: PTH207


model_option = click.option(
    "-m", "--model", metavar="MODEL", help="A built-in name, a model file or a run directory.  [default: accurate]"
)
device_option = click.option(
    "--device", type=click.Choice(list(DEVICES)), default="cpu", help="The device that runs the network."
)
plugin_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    metavar="FILE|MODULE",
    help="Import this first, to register your own backbone, context module, decoder or loss. Repeatable.",
)
mask_check_option = click.option(
    "--no-mask-check",
    "check_masks",
    flag_value=False,
    default=True,
    show_default=False,
    help="Accept masks that are nearly all empty or look inverted.",
)


def training_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the dataset arguments and the recipe overrides that `train` and `ablate` share."""
    for decorator in (
        click.option(
            "--device", type=click.Choice(["auto", "cpu", "cuda", "mps"]), default="auto", help="The training device."
        ),
        click.option(
            "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override one recipe key. Repeatable."
        ),
        click.option("--steps", type=click.IntRange(1), help="Train for this many steps."),
        click.option("--epochs", type=POSITIVE, help="Train for this many epochs."),
        click.argument("masks", type=EXISTING_PATH, required=False),
        click.argument("dataset", type=EXISTING_DIRECTORY),
    ):
        command = decorator(command)
    return command
