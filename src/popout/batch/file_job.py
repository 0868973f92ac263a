"""Jobs with one input, and an output that the user named."""

from pathlib import Path
from typing import BinaryIO

from popout.batch.inputs import CompanionIndex, InputFile
from popout.batch.job import Job
from popout.batch.options import JobOptions
from popout.batch.publishing import FilePublisher
from popout.batch.tasks import OutputFile, Task, TaskResult
from popout.batch.worker import get_rereadable_source, predict_outputs, stage_outputs
from popout.filesystem import check_not_input
from popout.inference import load
from popout.system import get_cpu_count
from popout.video.formats import is_video_or_animation

STANDARD_INPUT_PATH = Path("/dev/stdin")  # identifies a file that is redirected to standard input


def plan_file_job(
    input_path: str, output_path: str, model_path: Path | None, options: JobOptions, *, overwrite: bool = False
) -> Job:
    """Plan a job from one file to another.

    Raises:
        UsageError: The output would replace an input, or an option does not apply to a video.
        PopoutError: A directory of masks or depth maps has none for this input.
    """
    task = _create_task(input_path, output_path, options)
    return Job(_create_publisher(task, Path(input_path), model_path, options, overwrite).publish, [task])


def run_stream_task(
    input_name: str,
    output_name: str,
    input_stream: BinaryIO | None,
    output_stream: BinaryIO | None,
    model_path: Path | None,
    options: JobOptions,
    device: str,
    overwrite: bool,
) -> TaskResult:
    """Process one still image, where a stream replaces the file `input_name`, the file `output_name`, or both."""
    task = _create_task(input_name, output_name, options)
    publisher = None if output_stream else _create_publisher(task, STANDARD_INPUT_PATH, model_path, options, overwrite)
    model = load(model_path, device=device, threads=get_cpu_count()) if model_path else None
    source = input_stream.read() if input_stream else get_rereadable_source(Path(input_name))
    encoded_outputs = predict_outputs(task, source, model, options)
    if publisher:
        try:
            return publisher.publish(stage_outputs(task, encoded_outputs))
        finally:
            task.discard_staged_files()
    assert output_stream is not None
    ((content, summary),) = encoded_outputs
    output_stream.write(content)
    output_stream.flush()
    return TaskResult(task, (OutputFile(output_name, summary),))


def _create_task(input_path: str, output_path: str, options: JobOptions) -> Task:
    file = InputFile(Path(input_path), Path(input_path).name, is_explicit=True)
    if is_video := is_video_or_animation(file.path):
        options.check_video_support()
    mask_path = CompanionIndex(options.mask, "mask", [file]).find(file)
    depth_path = CompanionIndex(options.depth, "depth map", [file]).find(file)
    return Task(input_path, output_path, file.name, is_video, mask_path, depth_path)


def _create_publisher(
    task: Task, input_path: Path, model_path: Path | None, options: JobOptions, overwrite: bool
) -> FilePublisher:
    input_paths = [input_path, task.mask_path, task.depth_path, model_path, *options.input_paths]
    is_per_object = options.objects == "each"
    if not is_per_object:
        check_not_input(task.output_path, input_paths)
    return FilePublisher(is_per_object, overwrite, input_paths)
