"""Saliency maps for a sequence of frames, with keyframes, batching and temporal smoothing."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import numpy as np

from popout.concurrency import map_bounded
from popout.errors import PopoutError, UsageError
from popout.images import DecodedImage, ImageSource, read_image, resize
from popout.images.compositing import attach_alpha
from popout.inference import Model, Result
from popout.inference.result import ChannelOrder
from popout.video.source import Frame, convert_to_image, parse_frame_rate
from popout.video.temporal_smoothing import Motion, MotionEstimator, TemporalSmoother
from popout.video.yuv import YuvImage, downscale


class FramePrediction(NamedTuple):
    frame: Frame
    probabilities: np.ndarray  # float32 (h, w), spanning the frame
    has_subject: bool
    is_cutout: bool  # the frame's own alpha is kept, and `probabilities` is that alpha, downscaled
    is_scene_cut: bool


class PreparedFrame(NamedTuple):
    frame: Frame
    thumbnail: DecodedImage  # at the network's input size
    motion: Motion
    is_cutout: bool


def predict_frames(
    model: Model,
    frames: Iterable[ImageSource],
    *,
    frame_rate: float | Fraction = 30,
    temporal_smoothing: bool = True,
    channel_order: ChannelOrder = "rgb",
    resegment: bool = False,
    batch_size: int = 1,
) -> Iterator[Result]:
    """Segment consecutive frames, lazily and in constant memory.

    Each result is yielded before the next frame is requested, so `frames` may be endless or come from a camera.

    Args:
        model: A model from `popout.load`.
        frames: Any iterable of what `Model.predict` accepts, usually uint8 (H, W, 3) arrays. Sizes may differ.
        frame_rate: Frames per second, which scales the time constant of the smoothing.
        temporal_smoothing: Whether to average each map with the previous ones along the optical flow.
        channel_order: "bgr" for frames from OpenCV.
        resegment: Whether to segment frames that are already cut-outs. By default they keep their alpha.
        batch_size: Frames per forward pass. Above 1 it is faster on a GPU, and adds `batch_size - 1` frames of latency.

    Returns:
        An iterator of one `Result` per frame, in order.

    Raises:
        UsageError: An argument is invalid, or `frames` is a path or a single image.
        PopoutError: A frame cannot be read. The message gives its index.
    """
    shape: tuple[int, ...] = getattr(frames, "shape", ())
    is_single_image = len(shape) == 3 and (shape[2] <= 4 or shape[0] in (3, 4))
    if isinstance(frames, str | bytes | os.PathLike) or not isinstance(frames, Iterable) or is_single_image:
        raise UsageError("frames must be an iterable of images. For a file use predict_video; for one image, predict.")
    if batch_size < 1:
        raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
    duration = 1 / parse_frame_rate(frame_rate)
    images: deque[DecodedImage] = deque()

    def decode_frames() -> Iterator[Frame]:
        for index, frame in enumerate(frames):
            try:
                images.append(image := read_image(frame, channel_order=channel_order))
            except PopoutError as error:
                raise type(error)(f"Frame {index}: {error}") from error
            pixels = image.rgb if image.alpha is None else attach_alpha(image.rgb, image.alpha)
            yield Frame(pixels, index * duration, duration)

    predictions = predict_maps(
        model, decode_frames(), temporal_smoothing=temporal_smoothing, resegment=resegment, batch_size=batch_size
    )
    return (create_result(images.popleft(), item.probabilities, item.is_cutout) for item in predictions)


def create_result(image: DecodedImage, probabilities: np.ndarray, is_cutout: bool) -> Result:
    """Frames use closed-form matting, which is faster than the learned refiner and stable from frame to frame."""
    return Result.from_cutout(image) if is_cutout else Result(image, probabilities, matting="closed_form")


def predict_maps(
    model: Model,
    frames: Iterable[Frame],
    *,
    temporal_smoothing: bool = True,
    resegment: bool = False,
    batch_size: int = 1,
    executor: Executor | None = None,
    max_pending: int = 1,
) -> Iterator[FramePrediction]:
    """Yield a prediction per frame. With an `executor`, up to `max_pending` batches are read ahead and run on it."""
    if model.requires_depth:
        raise UsageError(f"The model {model.name!r} needs a depth map, which video frames do not have.")

    def infer_batch(batch: list[PreparedFrame]) -> list[tuple[PreparedFrame, np.ndarray | None]]:
        indices = [index for index, item in enumerate(batch) if item.motion.is_keyframe and not item.is_cutout]
        images = [batch[index].thumbnail.rgb for index in indices]
        maps_by_index = dict(zip(indices, model.predict_probabilities(images), strict=True)) if images else {}
        return [(item, maps_by_index.get(index)) for index, item in enumerate(batch)]

    prepared_frames = _prepare_frames(frames, model.card.size, temporal_smoothing, resegment)
    batches = iter(lambda: list(islice(prepared_frames, batch_size)), [])
    smoother = TemporalSmoother()
    for batch in map_bounded(infer_batch, batches, executor, max_pending) if executor else map(infer_batch, batches):
        for (frame, thumbnail, motion, is_cutout), probabilities in batch:
            if is_cutout:
                result = Result.from_cutout(thumbnail)
                probabilities = result.map
            else:
                if probabilities is None and smoother.needs_inference(motion):
                    probabilities = model.predict_probabilities([thumbnail.rgb])[0]
                if probabilities is not None:
                    probabilities = resize(probabilities, thumbnail.size)
                result = create_result(thumbnail, smoother.smooth_frame(motion, probabilities), is_cutout)
                probabilities = result.probabilities
            yield FramePrediction(frame, probabilities, result.has_subject, is_cutout, motion.is_scene_cut)


def _prepare_frames(
    frames: Iterable[Frame], side: int, temporal_smoothing: bool, resegment: bool
) -> Iterator[PreparedFrame]:
    estimator, size, is_cutout = MotionEstimator(), (side, side), False
    for frame in frames:
        if isinstance(frame.pixels, YuvImage):
            thumbnail = DecodedImage(frame.pixels.to_rgb(size))
        else:
            image = convert_to_image(frame.pixels)
            alpha = None if image.alpha is None else downscale(image.alpha, size)
            thumbnail = DecodedImage(downscale(image.rgb, size), alpha)
            # Once one frame is a cut-out, all later ones are, including those that the object fills.
            is_cutout = is_cutout or (not resegment and alpha is not None and bool(alpha.any()) and image.is_cutout)
        time = float(frame.time)
        motion = estimator.estimate_motion(thumbnail.rgb, time) if temporal_smoothing else Motion(time)
        yield PreparedFrame(frame, thumbnail, motion, is_cutout)
