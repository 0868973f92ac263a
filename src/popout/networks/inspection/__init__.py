"""Figures of a network's intermediate activations on one image. Requires the `train` and `report` extras."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from popout.errors import UsageError, require_extra
from popout.filesystem import check_not_input, replace_atomically
from popout.images import ImageSource, read_image
from popout.networks.inspection.activations import record_activations
from popout.networks.network import Network

with require_extra("report"):
    from popout.networks.inspection.figures import draw_figures, save_figure

__all__ = ["inspect_network"]


def inspect_network(
    network: Network,
    image: ImageSource,
    output_directory: str | PathLike[str],
    *,
    formats: Sequence[str] = ("png", "pdf"),
    depth: ImageSource | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write the figure `levels` and, where the network has those modules, `gates` and `streams`. Return the paths.

    Args:
        network: The result of `load_pretrained`.
        image: What `Model.predict` accepts.
        output_directory: It is created if it does not exist.
        formats: Any of "png", "pdf" and "svg".
        depth: The depth map, for a network that takes one.
        overwrite: Whether to replace existing figures.

    Raises:
        UsageError: An output file exists, and `overwrite` is false or it is an input.
    """
    rgb = read_image(image).rgb
    activations = record_activations(network, network.preprocess(rgb, depth=depth))
    figures = draw_figures(activations, rgb, network.architecture.context)
    outputs = {Path(output_directory, f"{name}.{suffix}"): figures[name] for name in figures for suffix in formats}
    for path in outputs:
        check_not_input(path, [image, depth])
        if path.exists() and not overwrite:
            raise UsageError(f"{path} already exists. Choose another output directory, or pass --overwrite.")
    for path, figure in outputs.items():
        with replace_atomically(path) as temporary_path:
            save_figure(figure, temporary_path, path.suffix[1:])
    return list(outputs)
