"""Ablations. Each row and seed is a run of its own, so an ablation resumes."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from popout.datasets import Pair, compute_dataset_digest
from popout.errors import UsageError
from popout.evaluation import score_model
from popout.filesystem import write_atomically
from popout.inference.registry import read_card
from popout.networks import ABLATIONS
from popout.training.api import train
from popout.training.plan import compute_file_digest, make_plan
from popout.training.recipe import DURATION_KEYS, Recipe, read_toml
from popout.training.run_directory import RunDirectory

VALIDATION = "validation"
ROW_NAME_PATTERN = re.compile(r"\w[\w+.,=() -]*")  # a row's name becomes a directory's

Rows = Mapping[str, Mapping[str, Any]]  # recipe overrides by row name, then by dotted key
RunScores = Mapping[str, Mapping[str, float]]  # by dataset, then by metric


def get_paper_rows(paper: str) -> Rows:
    """Return the rows of "gscinet" or "mfdanet". They set the context, decoder and width, but not the backbone."""
    return {
        name: {f"network.{key}": getattr(architecture, key) for key in ("context", "decoder", "width")}
        for name, architecture in ABLATIONS[paper].items()
    }


def read_rows(path: Path) -> Rows:
    """Read a TOML file with one table of recipe overrides for each row."""
    rows = read_toml(path)
    if not rows:
        raise UsageError(f"{path} has no rows. Write each as a table, such as [baseline].")
    for name, overrides in rows.items():
        if not isinstance(overrides, dict):
            raise UsageError(f"In {path}, {name!r} is not a table. Put each override under a row's [name].")
        if not ROW_NAME_PATTERN.fullmatch(name):
            raise UsageError(f"In {path}, the row name {name!r} may have only letters, digits, spaces and _+.,=()-.")
    if len(set(map(str.casefold, rows))) < len(rows):
        raise UsageError(f"In {path}, two row names differ only in case.")
    return {name: _flatten_table(overrides) for name, overrides in rows.items()}


def ablate(
    rows: Rows,
    pairs: Sequence[Pair],
    output_directory: Path,
    recipe: Recipe,
    *,
    seed_count: int = 1,
    test_sets: Mapping[str, Sequence[Pair]] = {},
    data_name: str = "",
    device: str = "auto",
    check_masks: bool = True,
    on_run: Callable[[Path], object] = lambda path: None,
) -> dict[str, list[RunScores]]:
    """Train `recipe` with each row's overrides. Return each row's scores by seed, on validation and `test_sets`."""
    if recipe.minutes or any(key in overrides for overrides in rows.values() for key in DURATION_KEYS):
        raise UsageError("The rows must take an equal number of steps: give one --steps or --epochs for all of them.")
    # All plans are made first, so that a mistake in the last row costs no training.
    plans = []
    for seed in range(recipe.seed, recipe.seed + seed_count):
        for name, overrides in rows.items():
            variant = recipe.with_settings({"description": f"The ablation row {name}.", **overrides, "seed": seed})
            plans.append((name, make_plan(pairs, variant, f"{name}-seed-{seed}")))
    results: dict[str, list[RunScores]] = {}
    for name, plan in plans:
        run = RunDirectory(output_directory / plan.card.name)
        on_run(run.path)
        if not run.model_path.exists():
            train(pairs, run.path, plan.recipe, data_name=data_name, device=device, check_masks=check_masks)
        elif changed_keys := run.diff_settings(plan, 1):
            raise UsageError(
                f"{run.path} has a run with other settings ({', '.join(changed_keys)}). Name another directory."
            )
        scores = {key: _score_run(run, test_pairs, check_masks) for key, test_pairs in test_sets.items()}
        validation = read_card(run.model_path).training[-1].validation
        results.setdefault(name, []).append({VALIDATION: validation, **scores})
    return results


def _flatten_table(table: Mapping[str, Any]) -> dict[str, Any]:
    nested = {
        f"{name}.{key}": x for name, value in table.items() if isinstance(value, dict) for key, x in value.items()
    }
    return {name: value for name, value in table.items() if not isinstance(value, dict)} | nested


def _score_run(run: RunDirectory, pairs: Sequence[Pair], check_masks: bool) -> dict[str, float]:
    """Return the run's scores on `pairs`, cached by the content of both."""
    path = run.path / f"scores-{compute_dataset_digest(pairs)[:16]}-{compute_file_digest(run.model_path)[:16]}.json"
    if not path.exists():
        scores = score_model(run.model_path, pairs, check_masks=check_masks)
        write_atomically(path, msgspec.json.encode(scores.as_dict()))
    return msgspec.json.decode(path.read_bytes())
