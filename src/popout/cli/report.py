"""The `popout report` command."""

from pathlib import Path

import click

from popout.cli.evaluate import configure_scoring_process
from popout.cli.options import OUTPUT_DIRECTORY, WildcardArgument, device_option, mask_check_option
from popout.cli.progress import progress_bar

DEFAULT_METRICS = "mae,adaptive_f,weighted_f,adaptive_e,s_measure"


@click.command()
@click.argument("method_arguments", cls=WildcardArgument, nargs=-1, required=True, metavar="[NAME=]METHOD...")
@click.option(
    "-d",
    "--data",
    "dataset_arguments",
    multiple=True,
    required=True,
    metavar="[NAME=]DATASET",
    help="A dataset, or only its mask directory. Repeatable.",
)
@click.option("-o", "--output", "output_directory", type=OUTPUT_DIRECTORY, default="report", help="Where to write.")
@click.option(
    "--metrics",
    "--measures",
    "metric_names",
    default=DEFAULT_METRICS,
    metavar="A,B",
    help="The tables' columns: metric or group names, as for `popout evaluate`.",
)
@click.option("--published", is_flag=True, help="Add the results that the GSCINet and MFDANet papers print.")
@click.option(
    "--show", "image_arguments", multiple=True, metavar="IMAGE", help="Put this image in the grid. Repeatable."
)
@click.option("--subset", is_flag=True, help="Score only the images that every method has a map for.")
@click.option("--split", type=click.Choice(["train", "val", "test"]), help="Score only this split of each dataset.")
@mask_check_option
@click.option(
    "--cache",
    "cache_directory",
    type=OUTPUT_DIRECTORY,
    help="Where the models' maps are cached for the next report.  [default: OUTPUT/cache]",
)
@device_option
def command(
    method_arguments: tuple[str, ...],
    dataset_arguments: tuple[str, ...],
    output_directory: Path,
    metric_names: str,
    published: bool,
    image_arguments: tuple[str, ...],
    subset: bool,
    split: str | None,
    check_masks: bool,
    cache_directory: Path | None,
    device: str,
) -> None:
    """Compare methods on datasets in tables, curves and image grids.

    A METHOD is a model (a built-in name, a model file or a run directory) or a directory of saved maps, either flat or
    with a subdirectory for each dataset. The first method is tested against each of the others. OUTPUT/index.html
    contains the whole report.

    \b
      popout report accurate runs/mine maps/F3Net -d data/ECSSD -d data/DUTS-TE
      popout report "Ours=runs/v2" "U2-Net=u2net_results" -d data/ECSSD
    """
    configure_scoring_process()
    from tqdm import tqdm

    from popout.metrics.scores import resolve_metrics
    from popout.reports.analysis import build_summary_table
    from popout.reports.evaluation import evaluate_methods
    from popout.reports.output_directory import PAGE_NAME, check_output_directories
    from popout.reports.report import write_report
    from popout.reports.sources import resolve_datasets, resolve_image_names, resolve_methods

    metrics = list(dict.fromkeys(metric for name in metric_names.split(",") for metric in resolve_metrics(name)))
    datasets = resolve_datasets(dataset_arguments, split)
    methods = resolve_methods(method_arguments, datasets)
    grid_images = resolve_image_names(image_arguments, datasets)
    cache_directory = cache_directory or output_directory / "cache"
    input_paths = [*(dataset.directory for dataset in datasets), *(method.path for method in methods)]
    check_output_directories(output_directory, cache_directory, input_paths)

    tqdm.monitor_interval = 0  # the monitor thread would outlive the first bar, and prevent scoring from forking
    report = evaluate_methods(
        methods,
        datasets,
        cache_directory,
        extra_metrics=metrics,
        device=device,
        subset=subset,
        split=split,
        check_masks=check_masks,
        use_processes=True,
        create_progress=progress_bar,
    )
    for dataset in report.datasets:
        for method_name in report.method_names:
            if method_name not in report.results[dataset.name]:
                click.echo(f"{method_name} has no maps for {dataset.name}: not measured.", err=True)
    click.echo("Drawing the figures.", err=True)
    preserved_files = write_report(
        report, output_directory, metrics, include_published=published, grid_images=grid_images
    )
    click.echo(build_summary_table(report, metrics).to_markdown(), nl=False)
    for preserved_file in preserved_files:
        click.echo(preserved_file, err=True)
    click.echo(f"Wrote the report to {output_directory}. Open {output_directory / PAGE_NAME}.", err=True)
