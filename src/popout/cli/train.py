"""`popout train`."""

from pathlib import Path

import click

from popout.cli.options import EXISTING_DIRECTORY, POSITIVE, mask_check_option, plugin_option, training_options


@click.command()
@training_options
@click.option(
    "-o",
    "--output",
    "output_directory",
    required=True,
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="The run directory.",
)
@click.option(
    "--recipe",
    "recipe_source",
    metavar="NAME|FILE",
    help="A built-in recipe or a TOML file.  [default: accurate; with --from, a fine-tuning recipe]",
)
@click.option("--from", "initial_model", metavar="MODEL", help="Fine-tune this built-in model, model file or run.")
@click.option("--teacher", metavar="MODEL", help="Distill this model, and label --unlabelled images with it.")
@click.option("--unlabelled", type=EXISTING_DIRECTORY, help="Also train on these images, labelled by the teacher.")
@click.option(
    "--test-set",
    "test_sets",
    multiple=True,
    type=EXISTING_DIRECTORY,
    help="Drop unlabelled images that are near-duplicates of this dataset's. Repeatable.",
)
@click.option("--minutes", type=POSITIVE, help="Fit the whole schedule into this much training time.")
@click.option("--data-name", help="The description of the data on the model card.  [default: the directories' names]")
@click.option("--save-every", type=click.FloatRange(0), default=60, metavar="SECONDS", help="The checkpoint interval.")
@click.option("--compile", "compiled", is_flag=True, help="Compile the network, for a long run on a GPU.")
@click.option("--overwrite", is_flag=True, help="Replace a finished run, or one with other settings, in RUN.")
@plugin_option
@mask_check_option
def command(
    dataset: Path,
    masks: Path | None,
    output_directory: Path,
    recipe_source: str | None,
    initial_model: str | None,
    teacher: str | None,
    unlabelled: Path | None,
    test_sets: tuple[Path, ...],
    minutes: float | None,
    epochs: float | None,
    steps: int | None,
    settings: tuple[str, ...],
    device: str,
    data_name: str | None,
    save_every: float,
    compiled: bool,
    overwrite: bool,
    plugins: tuple[str, ...],
    check_masks: bool,
) -> None:
    """Train or fine-tune a model.

    DATASET has a directory of images and a directory of masks; or name the two, as DATASET and MASKS.
    After an interruption, the same command resumes the run.
    """
    from popout.datasets import find_pairs
    from popout.networks import load_plugins
    from popout.training import read_recipe, train
    from popout.training.device import configure_process
    from popout.training.logger import format_scores
    from popout.training.recipe import get_default_recipe

    configure_process()
    load_plugins(plugins)
    recipe = read_recipe(recipe_source or get_default_recipe(initial_model), settings)
    recipe = recipe.with_settings({"teacher": teacher} if teacher else {})
    card = train(
        find_pairs(dataset, masks),
        output_directory,
        recipe.with_duration(epochs=epochs, steps=steps, minutes=minutes),
        initial_model=initial_model,
        unlabelled=unlabelled,
        test_sets=test_sets,
        data_name=data_name or " and ".join(path.resolve().name for path in (dataset, unlabelled) if path),
        device=device,
        overwrite=overwrite,
        check_masks=check_masks,
        save_every=save_every,
        compiled=compiled,
    )
    if card:
        stage = card.training[-1]
        click.echo(f"{output_directory}: {format_scores(stage.validation, stage.validation_intervals)}")
