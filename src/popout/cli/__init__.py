"""The `popout` command. This is the only package that prints or exits.

Each subcommand is the function `command` in the module of its name, and imports its dependencies when it runs.
"""

import atexit
import codecs
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from popout.cli.options import is_windows
from popout.cli.rembg_commands import reject_rembg_syntax
from popout.errors import PopoutError, UsageError
from popout.system import raise_mmap_threshold

COMMANDS = (
    "predict",
    "evaluate",
    "report",
    "train",
    "ablate",
    "export",
    "inspect",
    "check",
    "models",
    "bench",
    "serve",
)


class CommandGroup(click.Group):
    """Loads subcommands lazily, and converts popout's exceptions to a message and an exit status."""

    def main(self, args: Sequence[str] | None = None, *positional: Any, **keywords: Any) -> Any:
        configure_output_encoding()
        if args is None and is_windows():
            # click would expand wildcards in every argument, such as `--allow-origin *`. See `WildcardArgument`.
            args = [os.path.expanduser(argument) for argument in sys.argv[1:]]  # noqa: PTH111
        return super().main(args, *positional, **keywords)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command = import_module(f"popout.cli.{cmd_name}").command
        command.name = cmd_name
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing:  # shell completion
            reject_rembg_syntax(args[0], args[1:])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently when the reader closes the pipe
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except (PopoutError, OSError) as error:
            raise click.ClickException(str(error)) from error


def configure_output_encoding() -> None:
    """Make printing unable to fail on any character. Redirected output is UTF-8, where Windows defaults to cp1252."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
        elif isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")  # for file names that are not valid UTF-8


@click.group("popout", cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="popout")
def main() -> None:
    """Salient object detection: cut-outs, saliency maps, masks and crops of images and video."""
    raise_mmap_threshold()
    atexit.register(gc.freeze)  # skips the final garbage collection, which would traverse every imported module
