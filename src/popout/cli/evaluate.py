"""`popout evaluate`: score saved predictions or a model."""

import json
import os
from pathlib import Path
from typing import Any

import click

from popout.cli.options import EXISTING_DIRECTORY, device_option, mask_check_option
from popout.cli.progress import progress_bar


@click.command()
@click.argument("directory", type=EXISTING_DIRECTORY, metavar="PREDICTIONS|DATASET")
@click.argument("masks", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("-m", "--model", metavar="MODEL", help="Predict with a built-in model, a model file or a run directory.")
@click.option(
    "--as", "kind", type=click.Choice(["map", "alpha"]), default="map", help="Score the model's map or cut-out alpha."
)
@click.option("--detail", type=click.Choice(["standard", "high"]), default="standard", help="As for `popout predict`.")
@click.option("--save-maps", type=click.Path(file_okay=False, path_type=Path), help="Save the model's maps here.")
@device_option
@click.option(
    "--metrics",
    metavar="NAME,...",
    default="default",
    help="Metric names, such as mae,weighted_f,sad, or the groups default, boundary, matting and all.",
)
@click.option("--split", type=click.Choice(["train", "val", "test"]), help="Score only this split of the dataset.")
@click.option("--subset", is_flag=True, help="Leave out the masks that have no prediction, and list them.")
@mask_check_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--per-image", is_flag=True, help="Print a row for each image.")
@click.option("--curves", is_flag=True, help="Print precision, recall, F and E at each of the 256 thresholds.")
@click.option("--intervals", is_flag=True, help="Print 95% bootstrap confidence intervals.")
def command(
    directory: Path,
    masks: Path | None,
    model: str | None,
    subset: bool,
    split: str | None,
    metrics: str,
    check_masks: bool,
    as_json: bool,
    as_csv: bool,
    per_image: bool,
    curves: bool,
    intervals: bool,
    **model_options: Any,
) -> None:
    """Score saved maps, or a model, against ground-truth masks.

    \b
      popout evaluate PREDICTIONS MASKS
      popout evaluate --model MODEL DATASET
      popout evaluate --model MODEL IMAGES MASKS

    MASKS is a mask directory, a dataset or an annotation file. Files are paired by name, apart from the extension and
    a suffix such as _mask. Every mask needs a prediction.
    """
    defaults = {parameter.name: parameter.default for parameter in command.params}
    has_model_options = any(value not in (None, defaults[name]) for name, value in model_options.items())
    for is_invalid, message in (
        (not model and not masks, "Pass PREDICTIONS and MASKS, or --model MODEL and a DATASET."),
        (not model and has_model_options, "--as, --detail, --save-maps and --device require --model."),
        (model and subset, "--subset applies to saved maps, because a model predicts every image."),
        (as_json and as_csv, "--json conflicts with --csv."),
        (
            not as_json and per_image + curves + intervals > 1,
            "Combining --per-image, --curves and --intervals requires --json.",
        ),
    ):
        if is_invalid:
            raise click.UsageError(message)

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # scoring does not use the threads that it starts on import
    from popout.datasets import find_pairs
    from popout.datasets.index import format_inline_list
    from popout.metrics import evaluate
    from popout.metrics.tables import build_csv_rows, build_text_rows, format_heading
    from popout.reports.text_tables import format_csv, format_text_table

    configure_scoring_process()
    with progress_bar("Scoring") as progress:
        options: dict[str, Any] = {"metrics": metrics, "check_masks": check_masks, "progress": progress}
        if model:
            from popout.evaluation import score_model

            scores = score_model(model, find_pairs(directory, masks, split=split), **options, **model_options)
        else:
            assert masks
            scores = evaluate(directory, masks, subset=subset, split=split, use_processes=True, **options)
    for names, note in ((scores.missing, "masks with no prediction"), (scores.ignored, "predictions with no mask")):
        if names:
            click.echo(f"Left out {note} ({len(names)}): {format_inline_list(names)}", err=True)

    result = scores.as_dict(per_image=per_image, curves=curves, intervals=intervals)
    if as_json:
        click.echo(json.dumps(result, indent=2))
    elif as_csv:
        click.echo(format_csv(build_csv_rows(result)), nl=False)
    else:
        click.echo(f"{format_heading(result)}\n\n{format_text_table(build_text_rows(result))}")


def configure_scoring_process() -> None:
    """Apply the process-wide settings that scoring benefits from and that the library must not change."""
    import cv2

    from popout.images import raise_pillow_pixel_limit
    from popout.system import raise_mmap_threshold

    cv2.setNumThreads(1)  # each worker scores whole images
    raise_mmap_threshold()
    raise_pillow_pixel_limit()
