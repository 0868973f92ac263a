"""Errors that translate a rembg command line to the equivalent popout command."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from popout.rembg_models import is_rembg_model

REMBG_COMMANDS = ("i", "p", "s", "b", "d", "m")
NO_EQUIVALENT = {
    "b": "For raw frames, run: popout predict - --frame-size WIDTHxHEIGHT -o OUTPUT",
    "d": "popout's models are part of the package, so there is nothing to download. `popout models` lists them.",
    "m": "popout's models are part of the package, so there is nothing to migrate. `popout models` lists them.",
}
REMBG_ONLY_OPTIONS = [
    click.Option(["-a", "--alpha-matting"], is_flag=True),
    click.Option(["-af", "--alpha-matting-foreground-threshold"]),
    click.Option(["-ab", "--alpha-matting-background-threshold"]),
    click.Option(["-ae", "--alpha-matting-erode-size"]),
    click.Option(["-om", "--only-mask"], is_flag=True),
    click.Option(["-ppm", "--post-process-mask"], is_flag=True),
    click.Option(["-dc", "--decontaminate"], is_flag=True),
    click.Option(["-vm", "--vitmatte"], is_flag=True),
    click.Option(["-bgc", "--bgcolor"], nargs=4),
    click.Option(["-x", "--extras"]),
]
REMOVAL_PARAMETERS = [
    *REMBG_ONLY_OPTIONS,
    click.Option(["-m", "--model"]),
    click.Option(["-w", "--watch"], is_flag=True),
    click.Option(["-d", "--delete_input"], is_flag=True),
    click.Option(["-o", "--output"]),
    click.Argument(["paths"], nargs=-1),
]
SERVER_PARAMETERS: list[click.Parameter] = [
    click.Option(["-p", "--port"]),
    click.Option(["-h", "--host"]),
    click.Option(["-l", "--log_level"]),
    click.Option(["-t", "--threads"]),
    click.Option(["--no-ui"], is_flag=True),
]


def reject_rembg_syntax(command_name: str, arguments: Sequence[str]) -> None:
    """Raise `click.UsageError` with popout's equivalent for a rembg command, or for `predict` with a rembg option."""
    if command_name in NO_EQUIVALENT:
        raise click.UsageError(f"{command_name!r} is a rembg command. {NO_EQUIVALENT[command_name]}")
    if command_name == "s":
        raise _make_error("'s' is a rembg command", _translate_server(arguments))
    if command_name in REMBG_COMMANDS:
        raise _make_error(f"{command_name!r} is a rembg command", _translate_removal(command_name, arguments))
    if command_name == "predict":
        # click would read -om as `-o m`.
        options = arguments[: arguments.index("--")] if "--" in arguments else arguments
        for name in (name for option in REMBG_ONLY_OPTIONS for name in option.opts if name in options):
            raise _make_error(f"{name} is a rembg option", _translate_removal("i", arguments))


def _make_error(problem: str, equivalent: Sequence[str]) -> click.UsageError:
    return click.UsageError(f"{problem}. popout's equivalent is:\n  {shlex.join(['popout', *equivalent])}")


def _parse(parameters: Sequence[click.Parameter], arguments: Sequence[str]) -> dict[str, Any]:
    """Return the parameter values by name, or an empty dict if rembg would not accept `arguments` either."""
    command = click.Command("rembg", params=list(parameters), add_help_option=False)
    with suppress(click.UsageError):
        return command.make_context("rembg", list(arguments)).params
    return {}


def _translate_removal(command_name: str, arguments: Sequence[str]) -> list[str]:
    values = _parse(REMOVAL_PARAMETERS, arguments)
    if not values:
        return ["predict", "INPUT", "-o", "OUTPUT"]
    paths = [*values["paths"], *filter(None, [values["output"]])]
    input_path, output_path = [*paths, "-", "-"][:2]
    if len(paths) > 2:
        input_path, output_path = "INPUT", "OUTPUT"
    equivalent = ["predict", input_path, "-o", output_path]
    if values["model"] and not is_rembg_model(values["model"]):
        equivalent += ["--model", values["model"]]
    if values["only_mask"]:
        equivalent += ["--as", "mask" if values["post_process_mask"] else "map"]
    else:
        if values["post_process_mask"] and not (values["alpha_matting"] or values["vitmatte"]):
            equivalent += ["--threshold", "0.5"]
        if values["bgcolor"]:
            equivalent += ["--background", ",".join(values["bgcolor"])]
    return equivalent + (["--watch"] if values["watch"] and command_name == "p" else [])


def _translate_server(arguments: Sequence[str]) -> list[str]:
    values = _parse(SERVER_PARAMETERS, arguments)
    equivalent = ["serve"]
    for rembg_name, option in (("port", "--port"), ("host", "--host"), ("threads", "--workers")):
        if values.get(rembg_name):
            equivalent += [option, values[rembg_name]]
    return equivalent
