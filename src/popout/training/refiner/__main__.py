"""Train the matting refiner on composites generated from a dataset, and export it as ONNX files."""

from functools import partial
from pathlib import Path

import click

from popout.datasets import exclude_pairs, find_pairs, load_pair
from popout.export.refiner import export_refiner
from popout.training.recipe import DUTS_TR_EXCLUDED_NAMES
from popout.training.refiner.trainer import train_refiner


@click.command(help=__doc__)
@click.argument("dataset", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seconds", type=click.FloatRange(0, min_open=True), default=600, show_default=True, help="Wall time.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cuda", show_default=True)
@click.option("--initial-checkpoint", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(dataset: Path, output_directory: Path, seconds: float, device: str, initial_checkpoint: Path | None) -> None:
    network = train_refiner(
        exclude_pairs(find_pairs(dataset), DUTS_TR_EXCLUDED_NAMES, strict=False),
        partial(load_pair, soft=True),
        output_directory,
        seconds=seconds,
        device=device,
        initial_checkpoint=initial_checkpoint,
    )
    export_refiner(network, output_directory)


if __name__ == "__main__":
    main()
