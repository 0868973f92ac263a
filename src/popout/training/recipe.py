"""Recipes: every setting that determines a run's result, as frozen structs read from TOML."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from popout.errors import UsageError, make_unknown_name_error
from popout.inference.registry import read_card, resolve_model_path
from popout.model_card import Architecture
from popout.training.recipe_migration import RECIPE_FORMAT_VERSION, migrate_key, migrate_recipe

BUILTIN_RECIPE_DIRECTORY = Path(__file__).parents[1] / "recipes"
DURATION_KEYS = ("epochs", "steps", "minutes")
DUTS_TR_EXCLUDED_NAMES = ("ILSVRC2014_train_00019441",)  # also in DUTS-TE; the built-in recipes exclude the same
DEFAULT_LOSSES = {"bce": 1.0, "iou": 1.0}

UnitFloat = Annotated[float, Meta(ge=0, le=1)]
ProperFraction = Annotated[float, Meta(ge=0, lt=1)]
NonNegativeFloat = Annotated[float, Meta(ge=0, lt=1e9)]
PositiveFloat = Annotated[float, Meta(gt=0, lt=1e9)]
PositiveInt = Annotated[int, Meta(ge=1)]
ImageSize = Annotated[int, Meta(ge=64, le=4096)]


class OptimizerConfig(Struct, frozen=True):
    """The `[optimizer]` table."""

    name: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 2e-3
    backbone_learning_rate: PositiveFloat = 2e-4
    layer_decay: UnitFloat = 1.0
    frozen_backbone_fraction: UnitFloat = 0.0
    frozen_contexts: Annotated[int, Meta(ge=0, le=5)] = 0
    weight_decay: NonNegativeFloat = 0.02
    momentum: ProperFraction = 0.9
    schedule: Literal["linear", "cosine", "polynomial", "constant"] = "linear"
    warmup_fraction: ProperFraction = 0.05
    max_grad_norm: NonNegativeFloat = 1.0
    accumulation_steps: PositiveInt = 1
    ema_decay: ProperFraction = 0.0


class AugmentationConfig(Struct, frozen=True):
    """The `[augment]` table."""

    flip: bool = True
    crop: ProperFraction = 0.1
    zoom_out: UnitFloat = 0.0
    close_up: UnitFloat = 0.0
    rotation: NonNegativeFloat = 0.0
    color_jitter: UnitFloat = 0.0
    negative_probability: UnitFloat = 0.0
    graphics_probability: UnitFloat = 0.0
    small_object_exponent: UnitFloat = 0.0


class ValidationConfig(Struct, frozen=True):
    """The `[validation]` table."""

    fraction: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    max_samples: PositiveInt = 300
    max_unlabelled_samples: Annotated[int, Meta(ge=0)] = 2000
    count: PositiveInt = 10


class Recipe(Struct, frozen=True):
    """The settings of a training run. The manual's recipe reference describes every key."""

    format: int = RECIPE_FORMAT_VERSION
    description: str = ""
    size: ImageSize | None = None
    progressive_sizes: tuple[ImageSize, ...] = ()
    multi_scale_sizes: tuple[ImageSize, ...] = ()
    decoded_size: ImageSize | None = None
    epochs: PositiveFloat | None = None
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    batch_size: PositiveInt = 8
    losses: dict[str, NonNegativeFloat] = field(default_factory=DEFAULT_LOSSES.copy)
    edge_weight: NonNegativeFloat = 0.0
    side_output_weight: NonNegativeFloat = 1.0
    drop_path: ProperFraction = 0.0
    teacher: str | None = None
    teacher_weight: NonNegativeFloat = 1.0
    unlabelled_fraction: Annotated[float, Meta(gt=0, lt=1)] = 0.6
    sharpness: PositiveFloat | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    pretrained_backbone: bool = True
    backbone_from: str | None = None
    initial_model_fraction: ProperFraction = 0.0
    seed: Annotated[int, Meta(ge=0)] = 0
    exclude: tuple[str, ...] = ()
    network: Architecture | None = None
    optimizer: OptimizerConfig = OptimizerConfig()
    augment: AugmentationConfig = AugmentationConfig()
    validation: ValidationConfig = ValidationConfig()

    def with_duration(self, **duration: float | None) -> "Recipe":
        """Return this recipe with another duration in `epochs`, `steps` or `minutes`; unchanged if all are None."""
        if all(value is None for value in duration.values()):
            return self
        return replace(self, **dict.fromkeys(DURATION_KEYS) | duration)

    def with_settings(self, settings: Mapping[str, Any]) -> "Recipe":
        """Return this recipe with `settings`, keyed as "batch_size" or "optimizer.learning_rate", applied."""
        table = self.to_dict()
        for key, value in settings.items():
            _set_value(table, key, value)
        return parse_recipe(table, "settings")

    def to_dict(self) -> dict[str, Any]:
        """Return the recipe as plain values that TOML and JSON can store."""
        return _drop_none(msgspec.json.decode(msgspec.json.encode(self)))


TABLE_TYPES: dict[str, type[Struct]] = {
    "network": Architecture,
    "optimizer": OptimizerConfig,
    "augment": AugmentationConfig,
    "validation": ValidationConfig,
}


def list_builtin_recipes() -> list[str]:
    """Return the names of the recipes in the package."""
    return sorted(path.stem for path in BUILTIN_RECIPE_DIRECTORY.glob("*.toml"))


def get_default_recipe(initial_model: str | Path | None) -> str:
    """Return the default recipe's name. A MobileNet needs learning rates at which other backbones diverge."""
    if not initial_model:
        return "accurate"
    backbone = read_card(resolve_model_path(initial_model)).architecture.backbone
    return "finetune-mobile" if backbone.startswith("mobilenet") else "finetune"


def read_recipe(source: str | Path, settings: Iterable[str] = ()) -> Recipe:
    """Read a recipe.

    Args:
        source: The name of a built-in recipe, or the path of a TOML file of any recipe format.
        settings: Overrides such as `"optimizer.learning_rate=1e-3"`.

    Raises:
        UsageError: The recipe does not exist, or has an unknown key or an invalid value.
    """
    names = list_builtin_recipes()
    path = BUILTIN_RECIPE_DIRECTORY / f"{source}.toml" if source in names else Path(source)
    if not path.is_file():
        raise make_unknown_name_error("recipe or file", str(source), names)
    table = migrate_recipe(read_toml(path), source)
    for setting in settings:
        _set_value(table, *_parse_setting(setting))
    return parse_recipe(table, source)


def parse_recipe(table: Mapping[str, Any], source: object = "table") -> Recipe:
    """Convert a table of any recipe format, such as a card's, to a recipe. `source` names it in errors."""
    table = migrate_recipe(table, source)
    _check_keys(table)
    try:
        return msgspec.convert(table, Recipe)
    except msgspec.ValidationError as error:
        raise UsageError(f"In the recipe {source}: {error}") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Read a UTF-8 TOML file, with or without a byte order mark."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error


def _drop_none(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _drop_none(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }


def _parse_setting(setting: str) -> tuple[str, Any]:
    key, separator, text = map(str.strip, setting.partition("="))
    if not separator:
        raise UsageError(f"A setting is KEY=VALUE, such as batch_size=4; got {setting!r}.")
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text  # a string whose quotes the shell removed


def _set_value(table: dict[str, Any], key: str, value: Any) -> None:
    key = migrate_key(key)
    if key in DURATION_KEYS:
        for duration_key in DURATION_KEYS:
            table.pop(duration_key, None)
    section, _, name = key.partition(".")
    if name and (section in TABLE_TYPES or section == "losses"):
        current = table.get(section, DEFAULT_LOSSES if section == "losses" else {})
        if not isinstance(current, dict):
            raise UsageError(f"The recipe key {section!r} must be a table; got {current!r}.")
        table[section] = current | {name: value}
    else:
        table[key] = value


def _check_keys(table: Mapping[str, Any]) -> None:
    known_keys = [*Recipe.__struct_fields__]
    known_keys += [f"{name}.{key}" for name, struct in TABLE_TYPES.items() for key in struct.__struct_fields__]
    nested_keys = [f"{name}.{key}" for name in TABLE_TYPES if isinstance(table.get(name), dict) for key in table[name]]
    for key in (*table, *nested_keys):
        if key not in known_keys:
            raise make_unknown_name_error("recipe key", key, known_keys)
