import sys
from pathlib import Path

import click
import pytest

from popout import cli
from popout.cli import options


@pytest.fixture
def parse_on_windows(tmp_path, monkeypatch):
    """Return a function that gives the parameters that a command would receive on Windows."""
    monkeypatch.chdir(tmp_path)
    for name in ("a1.jpg", "a[1].jpg", "b.png"):
        Path(name).touch()
    for module in (cli, options):
        monkeypatch.setattr(module, "is_windows", lambda: True)
    monkeypatch.setattr(click.core, "os", type("WindowsOs", (), {**vars(click.core.os), "name": "nt"}))

    def parse(*arguments):
        parameters = {}
        command = cli.main.get_command(None, arguments[0])
        monkeypatch.setattr(command, "callback", parameters.update)
        monkeypatch.setattr(sys, "argv", ["popout", *arguments])
        cli.main(standalone_mode=False)
        return [[str(item) for item in value] for value in parameters.values() if isinstance(value, tuple | list)]

    return parse


def test_option_values_are_not_expanded_on_windows(parse_on_windows):
    assert ["*"] in parse_on_windows("serve", "--allow-origin", "*")


@pytest.mark.parametrize("command", [("report", "-d", "data"), ("predict", "-o", "out"), ("models",)])
def test_path_wildcards_are_expanded_on_windows(parse_on_windows, command):
    assert ["b.png", "a[1].jpg"] in parse_on_windows(*command, "*.png", "a[1].jpg")
