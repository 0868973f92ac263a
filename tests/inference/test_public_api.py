"""The flat `popout` namespace, at run time and for a type checker."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import popout

USER_SCRIPT = """
import io
import popout

model: popout.Model = popout.load("fast")
result = model.predict("photo.jpg", keep=[(1, 2)], box=(0, 0, 5, 5), detail="high")
content: bytes = result.to_bytes(format="png", background=(255, 255, 255), aspect="16:9")
result.save(io.BytesIO(), popout.RenderOptions(kind="mask"))
version: str = popout.__version__
popout.datasets.find_pairs
result.cutout(backgruond="white")  # error
result.render(kind="cutuot")  # error
model.predict("photo.jpg", detail="hihg")  # error
result.has_subjet  # error
popout.laod()  # error
popout.RenderOptions(margn=0.1)  # error
"""


def test_every_exported_name_resolves():
    assert all(getattr(popout, name) is not None for name in popout.__all__)
    assert set(dir(popout)) >= set(popout._LAZY_IMPORTS)
    assert not hasattr(popout, "laod")


def test_version_is_the_project_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert popout.__version__ == project["version"]


def test_subpackages_are_reachable_after_a_plain_import():
    directories = {path.parent.name for path in Path(popout.__file__).parent.glob("*/__init__.py")}
    assert set(popout._SUBPACKAGES) >= directories - {"cli", "runtime"}
    subprocess.run(
        [sys.executable, "-c", "import popout; popout.datasets.find_pairs; popout.metrics.Scores"], check=True
    )


def test_mypy_reports_exactly_the_misspelled_lines(tmp_path):
    mypy_api = pytest.importorskip("mypy.api")
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    # These libraries are slow to analyze, and the script uses none of their types.
    skipped = ",".join(f"{name}.*" for name in ("torch", "timm", "ray", "matplotlib", "onnx", "onnxscript", "fastapi"))
    (tmp_path / "mypy.ini").write_text(f"[mypy]\n[mypy-{skipped}]\nfollow_imports = skip\n")
    arguments = ["--strict", "--follow-imports=silent", "--config-file", str(tmp_path / "mypy.ini")]
    report, _, _ = mypy_api.run([*arguments, "--cache-dir", str(tmp_path / "cache"), str(tmp_path / "script.py")])
    reported = {int(line.split(".py:")[1].split(":")[0]) for line in report.splitlines() if ": error:" in line}
    assert reported == {number for number, line in enumerate(USER_SCRIPT.splitlines(), 1) if "# error" in line}, report
