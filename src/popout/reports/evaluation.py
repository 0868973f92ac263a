"""Scores every method on every dataset."""

import platform
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from popout import datasets as dataset_api
from popout.errors import PopoutError, UsageError
from popout.inference import load
from popout.inference.benchmark import measure_latency
from popout.metrics import LABELS, match_maps, score_maps
from popout.metrics.parallel import Progress
from popout.reports.prediction_cache import predict_with_cache
from popout.reports.results import MethodResult, ModelProfile, ReportData, ReportDataset
from popout.reports.sources import Method, find_map_directories
from popout.system import get_cpu_count

ProgressFactory = Callable[[str], AbstractContextManager[Progress | None]]
"""Takes the description of a step, and yields the callback for that step's progress."""

LATENCY_BENCHMARK_SECONDS = 2.0


def evaluate_methods(
    methods: Sequence[Method],
    datasets: Sequence[ReportDataset],
    cache_directory: Path,
    *,
    extra_metrics: Sequence[str] = (),
    device: str = "cpu",
    subset: bool = False,
    split: str | None = None,
    check_masks: bool = True,
    use_processes: bool = False,
    create_progress: ProgressFactory = lambda _: nullcontext(),
) -> ReportData:
    """Score `methods` on `datasets`. Files are matched and saved maps scored before any model runs, to fail early.

    Args:
        methods: The models and directories of saved maps.
        datasets: The datasets.
        cache_directory: Where the models' maps are cached.
        extra_metrics: Metrics to compute besides the default ones.
        device: Where the models run.
        subset: Reduce each dataset to the images that have a map from every method that covers it.
        split: The split that `datasets` were limited to.
        check_masks: Refuse a dataset whose masks are nearly all empty or look inverted.
        use_processes: Score in forked processes instead of threads.
        create_progress: Creates a progress callback for each step.

    Raises:
        PopoutError: Maps are missing, a file is unreadable, or `check_masks` fails.
    """
    models = [method for method in methods if method.is_model]
    map_directories = {method.name: find_map_directories(method, datasets) for method in methods if not method.is_model}
    saved_maps = {
        dataset.name: {
            method_name: match_maps(directories[dataset.name], dataset.directory, subset, split)[0]
            for method_name, directories in map_directories.items()
            if dataset.name in directories
        }
        for dataset in datasets
    }
    datasets = [_select_common_images(dataset, saved_maps[dataset.name], models) for dataset in datasets]
    if check_masks:
        for dataset in datasets:
            dataset_api.check_masks(dataset.masks.values(), dataset.name)
    results: dict[str, dict[str, MethodResult]] = {dataset.name: {} for dataset in datasets}

    def score_method(method_name: str, dataset: ReportDataset, map_paths: dict[str, Path]) -> None:
        with create_progress(f"Scoring {method_name} on {dataset.name}") as progress:
            scores = score_maps(
                map_paths,
                dataset.masks,
                metrics=[*LABELS, *extra_metrics],
                check_masks=check_masks,
                dataset_name=dataset.name,
                use_processes=use_processes,
                progress=progress,
            )
        results[dataset.name][method_name] = MethodResult(scores, map_paths)

    for dataset in datasets:
        for method_name, map_paths in saved_maps[dataset.name].items():
            score_method(method_name, dataset, map_paths)
    profiles = {model.name: _profile_model(model.path, device) for model in models}
    for dataset in datasets:
        for model in models:
            with create_progress(f"Predicting {dataset.name} with {model.name}") as progress:
                map_paths = predict_with_cache(model.path, device, dataset, cache_directory, progress)
            score_method(model.name, dataset, map_paths)
    method_names = [method.name for method in methods]
    ordered_results = {
        dataset_name: {name: by_method[name] for name in method_names if name in by_method}
        for dataset_name, by_method in results.items()
    }
    return ReportData(method_names, datasets, ordered_results, profiles)


def _select_common_images(
    dataset: ReportDataset, saved_maps: dict[str, dict[str, Path]], models: Sequence[Method]
) -> ReportDataset:
    if models and not dataset.pairs:
        raise UsageError(f"The model {models[0].name} requires images, but {dataset.directory} has only masks.")
    if not models and not saved_maps:
        raise PopoutError(
            f"No method has maps for {dataset.name}. They must be in a subdirectory of that name; "
            f"if it has another name, pass --data NAME={dataset.directory}."
        )
    masks = {name: mask for name, mask in dataset.masks.items() if all(name in maps for maps in saved_maps.values())}
    if not masks:
        raise PopoutError(f"No image of {dataset.name} has a map from every method.")
    return replace(dataset, masks=masks, excluded_count=len(dataset.masks) - len(masks))


def _profile_model(model_path: Path, device: str) -> ModelProfile:
    model, cpu_count = load(model_path, device=device), get_cpu_count()
    cpu_description = f"{cpu_count} CPU core{'s' * (cpu_count > 1)} ({platform.machine()})"
    hardware = cpu_description if device == "cpu" else f"the {device} device"
    latency_seconds = measure_latency(model, LATENCY_BENCHMARK_SECONDS)
    return ModelProfile(model.card, model_path.stat().st_size, latency_seconds, hardware)
