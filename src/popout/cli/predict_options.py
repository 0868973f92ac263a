"""The options of `popout predict` that select the object and describe the output image."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import click

from popout import parsing

Command: TypeAlias = Callable[..., None]


def parse_background(text: str) -> str | Path:
    """Return a path if `text` has an extension or a directory, which no color has; otherwise `text` itself."""
    path = Path(text)
    if ("," in text and not path.is_file()) or (not path.suffix and path.name == text):
        return text
    if not path.is_file():
        raise ValueError(f"There is no file {text!r}.")
    return path


def combine_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that adds `options` in their order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


# RenderOptions parses and validates these, under the same names.
render_options = combine_options(
    click.option(
        "--as",
        "kind",
        type=click.Choice(["cutout", "alpha", "map", "mask", "overlay", "crop"]),
        default="cutout",
        help="The object on transparency, that cut-out's alpha, the saliency map, a binary mask, an outline for "
        "review, or the input cropped to the object.",
    ),
    click.option("--background", type=parse_background, metavar="COLOR|FILE|blur", help="What goes behind a cut-out."),
    click.option("--threshold", metavar="P", help="Binarize the map at P instead of 0.5. A cut-out gets a hard edge."),
    click.option("--refine/--no-refine", default=True, help="Matte a cut-out's edge and remove color spill from it."),
    click.option("--feather", metavar="PIXELS", help="Soften the edge by this radius."),
    click.option("--crop", is_flag=True, help="Crop to the object."),
    click.option("--margin", metavar="FRACTION", help="Crop with this much space around the object, such as 10%."),
    click.option("--aspect", metavar="W:H", help="Crop to this aspect ratio, with the whole object in the frame."),
    click.option("--canvas", metavar="WxH", help="Place the object on a canvas, white by default."),
    click.option("--fill", metavar="FRACTION", help="How much of the canvas the object spans.  [default: 85%]"),
    click.option(
        "--anchor",
        type=click.Choice(["center", "bottom"]),
        default="center",
        help="The object's vertical position with --canvas or --aspect.",
    ),
    click.option("--shadow", is_flag=True, help="Draw a soft contact shadow under a cut-out."),
    click.option("--max-size", type=int, metavar="PIXELS", help="Downscale the output until no side is longer."),
)

# Named as the fields of JobOptions.
prediction_options = combine_options(
    click.option(
        "--detail",
        type=click.Choice(["standard", "high"]),
        default="standard",
        help="high spends more time on fine structure, such as spokes and slats.",
    ),
    click.option(
        "--keep",
        type=parsing.parse_point,
        multiple=True,
        metavar="X,Y",
        help="Keep the object under this pixel of the upright input. Repeatable.",
    ),
    click.option(
        "--remove",
        type=parsing.parse_point,
        multiple=True,
        metavar="X,Y",
        help="Remove the object under this pixel. Repeatable.",
    ),
    click.option("--box", type=parsing.parse_box, metavar="L,T,R,B", help="Keep the object in this box."),
    click.option(
        "--objects",
        type=click.Choice(["all", "largest", "each"]),
        default="all",
        help="Which separate objects to keep. each writes x-1.png, x-2.png and so on, largest first.",
    ),
    click.option(
        "--mask",
        type=click.Path(exists=True, path_type=Path),
        metavar="FILE|DIRECTORY",
        help="Use this mask, or this cut-out's alpha, exactly as it is. No network runs.",
    ),
    click.option(
        "--save-pair",
        "pair_directory",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DATASET",
        help="Also add each image and its mask to this dataset directory, for `popout train --from`.",
    ),
    click.option(
        "--depth",
        type=click.Path(exists=True, path_type=Path),
        metavar="FILE|DIRECTORY",
        help="The depth map, for a model that was trained on RGB-D data.",
    ),
    click.option("--resegment", is_flag=True, help="Run the network even on an image that is already a cut-out."),
)
