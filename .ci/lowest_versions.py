"""Print each runtime dependency in pyproject.toml pinned to its declared lower bound, as a requirements file."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

EXCLUDED_NAMES = {"torch"}  # a second copy would be a download of several gigabytes
RUNTIME_EXTRAS = ("train", "report", "heic", "video", "serve", "ray")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
lines = [
    *project["dependencies"],
    *(line for extra in RUNTIME_EXTRAS for line in project["optional-dependencies"][extra]),
]
for requirement in map(Requirement, lines):
    if requirement.name not in EXCLUDED_NAMES and (not requirement.marker or requirement.marker.evaluate()):
        for specifier in requirement.specifier:
            if specifier.operator == ">=":
                print(f"{requirement.name}=={specifier.version}")
