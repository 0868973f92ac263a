"""popout predict"""

import signal
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from popout.cli.options import WildcardArgument, device_option, model_option
from popout.cli.output_paths import PIPE, is_output_directory, resolve_image_format, resolve_video_format
from popout.cli.predict_options import prediction_options, render_options
from popout.cli.predict_process import configure_process, exit_process
from popout.cli.reporting import Reporter, check_manifest_path, count_frames, open_manifest
from popout.cli.video import VideoArguments, is_video_command, run_video_command, video_options
from popout.errors import UsageError

if TYPE_CHECKING:
    from popout.batch.job import Job, TaskExecutor
    from popout.batch.options import JobOptions
    from popout.batch.planner import DirectoryPlanner

COMMON_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".tif", ".tiff")
EXAMPLES = """\b
Examples:
  popout predict photo.jpg -o cutout.png
  popout predict photos -o cutouts --manifest cutouts.jsonl
  popout predict shoe.jpg -o listing.jpg --canvas 2000x2000 --shadow
  popout predict desk.jpg -o lamp.png --keep 640,310
  popout predict photos -o thumbnails --as crop --aspect 1:1 --max-size 256
  popout predict clip.mp4 -o transparent.webm
"""


@dataclass(frozen=True)
class Arguments:
    """The arguments that say where and how a job runs, as opposed to what it makes."""

    inputs: tuple[str, ...]
    output: str
    model: str | None
    manifest: str | None
    overwrite: bool
    watch: bool
    device: str
    ray: str | None
    quiet: bool


@click.command(epilog=EXAMPLES)
@click.argument(
    "inputs",
    cls=WildcardArgument,
    metavar="INPUT...",
    nargs=-1,
    required=True,
    type=click.Path(allow_dash=True, readable=False),
)
@click.option("-o", "--output", required=True, metavar="OUTPUT", help="A file, a directory, or - for standard output.")
@model_option
@render_options
@prediction_options
@click.option(
    "--format",
    type=click.Choice(["png", "webp", "jpeg", "jpg", "tiff", "tif", "avif"], case_sensitive=False),
    help="The image format in a directory or on standard output. In JPEG, transparency becomes white.  [default: png]",
)
@click.option("--quality", type=int, metavar="1-100", help="The quality of JPEG, WebP, AVIF and video.")
@video_options
@click.option(
    "--manifest",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Write each result's box, area and confidence to this file, as JSON Lines.",
)
@click.option("--overwrite", is_flag=True, help="Process every input again, and replace other files of its name.")
@click.option("--watch", is_flag=True, help="Keep processing the files that arrive in a directory, until Ctrl-C.")
@device_option
@click.option("--ray", metavar="ADDRESS", help="Distribute the files over a running Ray cluster: HOST:PORT or auto.")
@click.option("-q", "--quiet", is_flag=True, help="Print only failures and warnings.")
def command(video: VideoArguments, **values: Any) -> None:
    """Cut out the salient object of images, videos and directories.

    An INPUT of - is standard input. A directory's tree is mirrored in OUTPUT, and running the same command again
    processes only what is missing or out of date.
    """
    arguments = Arguments(**{field.name: values.pop(field.name) for field in fields(Arguments)})
    configure_process(_get_prefetched_model(arguments, values))
    is_stream = is_video_command(arguments.inputs, arguments.output, values["format"], video)
    is_directory = not is_stream and is_output_directory(arguments.output, arguments.inputs)
    _check_arguments(arguments, values, is_stream, is_directory)
    options = _create_job_options(arguments, values, video, is_stream, is_directory)

    from popout.inference.registry import resolve_model_path

    model_path = None if options.mask else resolve_model_path(arguments.model)
    check_manifest_path(arguments.manifest, [*map(Path, arguments.inputs), model_path, *options.input_paths])
    with open_manifest(arguments.manifest, is_live=arguments.watch) as manifest_file:
        reporter = Reporter(manifest_file, arguments.quiet)
        if is_stream:
            options.check_video_support()
            assert model_path is not None
            results = run_video_command(
                arguments.inputs,
                arguments.output,
                options.render,
                video,
                model_path=model_path,
                **{name: values[name] for name in ("format", "quality", "resegment")},
                **{name: getattr(arguments, name) for name in ("device", "overwrite", "quiet")},
            )
            reporter.report_results(results, len(arguments.inputs))
        elif is_directory:
            _run_directory_jobs(arguments, options, model_path, reporter)
        else:
            _run_file_job(arguments, options, model_path, reporter)
    exit_process(reporter.exit_status, needs_cleanup=is_stream or arguments.ray is not None)


def _get_prefetched_model(arguments: Arguments, values: dict[str, Any]) -> Path | None:
    """Return the model file if the command will load it on all cores for one image, so that loading can start now."""
    from popout.inference.registry import resolve_model_path

    input_path = Path(arguments.inputs[0])
    is_one_image = len(arguments.inputs) == 1 and input_path.suffix.lower() in COMMON_IMAGE_SUFFIXES
    if is_one_image and arguments.device == "cpu" and not (values["mask"] or arguments.ray):
        return resolve_model_path(arguments.model)
    return None


def _check_arguments(arguments: Arguments, values: dict[str, Any], is_stream: bool, is_directory: bool) -> None:
    reads_pipe, writes_pipe = PIPE in arguments.inputs, arguments.output == PIPE
    watches_directories = is_directory and all(Path(name).is_dir() for name in arguments.inputs)
    for is_invalid, message in (
        (writes_pipe and sys.stdout.isatty(), "Standard output is a terminal. Redirect it, or name a file."),
        (reads_pipe and sys.stdin.isatty(), "Standard input is a terminal. Pipe an image in, or name a file."),
        (writes_pipe and arguments.manifest == PIPE, "The output and the manifest cannot share standard output."),
        (writes_pipe and values["objects"] == "each", "--objects each writes several files, so it cannot use a pipe."),
        (arguments.ray is not None and (reads_pipe or writes_pipe or is_stream), "--ray needs files or directories."),
        (arguments.watch and not watches_directories, "--watch needs directories as INPUT and OUTPUT."),
        (arguments.watch and arguments.ray is not None, "--watch runs on this machine, so it conflicts with --ray."),
        (values["fill"] is not None and values["canvas"] is None, "--fill needs a --canvas."),
    ):
        if is_invalid:
            raise UsageError(message)


def _create_job_options(
    arguments: Arguments, values: dict[str, Any], video: VideoArguments, is_stream: bool, is_directory: bool
) -> "JobOptions":
    from popout.batch.options import JobOptions
    from popout.rendering import RenderOptions
    from popout.video.formats import is_video_or_animation

    render_names = {field.name for field in fields(RenderOptions)}
    job_values = {name: value for name, value in values.items() if name not in render_names and value is not None}
    job_values |= {"video_format": video.video_format, "temporal_smoothing": video.temporal_smoothing}
    if is_stream:
        job_values |= {"format": "png", "quality": None, "video_format": None}  # run_video_command validates these
    elif not is_directory and is_video_or_animation(Path(arguments.inputs[0])):
        video_format = resolve_video_format(video.video_format or values["format"], arguments.output)
        job_values |= {"format": "png", "video_format": video_format}
    elif not is_directory and arguments.output != PIPE:
        job_values["format"] = resolve_image_format(values["format"], arguments.output)
    return JobOptions(render=RenderOptions(**{name: values[name] for name in render_names}), **job_values)


def _create_executor(arguments: Arguments, options: "JobOptions", model_path: Path | None) -> "TaskExecutor":
    if arguments.ray is not None:
        from popout.batch.ray_executor import run_on_ray

        return partial(
            run_on_ray, address=arguments.ray, model_path=model_path, options=options, device=arguments.device
        )
    from popout.batch.local_executor import LocalExecutor

    show_frames = partial(count_frames, arguments.quiet)
    return LocalExecutor(model_path, options, device=arguments.device, count_frames=show_frames, owns_process=True)


def _run_file_job(arguments: Arguments, options: "JobOptions", model_path: Path | None, reporter: Reporter) -> None:
    from popout.batch.file_job import plan_file_job, run_stream_task

    (input_name,), output = arguments.inputs, arguments.output
    if PIPE in (input_name, output):
        input_stream = sys.stdin.buffer if input_name == PIPE else None
        output_stream = sys.stdout.buffer if output == PIPE else None
        result = run_stream_task(
            input_name, output, input_stream, output_stream, model_path, options, arguments.device, arguments.overwrite
        )
        reporter.report_results([result], 1)
    else:
        job = plan_file_job(input_name, output, model_path, options, overwrite=arguments.overwrite)
        _run_job(job, _create_executor(arguments, options, model_path), reporter, options.objects == "each")


def _run_directory_jobs(
    arguments: Arguments, options: "JobOptions", model_path: Path | None, reporter: Reporter
) -> None:
    from popout.batch.planner import DirectoryPlanner

    input_paths, output_directory = [*map(Path, arguments.inputs)], Path(arguments.output)
    planner = DirectoryPlanner(input_paths, output_directory, model_path, options, overwrite=arguments.overwrite)
    executor = _create_executor(arguments, options, model_path)
    on_wait = partial(reporter.print_message, f"Waiting for another popout job that is writing to {output_directory}.")
    if arguments.watch:
        reporter.print_message(f"Watching {', '.join(arguments.inputs)}. Press Ctrl-C to stop.")
        _watch(planner, executor, reporter, on_wait)
    else:
        with planner.open_job(on_wait) as job:
            _run_job(job, executor, reporter)
    reporter.print_totals(arguments.output)


def _watch(
    planner: "DirectoryPlanner", executor: "TaskExecutor", reporter: Reporter, on_wait: Callable[[], None]
) -> None:
    from popout.batch.watching import watch_inputs

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        for paths in watch_inputs(planner):
            with planner.open_job(on_wait, paths) as job:
                _run_job(job, executor, reporter, list_outputs=True)


def _run_job(job: "Job", executor: "TaskExecutor", reporter: Reporter, list_outputs: bool = False) -> None:
    for message in job.warnings:
        reporter.print_message(message)
    with closing(job.run(executor)) as results:
        reporter.report_results(results, job.input_count, list_outputs=list_outputs)
