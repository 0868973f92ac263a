"""Migration of recipes from format 1 to format 2, which renames keys."""

from collections.abc import Mapping
from typing import Any

from popout.errors import UsageError

RECIPE_FORMAT_VERSION = 2
RENAMED_TOP_LEVEL_KEYS = {"early_sizes": "progressive_sizes", "optimiser": "optimizer"}
RENAMED_NESTED_KEYS = {
    "optimizer": {
        "kind": "name",
        "rate": "learning_rate",
        "backbone_rate": "backbone_learning_rate",
        "frozen": "frozen_backbone_fraction",
        "warmup": "warmup_fraction",
        "clip": "max_grad_norm",
    },
    "augment": {"colour": "color_jitter", "empty": "negative_probability", "small_objects": "small_object_exponent"},
    "validation": {"share": "fraction", "most": "max_samples", "times": "count"},
}


def migrate_key(key: str) -> str:
    """Return the format 2 name of a dotted key of either format."""
    section, separator, name = key.partition(".")
    section = RENAMED_TOP_LEVEL_KEYS.get(section, section)
    return section + separator + RENAMED_NESTED_KEYS.get(section, {}).get(name, name)


def migrate_recipe(table: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Return a copy of `table` in format 2. A table with no `format` key may use the keys of either format."""
    version = table.get("format", 1)
    if version == RECIPE_FORMAT_VERSION:
        return dict(table)
    if version != 1:
        raise UsageError(
            f"The recipe {source} has format {version!r}; this popout reads up to {RECIPE_FORMAT_VERSION}."
        )
    migrated = _rename_keys(table, RENAMED_TOP_LEVEL_KEYS, source)
    for section, new_names in RENAMED_NESTED_KEYS.items():
        if isinstance(migrated.get(section), dict):
            migrated[section] = _rename_keys(migrated[section], new_names, source)
    return migrated | {"format": RECIPE_FORMAT_VERSION}


def _rename_keys(table: Mapping[str, Any], new_names: Mapping[str, str], source: object) -> dict[str, Any]:
    for old_name, new_name in new_names.items():
        if old_name in table and new_name in table:
            raise UsageError(f"The recipe {source} has both {new_name!r} and its format 1 name {old_name!r}.")
    return {new_names.get(key, key): value for key, value in table.items()}
