"""Scoring of saved predictions: two directories, or two sequences."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

from popout.datasets import MaskSource, find_masks, require_plausible_masks
from popout.datasets.index import format_multiline_list, index_images, rename_to_match, require_unique_stems
from popout.datasets.layouts import require_directory
from popout.errors import PopoutError, UsageError
from popout.images import ImageError
from popout.metrics.accumulator import Accumulator
from popout.metrics.parallel import Progress, create_executor, score_all
from popout.metrics.scores import Scores, resolve_metrics
from popout.system import get_cpu_count

MIN_CHUNK_COUNT = 32
MAX_CHUNK_SIZE = 32


def evaluate(
    predictions: str | PathLike[str] | Iterable[Any],
    masks: str | PathLike[str] | Iterable[Any],
    *,
    metrics: str | Iterable[str] | None = None,
    subset: bool = False,
    split: str | None = None,
    check_masks: bool = True,
    use_processes: bool = False,
    progress: Progress | None = None,
) -> Scores:
    """Score saliency maps against their ground truth.

    Args:
        predictions: A directory of maps, or a sequence of what `Accumulator.update` accepts.
        masks: A mask directory, dataset or annotation file, paired with `predictions` by name; or a second sequence.
        metrics: The metrics to compute, as for `Accumulator`.
        subset: Leave out the masks that have no prediction, and list them in `Scores.missing`.
        split: Score only the dataset's "train", "val" or "test" split.
        check_masks: Refuse a directory whose masks are nearly all empty or look inverted.
        use_processes: Score directories in forked processes on Linux, which scale to more cores than threads do.
            The calling process must be safe to fork.
        progress: Called with (completed count, total count) while directories are scored.

    Raises:
        UsageError: An argument is invalid.
        PopoutError: A prediction is missing, a file is unreadable, or `check_masks` fails.
    """
    metrics = resolve_metrics(metrics)
    if progress is not None and not callable(progress):
        raise UsageError(f"`progress` must be a function of (completed count, total count), not {progress!r}.")
    if isinstance(predictions, str | PathLike) and isinstance(masks, str | PathLike):
        maps, sources = match_maps(Path(predictions), Path(masks), subset, split)
        scores = score_maps(
            maps,
            {name: source for name, source in sources.items() if name in maps},
            metrics=metrics,
            check_masks=check_masks,
            dataset_name=str(masks),
            use_processes=use_processes,
            progress=progress,
        )
        missing, ignored = sorted(sources.keys() - maps.keys()), sorted(maps.keys() - sources.keys())
        return replace(scores, missing=tuple(missing), ignored=() if split else tuple(ignored))
    if isinstance(predictions, str | PathLike) or isinstance(masks, str | PathLike):
        raise UsageError("`predictions` and `masks` must be two paths or two sequences, not one of each.")
    if subset or split:
        raise UsageError("`subset` and `split` apply only to directories.")
    return _evaluate_sequences(predictions, masks, Accumulator(metrics))


def match_maps(
    predictions: Path, masks: Path | Mapping[str, MaskSource], subset: bool = False, split: str | None = None
) -> tuple[dict[str, Path], dict[str, MaskSource]]:
    """Return the maps in the directory `predictions` and their ground truth, both by the masks' names.

    `masks` is a path that `find_masks` accepts, or its result.

    Raises:
        PopoutError: A mask has no map and `subset` is false, or no mask has one.
    """
    require_directory(predictions)
    sources = find_masks(masks, split=split, skip=predictions) if isinstance(masks, Path) else dict(masks)
    files = index_images(predictions, skip=masks if isinstance(masks, Path) else None)
    prefixes = {name.partition("/")[0] + "/" for name in sources}
    if split and len(prefixes) == 1 and not any(name.startswith(min(prefixes)) for name in files):
        files = {min(prefixes) + name: paths for name, paths in files.items()}  # the maps of this split alone
    maps = require_unique_stems(rename_to_match(files, sources))
    missing = [source for name, source in sources.items() if name not in maps]
    if missing and (not subset or len(missing) == len(sources)):
        advice = "A prediction needs its mask's name, apart from the extension and a common suffix."
        if len(missing) < len(sources):
            advice += " To score only the others, pass --subset."
        raise PopoutError(f"{format_multiline_list(f'Masks without a prediction in {predictions}', missing)}\n{advice}")
    return maps, sources


def score_maps(
    maps: Mapping[str, Path],
    masks: Mapping[str, MaskSource],
    *,
    metrics: Iterable[str] | None = None,
    check_masks: bool = True,
    dataset_name: str = "",
    use_processes: bool = False,
    progress: Progress | None = None,
) -> Scores:
    """Score each of `masks` against the file of its name in `maps`, on every core. See `evaluate` for the options."""
    items = [(maps[name], source, name) for name, source in masks.items()]
    chunk_size = min(len(items) // MIN_CHUNK_COUNT + 1, MAX_CHUNK_SIZE)
    with create_executor(min(get_cpu_count(), len(items) or 1), use_processes) as executor:
        accumulator = score_all(_update_accumulator, items, executor, chunk_size, progress, resolve_metrics(metrics))
    if check_masks:
        require_plausible_masks(accumulator.mask_statistics, dataset_name)
    return accumulator.compute()


def _update_accumulator(accumulator: Accumulator, item: tuple[Path, MaskSource, str]) -> None:
    accumulator.update(*item)


def _evaluate_sequences(predictions: Iterable[Any], masks: Iterable[Any], accumulator: Accumulator) -> Scores:
    for argument, value in (("predictions", predictions), ("masks", masks)):
        if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes) or getattr(value, "ndim", 3) < 3:
            raise UsageError(
                f"`{argument}` must be a directory or a sequence of maps, not one {type(value).__name__}. "
                "To score one map, put it in a list."
            )
    for index, (prediction, mask) in enumerate(zip_longest(predictions, masks)):
        if prediction is None or mask is None:
            raise UsageError(f"There is no {'mask' if mask is None else 'prediction'} at position {index}.")
        try:
            accumulator.update(prediction, mask)
        except ImageError as error:
            raise type(error)(f"At position {index}: {error}") from error
    return accumulator.compute()
