"""`popout inspect`."""

from pathlib import Path

import click

from popout.cli.options import OUTPUT_DIRECTORY, plugin_option

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("model")
@click.argument("image", type=EXISTING_FILE)
@click.option(
    "-o", "--output", "output_directory", type=OUTPUT_DIRECTORY, default="inspection", help="The output directory."
)
@click.option(
    "--format",
    "formats",
    multiple=True,
    type=click.Choice(["png", "pdf", "svg"]),
    default=("png", "pdf"),
    help="The figures' file format. Repeatable.",
)
@click.option("--depth", type=EXISTING_FILE, help="The image's depth map, for a model that takes one.")
@click.option("--overwrite", is_flag=True, help="Replace existing figures.")
@plugin_option
def command(
    model: str,
    image: Path,
    output_directory: Path,
    formats: tuple[str, ...],
    depth: Path | None,
    overwrite: bool,
    plugins: tuple[str, ...],
) -> None:
    """Draw a model's intermediate activations on an image.

    The figures show each feature level before and after its context module, MSCAM's channel gates, and DDA's sum and
    product streams. MODEL is a built-in name, a model file or a run directory.
    """
    from popout.images import raise_pillow_pixel_limit
    from popout.networks import load_plugins, load_pretrained
    from popout.networks.inspection import inspect_network

    raise_pillow_pixel_limit()
    load_plugins(plugins)
    network = load_pretrained(model)
    for path in inspect_network(network, image, output_directory, formats=formats, depth=depth, overwrite=overwrite):
        click.echo(path)
