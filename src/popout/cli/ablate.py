"""`popout ablate`."""

from pathlib import Path

import click

from popout.cli.options import EXISTING_DIRECTORY, mask_check_option, plugin_option, training_options

PAPERS = {"gscinet": "GSCINet", "mfdanet": "MFDANet"}


@click.command()
@training_options
@click.option(
    "-o",
    "--output",
    "output_directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for the runs and tables.",
)
@click.option(
    "--paper", "papers", multiple=True, type=click.Choice(PAPERS), help="Train this paper's rows.  [default: both]"
)
@click.option(
    "--rows",
    "rows_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Train your own rows: a TOML file with a table of recipe overrides for each.",
)
@click.option("--recipe", "recipe_source", default="ablation", metavar="NAME|FILE", help="The recipe for every row.")
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=2, help="The number of runs of each row.")
@click.option(
    "--test",
    "test_directories",
    multiple=True,
    type=EXISTING_DIRECTORY,
    metavar="DATASET",
    help="Score on this dataset as well as on the validation split. Repeatable.",
)
@plugin_option
@mask_check_option
def command(
    dataset: Path,
    masks: Path | None,
    output_directory: Path,
    papers: tuple[str, ...],
    rows_path: Path | None,
    recipe_source: str,
    seed_count: int,
    test_directories: tuple[Path, ...],
    epochs: float | None,
    steps: int | None,
    settings: tuple[str, ...],
    device: str,
    plugins: tuple[str, ...],
    check_masks: bool,
) -> None:
    """Train and tabulate the rows of an ablation.

    Every row gets the same images and number of steps. After an interruption, the same command resumes.
    """
    from popout.datasets import find_pairs
    from popout.networks import load_plugins
    from popout.reports.ablation import build_ablation_table, write_ablation_table
    from popout.training import read_recipe
    from popout.training.ablation import VALIDATION, ablate, get_paper_rows, read_rows
    from popout.training.device import configure_process

    configure_process()
    load_plugins(plugins)
    recipe = read_recipe(recipe_source, settings).with_duration(epochs=epochs, steps=steps)
    ablations = {paper: get_paper_rows(paper) for paper in papers or (() if rows_path else PAPERS)}
    if rows_path:
        ablations[rows_path.stem] = read_rows(rows_path)
    pairs, data_name = find_pairs(dataset, masks), dataset.resolve().name
    test_names = [directory.resolve().name for directory in test_directories]
    if len({VALIDATION, *test_names}) <= len(test_names):
        test_names = [str(directory.absolute()) for directory in test_directories]
    test_sets = dict(zip(test_names, map(find_pairs, test_directories), strict=True))
    caption = (
        f"Base recipe: {f'{recipe.steps} steps' if recipe.steps else f'{recipe.epochs} epochs'} on {data_name} at "
        f"batch size {recipe.batch_size} and {recipe.size} pixels, with "
        f"{recipe.optimizer.frozen_backbone_fraction:.0%} of the backbone frozen."
    )
    for name, rows in ablations.items():
        results = ablate(
            rows,
            pairs,
            output_directory / name,
            recipe,
            seed_count=seed_count,
            test_sets=test_sets,
            data_name=data_name,
            device=device,
            check_masks=check_masks,
            on_run=lambda path: click.echo(path, err=True),
        )
        table = build_ablation_table(f"Ablation: {PAPERS.get(name, name)}", results, caption)
        for preserved_file in write_ablation_table(output_directory, name, table):
            click.echo(preserved_file, err=True)
        click.echo(table.to_markdown())
