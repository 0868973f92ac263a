"""`popout export`."""

from pathlib import Path

import click

from popout.cli.options import EXISTING_DIRECTORY, model_option, plugin_option


@click.command()
@click.argument("source", required=False, metavar="[MODEL]")
@model_option
@click.option(
    "-o",
    "--output",
    "output_path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The ONNX file to write.",
)
@click.option("--compact", is_flag=True, help="Quantize the weights to int8, as in the built-in models.")
@click.option(
    "--calibrate",
    "calibration_directory",
    type=EXISTING_DIRECTORY,
    metavar="IMAGES",
    help="Quantize, and run convolutions in int8 too, calibrated on a directory of typical images.",
)
@click.option("--size", type=click.IntRange(32, 4096), help="The input's side.  [default: the model's own]")
@click.option("--rembg", is_flag=True, help="Use the input size that rembg's u2net_custom requires.")
@click.option("--name", help="The name on the card.")
@click.option(
    "--term", "terms", multiple=True, type=(str, str), metavar="PART TEXT", help="Record terms of use on the card."
)
@click.option(
    "--score",
    "datasets",
    multiple=True,
    type=EXISTING_DIRECTORY,
    metavar="DATASET",
    help="Score the new file, and record the scores on its card.",
)
@click.option(
    "--save-maps",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the scored maps here, in one directory for each dataset.",
)
@plugin_option
def command(
    source: str | None,
    model: str | None,
    output_path: Path,
    compact: bool,
    calibration_directory: Path | None,
    size: int | None,
    rembg: bool,
    name: str | None,
    terms: tuple[tuple[str, str], ...],
    datasets: tuple[Path, ...],
    save_maps: Path | None,
    plugins: tuple[str, ...],
) -> None:
    """Write a model as ONNX with a dynamic batch size, checked against torch.

    The file runs in other ONNX runtimes, and is itself a MODEL for every popout command.
    """
    if source and model:
        raise click.UsageError("Give the model either as an argument or with --model, not both.")
    if save_maps and not datasets:
        raise click.UsageError("--save-maps needs --score.")
    if rembg and size:
        raise click.UsageError("--rembg sets the size, so it cannot be combined with --size.")
    if len({dataset.resolve().name for dataset in datasets}) < len(datasets):
        raise click.UsageError(
            "A card stores scores by directory name, and two --score directories have the same name."
        )

    from popout.cli.progress import progress_bar
    from popout.datasets import find_pairs
    from popout.evaluation.scoring import score_model
    from popout.export.exporter import REMBG_SIZE, export_model, record_scores
    from popout.images import raise_pillow_pixel_limit
    from popout.networks import load_plugins

    raise_pillow_pixel_limit()
    load_plugins(plugins)
    pairs = {dataset.resolve().name: find_pairs(dataset) for dataset in datasets}
    size = REMBG_SIZE if rembg else size
    card = export_model(
        source or model,
        output_path,
        size=size,
        compact=compact,
        calibration_directory=calibration_directory,
        name=name,
        terms=dict(terms),
    )
    for dataset_name in pairs:
        with progress_bar(dataset_name) as progress:
            scores = score_model(
                output_path, pairs[dataset_name], save_maps=save_maps and save_maps / dataset_name, progress=progress
            )
        record_scores(output_path, dataset_name, scores)
    click.echo(f"{output_path}: {card.size}x{card.size}, {card.weights}, {output_path.stat().st_size / 1e6:.1f} MB")
