"""Scoring of a model on a dataset, through exactly the 8-bit maps that `popout predict` saves."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal

from popout import datasets
from popout.datasets import Pair, load_depth, load_mask, require_plausible_masks
from popout.errors import UsageError, make_unknown_name_error
from popout.filesystem import check_outside_inputs, write_atomically
from popout.images import EncodeOptions, encode_image, read_image
from popout.images.shapes import require_matching_shape
from popout.inference import Model, load
from popout.metrics import Accumulator, Scores
from popout.metrics.parallel import Progress, create_executor, score_all
from popout.metrics.scores import resolve_metrics
from popout.rendering import RenderOptions, render
from popout.system import get_cpu_count

SCORED_KINDS = ("map", "alpha")


def score_model(
    model: Model | str | Path | None,
    pairs: Sequence[Pair],
    *,
    device: str = "cpu",
    metrics: str | Iterable[str] | None = None,
    kind: Literal["map", "alpha"] = "map",
    detail: Literal["standard", "high"] = "standard",
    save_maps: str | PathLike[str] | None = None,
    check_masks: bool = True,
    progress: Progress | None = None,
) -> Scores:
    """Predict every image of `pairs` and score the result at the size of its mask.

    Args:
        model: What `popout.load` accepts, or a model. Each core takes whole images, so load it with `threads=1`.
        pairs: The result of `find_pairs`. A depth model needs `Pair.depth`.
        device: Where a model that is not yet loaded runs.
        metrics: The metrics to compute, as for `Accumulator`.
        kind: Score the saliency "map", or the cut-out's "alpha".
        detail: As for `Model.predict`.
        save_maps: A directory in which to save each prediction as NAME.png.
        check_masks: Refuse masks that are nearly all empty or look inverted.
        progress: Called with (completed count, total count).

    Raises:
        UsageError: An argument is invalid, or `save_maps` is inside the dataset's image or mask directory.
        PopoutError: Some pairs cannot be read, or `check_masks` fails.
    """
    metrics = resolve_metrics(metrics)
    if kind not in SCORED_KINDS:
        raise make_unknown_name_error("kind", str(kind), SCORED_KINDS)
    if not isinstance(pairs, Sequence) or not all(isinstance(pair, Pair) for pair in pairs):
        raise UsageError("`pairs` must be a list of Pair, as popout.datasets.find_pairs returns it.")
    if save_maps:
        _check_output_directory(Path(save_maps), pairs)
    if check_masks:
        datasets.check_masks(pair.ground_truth for pair in pairs)
    if not isinstance(model, Model):
        model = load(model, device=device, threads=max(get_cpu_count() // (len(pairs) or 1), 1))
    options = RenderOptions(kind=kind)

    def score_pair(accumulator: Accumulator, pair: Pair) -> None:
        image, mask = read_image(pair.image), load_mask(pair.ground_truth)
        require_matching_shape(mask.values.shape, image.rgb.shape, pair.ground_truth, pair.image)
        depth = load_depth(pair, image.rgb.shape) if model.requires_depth else None
        # Without `resegment`, the alpha channel of an image that is already a cut-out would be scored.
        result = model.predict(image, depth=depth, detail=detail, resegment=True)
        prediction = render(result.segmentation, options)
        if save_maps:
            write_atomically(Path(save_maps, f"{pair.name}.png"), encode_image(prediction, EncodeOptions("png")))
        accumulator.update(prediction.pixels, mask, pair.name)

    with create_executor(get_cpu_count()) as executor:
        accumulator = score_all(score_pair, pairs, executor, 1, progress, metrics)
    if check_masks:
        require_plausible_masks(accumulator.mask_statistics)
    return accumulator.compute()


def _check_output_directory(directory: Path, pairs: Sequence[Pair]) -> None:
    """Refuse a `directory` whose maps would replace files of the dataset, or be read as such files next time."""
    input_directories = set()
    for pair in pairs:
        for file in filter(None, (pair.image, None if pair.annotation else pair.mask, pair.depth)):
            input_directories.add(file.absolute().parents[pair.name.count("/")])
            if file.is_symlink():
                input_directories.add(file.resolve().parent)
    for output_directory in {(directory / pair.name).parent for pair in pairs}:
        check_outside_inputs(output_directory, input_directories)
