"""`train`: one run, from its arguments to its model file."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from torch import nn

from popout.datasets import Pair
from popout.errors import UsageError
from popout.model_card import Card
from popout.training.data import prepare_data
from popout.training.device import open_device
from popout.training.loss import build_loss
from popout.training.plan import make_plan
from popout.training.recipe import Recipe
from popout.training.run_directory import RunDirectory
from popout.training.trainer import Trainer


def train(
    pairs: Sequence[Pair],
    output_directory: str | Path,
    recipe: Recipe,
    *,
    initial_model: str | Path | None = None,
    network: nn.Module | None = None,
    unlabelled: str | Path | None = None,
    test_sets: Sequence[str | Path] = (),
    data_name: str = "",
    device: str = "auto",
    overwrite: bool = False,
    check_masks: bool = True,
    save_every: float = 60,
    compiled: bool = False,
) -> Card | None:
    """Train a model into a run directory, or resume the run there.

    Args:
        pairs: The labelled data, from `popout.datasets.find_pairs`.
        output_directory: The run directory. The finished model is its `model.onnx`.
        recipe: The settings, from `read_recipe`.
        initial_model: A built-in name, model file or run to fine-tune.
        network: A module to train in place of the recipe's network. It maps normalized (N, 3, H, W) images to
            (N, 1, h, w) logits, or to a list of them whose first is the main output. It is modified in place.
        unlabelled: A directory of images for `recipe.teacher` to label.
        test_sets: Datasets or image directories whose near-duplicates are dropped from `unlabelled`.
        data_name: The description of the data on the model card.
        device: "auto", "cpu", "cuda" or "mps".
        overwrite: Replace a finished run, or one with other settings.
        check_masks: Refuse masks that are nearly all empty or look inverted.
        save_every: The seconds between checkpoints.
        compiled: Pass the network through `torch.compile`.

    Returns:
        The model's card; under `torchrun`, None in all but the main process.

    Raises:
        UsageError: The settings are invalid, or conflict with the contents of `output_directory`.
        PopoutError: A file cannot be decoded, or the loss diverges.
    """
    run = RunDirectory(Path(output_directory))
    plan = make_plan(
        pairs,
        recipe,
        run.path.resolve().name,
        initial_model,
        unlabelled=Path(unlabelled) if unlabelled else None,
        test_sets=list(map(Path, test_sets)),
        module=network,
    )
    for path in (plan.initial_model_path, plan.backbone_path, plan.teacher_path):
        if path and path.resolve() == run.model_path.resolve():
            raise UsageError(f"{output_directory} is an input model of this run. Name another directory.")
    build_loss(recipe.losses)  # an unknown name fails before the data is decoded

    with open_device(device, recipe.precision) as context, ExitStack() as stack:
        if context.is_main_process:
            stack.enter_context(run.acquire_lock())
        is_resuming = run.can_resume(plan, context.world_size, overwrite)
        if network is None:
            network = plan.build_network(is_resuming)
        data = prepare_data(plan, context, check_masks)
        trainer = Trainer(network, plan, data, run, context, is_resuming=is_resuming, compiled=compiled)
        if context.is_main_process and not is_resuming:
            run.initialize(plan, context.world_size)
        trainer.fit(save_every)
        return trainer.save_best_model(data_name) if context.is_main_process else None
