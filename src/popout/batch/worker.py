"""The work on one input, as functions that a thread or a cluster worker can run. They only stage their outputs."""

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from msgspec.structs import replace

from popout.batch.identity import identify_input
from popout.batch.options import JobOptions
from popout.batch.tasks import OutputFile, PredictionSummary, Task, TaskResult, make_error_result, make_video_result
from popout.errors import PopoutError
from popout.filesystem import write_atomically
from popout.images import MAX_PIXELS, DecodedImage, ImageSource, TooLargeError, encode_image, read_image
from popout.inference import Model, Result
from popout.rendering import render

EncodedOutput: TypeAlias = tuple[bytes, PredictionSummary]
FrameProgress: TypeAlias = Callable[[int, int | None], None]

TASK_ERRORS = (PopoutError, OSError, MemoryError)
OVERSAMPLING = 3  # a JPEG is decoded at reduced scale only down to this multiple of the network's input size
MIN_REDUCED_AREA = 0.05  # a smaller subject is predicted again from the full-size pixels
SERIAL_PIXEL_THRESHOLD = 50_000_000  # larger images are processed one at a time, to bound memory
MAX_BATCH_PIXELS = 25_000_000

_large_image_lock = threading.Lock()


def run_image_task(task: Task, model: Model | None, options: JobOptions) -> TaskResult:
    """Stage the outputs of a still image. A failure of this input is returned, and a full disk is raised."""
    try:
        source = get_rereadable_source(Path(task.input_path))
        try:
            return stage_outputs(task, predict_outputs(task, source, model, options, SERIAL_PIXEL_THRESHOLD))
        except TooLargeError:
            with _large_image_lock:
                return stage_outputs(task, predict_outputs(task, source, model, options))
    except TASK_ERRORS as error:
        return make_error_result(task, error)


def run_image_batch(tasks: Sequence[Task], model: Model | None, options: JobOptions) -> list[TaskResult]:
    """Run several still images with shared passes of the network. The results equal those of `run_image_task`."""
    if len(tasks) == 1 or model is None or options.has_prompts or options.depth:
        return [run_image_task(task, model, options) for task in tasks]
    results: dict[Task, TaskResult] = {}
    for images in _decode_batches(tasks, _get_min_size(model, options)):
        try:
            predictions = model.predict_batch(images.values(), detail=options.detail, resegment=options.resegment)
        except TASK_ERRORS:
            continue  # run singly below, which names the input that fails
        for task, prediction in zip(images, predictions, strict=True):
            if not _needs_full_size(prediction):
                try:
                    results[task] = stage_outputs(task, _encode_outputs(task, prediction, options))
                except TASK_ERRORS as error:
                    results[task] = make_error_result(task, error)
    return [results.get(task) or run_image_task(task, model, options) for task in tasks]


def run_video_task(
    task: Task, model: Model | None, options: JobOptions, worker_count: int, progress: FrameProgress | None = None
) -> TaskResult:
    """Stage the output of a video or an animation, as `run_image_task` does for a still image."""
    from popout.video import predict_video

    assert model is not None, "a mask is refused for a video"
    try:
        summary = predict_video(
            model,
            task.input_path,
            task.get_staged_path(),
            options.render,
            quality=options.quality,
            temporal_smoothing=options.temporal_smoothing,
            resegment=options.resegment,
            worker_count=worker_count,
            progress=progress,
        )
    except TASK_ERRORS as error:
        return make_error_result(task, error)
    return replace(make_video_result(task, summary), input_identity=identify_input(Path(task.input_path)))


def get_rereadable_source(path: Path) -> Path | bytes:
    """Return `path`, or its content if it is a named pipe, which can be read only once."""
    return path.read_bytes() if path.is_fifo() else path


def predict_outputs(
    task: Task, source: ImageSource, model: Model | None, options: JobOptions, max_pixels: int = MAX_PIXELS
) -> Iterator[EncodedOutput]:
    """Return the encoded outputs for `source`, the content of the task's input: one, or one for each object."""
    if task.mask_path:
        result = Result.from_mask(read_image(source, max_pixels=max_pixels), task.mask_path)
        return _encode_outputs(task, result, options)
    assert model is not None, "only a mask replaces the model"
    for min_size in (_get_min_size(model, options), None):
        result = model.predict(
            read_image(source, max_pixels=max_pixels, min_size=min_size),
            keep=options.keep,
            remove=options.remove,
            box=options.box,
            detail=options.detail,
            depth=task.depth_path,
            resegment=options.resegment,
        )
        if not _needs_full_size(result):
            break
    return _encode_outputs(task, result, options)


def _get_min_size(model: Model, options: JobOptions) -> int | None:
    """Return the `min_size` at which to decode, or None if the output needs every pixel."""
    if options.list_non_defaults(("detail", "keep", "remove", "box", "depth", "objects", "pair_directory")):
        return None
    if options.render.kind in ("map", "mask"):
        return OVERSAMPLING * model.card.size
    if options.render.max_size and not options.render.crops and not options.render.canvas:
        return max(OVERSAMPLING * model.card.size, options.render.max_size)
    return None


def _needs_full_size(result: Result) -> bool:
    return result.image.full_size is not None and result.area < MIN_REDUCED_AREA


def _decode_batches(tasks: Iterable[Task], min_size: int | None) -> Iterator[dict[Task, DecodedImage]]:
    """Yield the decoded images in groups of about `MAX_BATCH_PIXELS`, without pipes and large or unreadable files."""
    images: dict[Task, DecodedImage] = {}
    for task in tasks:
        with suppress(*TASK_ERRORS):
            if Path(task.input_path).is_file():
                images[task] = read_image(task.input_path, max_pixels=SERIAL_PIXEL_THRESHOLD, min_size=min_size)
        if sum(image.size[0] * image.size[1] for image in images.values()) >= MAX_BATCH_PIXELS:
            yield images
            images = {}
    if images:
        yield images


def _encode_outputs(task: Task, result: Result, options: JobOptions) -> Iterator[EncodedOutput]:
    for selection in result.select_objects(options.objects):
        box = selection.box and selection.box[:]
        area, confidence = round(float(selection.area), 6), round(float(selection.confidence), 4)
        summary = PredictionSummary(*selection.image.size, selection.has_subject, box, area, confidence)
        if options.pair_directory:
            selection.save_pair(options.pair_directory, _get_pair_name(task, selection.image))
        yield encode_image(render(selection.segmentation, options.render), options.encoding), summary


def _get_pair_name(task: Task, image: DecodedImage) -> str:
    """The checksum keeps images of the same name apart, and lets a later correction replace an earlier one."""
    return f"{PurePosixPath(task.input_name).stem}-{zlib.crc32(image.rgb.tobytes()):08x}".lstrip("-.")


def stage_outputs(task: Task, encoded_outputs: Iterable[EncodedOutput]) -> TaskResult:
    """Write the outputs to the task's staged paths."""
    outputs = []
    for index, (content, summary) in enumerate(encoded_outputs):
        staged_path = task.get_staged_path(index)
        write_atomically(staged_path, content)  # on a cluster, a retry may overlap the first attempt's rename
        outputs.append(OutputFile(str(staged_path), summary))
    return TaskResult(task, tuple(outputs), input_identity=identify_input(Path(task.input_path)))
