"""Everything that is resolved before any image is decoded: the recipe, the split and the source models."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from msgspec.structs import replace
from torch import nn

from popout.datasets import Pair, compute_dataset_digest, exclude_pairs, split
from popout.errors import UsageError
from popout.export.model_file import load_network
from popout.inference.registry import read_card, resolve_model_path
from popout.model_card import CUSTOM_ARCHITECTURE, Architecture, Card
from popout.networks import Network
from popout.networks.layers import double_pixel_shuffle_scale
from popout.training.recipe import DURATION_KEYS, Recipe, list_builtin_recipes, read_recipe
from popout.training.unlabelled import list_input_images, select_unlabelled_images

DECODED_SIZE_FACTOR = 1.2  # samples are stored larger than the input, so that crops are not upsampled


@dataclass(frozen=True)
class TrainingPlan:
    """A resolved run. The first `held_out_count` of the `unlabelled` images are for validation."""

    recipe: Recipe
    card: Card
    training: Sequence[Pair]
    validation: Sequence[Pair]
    unlabelled: Sequence[Path] = ()
    initial_model_path: Path | None = None
    backbone_path: Path | None = None
    teacher_path: Path | None = None

    @property
    def held_out_count(self) -> int:
        config = self.recipe.validation
        return min(config.max_unlabelled_samples, int(config.fraction * len(self.unlabelled)))

    @property
    def epoch_size(self) -> int:
        """The number of labelled and unlabelled training images."""
        return len(self.training) + len(self.unlabelled) - self.held_out_count

    @property
    def decoded_size(self) -> int:
        """The side at which samples are stored."""
        largest_size = max([self.card.size, *self.recipe.multi_scale_sizes])
        return self.recipe.decoded_size or round(DECODED_SIZE_FACTOR * largest_size)

    @cached_property
    def data_digest(self) -> str:
        return compute_dataset_digest(self.training)

    @cached_property
    def unlabelled_digest(self) -> str | None:
        digests = "".join(map(compute_file_digest, self.unlabelled))
        return hashlib.sha256(digests.encode()).hexdigest() if digests else None

    def build_network(self, is_resuming: bool) -> Network:
        """Return the network before its first step."""
        recipe = self.recipe
        torch.manual_seed(recipe.seed)
        has_weights = is_resuming or self.backbone_path or self.initial_model_path
        pretrained = recipe.pretrained_backbone and not has_weights
        network = Network(self.card.architecture, pretrained_backbone=pretrained, drop_path=recipe.drop_path)
        if self.initial_model_path:
            _copy_weights(self.initial_model_path, network, "")
        if self.backbone_path:
            _copy_weights(self.backbone_path, network, "backbone")
        if network.backbone.fixed_size:
            network.set_input_size(self.card.size)
        return network

    def get_public_recipe(self) -> Recipe:
        """Return the recipe for the model card: it names other models by their cards, never by local paths."""
        teacher, backbone_from = (read_card(x).name if x else None for x in (self.teacher_path, self.backbone_path))
        return replace(self.recipe, teacher=teacher, backbone_from=backbone_from)


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_plan(
    pairs: Sequence[Pair],
    recipe: Recipe,
    name: str,
    initial_model: str | Path | None = None,
    *,
    unlabelled: Path | None = None,
    test_sets: Sequence[Path] = (),
    module: nn.Module | None = None,
) -> TrainingPlan:
    """Validate a run's settings, and split its data. The arguments are those of `train`."""
    initial_model_path, backbone_path, teacher_path = (
        resolve_model_path(model) if model else None for model in (initial_model, recipe.backbone_from, recipe.teacher)
    )
    card = _create_card(recipe, name, initial_model_path, module)
    recipe = replace(recipe, network=card.architecture, size=card.size, sharpness=card.sharpness)
    _check_recipe(recipe, card.architecture, unlabelled)
    if recipe.initial_model_fraction and not initial_model_path:
        raise UsageError("initial_model_fraction needs an initial model: name one with --from.")
    if backbone_path and (backbone := read_card(backbone_path).architecture.backbone) != card.architecture.backbone:
        raise UsageError(f"The backbone of {recipe.backbone_from} is {backbone}, not {card.architecture.backbone}.")

    # The built-in recipes exclude an image of DUTS-TR, which other datasets do not have.
    builtin_exclusions = {name for source in list_builtin_recipes() for name in read_recipe(source).exclude}
    pairs = exclude_pairs(pairs, set(recipe.exclude) - builtin_exclusions)
    pairs = exclude_pairs(pairs, recipe.exclude, strict=False)
    if len(pairs) < 2:
        raise UsageError(f"Training needs at least 2 pairs, one of them for validation; got {len(pairs)}.")
    validation_count = min(recipe.validation.max_samples, max(1, int(recipe.validation.fraction * len(pairs))))
    # The split ignores the recipe's seed, so that every run on a dataset validates on the same images.
    training, validation = split(pairs, validation_count, 0)

    unlabelled_paths: list[Path] = []
    if unlabelled:
        references = [pair.image for pair in (*validation, *(pair for pair in pairs if pair.split == "test"))]
        references += [path for test_set in test_sets for path in list_input_images(test_set)]
        unlabelled_paths = select_unlabelled_images(unlabelled, references)
    elif test_sets:
        raise UsageError("--test-set removes near-duplicates from the images of --unlabelled, which was not given.")
    return TrainingPlan(
        recipe, card, training, validation, unlabelled_paths, initial_model_path, backbone_path, teacher_path
    )


def _create_card(recipe: Recipe, name: str, initial_model_path: Path | None, module: nn.Module | None) -> Card:
    """What the recipe omits (network, size, sharpness) comes from the initial model."""
    if module is not None:
        card = _describe_module(module, recipe, initial_model_path)
    elif initial_model_path:
        card = read_card(initial_model_path)
        if recipe.network and not _can_initialize(card.architecture, recipe.network):
            raise UsageError(f"The recipe is for {recipe.network}, but {card.name} is {card.architecture}.")
        card = replace(card, architecture=recipe.network or card.architecture)
    elif recipe.optimizer.frozen_contexts:
        raise UsageError("optimizer.frozen_contexts needs trained context modules: name a model with --from.")
    elif recipe.network and recipe.size:
        card = Card(name=name, architecture=recipe.network, size=recipe.size)
    else:
        raise UsageError("The recipe has no [network] or no size: add them, or name a model with --from.")
    size, sharpness = recipe.size or card.size, recipe.sharpness or card.sharpness
    description = recipe.description
    return replace(card, name=name, description=description, size=size, sharpness=sharpness, scores={}, calibration="")


def _can_initialize(source: Architecture, target: Architecture) -> bool:
    """Token merging has no weights, and a `taper4` decoder can start from the weights of a `taper` decoder."""
    decoder = "taper4" if (source.decoder, target.decoder) == ("taper", "taper4") else source.decoder
    return replace(source, decoder=decoder, token_merging=target.token_merging) == target


def _describe_module(module: nn.Module, recipe: Recipe, initial_model_path: Path | None) -> Card:
    if initial_model_path or recipe.backbone_from:
        raise UsageError("`network` brings its own weights, so initial_model and backbone_from do not apply.")
    if not recipe.size:
        raise UsageError("The recipe has no size, which `network` needs.")
    if isinstance(module, Network):
        return Card(name="", architecture=module.architecture, size=recipe.size)
    if recipe.teacher and recipe.teacher_weight:
        raise UsageError("Feature distillation needs a popout Network. Set teacher_weight = 0 to use only its maps.")
    architecture = replace(CUSTOM_ARCHITECTURE, depth=bool(recipe.network and recipe.network.depth))
    return Card(name="", architecture=architecture, size=recipe.size)


def _check_recipe(recipe: Recipe, architecture: Architecture, unlabelled: Path | None) -> None:
    augment = recipe.augment
    generated_fraction = augment.negative_probability + augment.graphics_probability
    if sum(getattr(recipe, key) is not None for key in DURATION_KEYS) != 1:
        raise UsageError("A run needs exactly one duration: epochs, steps or minutes.")
    if not any(recipe.losses.values()):
        raise UsageError("At least one of the recipe's losses needs a positive weight.")
    if generated_fraction > 1:
        raise UsageError("augment.negative_probability and augment.graphics_probability add up to more than 1.")
    if unlabelled and not recipe.teacher:
        raise UsageError("--unlabelled needs a model to label the images: pass --teacher MODEL.")
    if architecture.depth and (unlabelled or generated_fraction):
        raise UsageError(
            "Unlabelled and generated samples have no depth map. With network.depth, omit --unlabelled and set "
            "augment.negative_probability and augment.graphics_probability to 0."
        )


def _copy_weights(path: Path, network: Network, submodule: str) -> None:
    source = load_network(path)
    if (source.architecture.decoder, network.architecture.decoder) == ("taper", "taper4"):
        double_pixel_shuffle_scale(source.get_submodule("decoder.head"))
    network.set_input_size(read_card(path).size)
    network.get_submodule(submodule).load_state_dict(source.get_submodule(submodule).state_dict())
