"""Crops that follow the salient object along a smooth path."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from popout.images.resizing import fit_within
from popout.rendering import RenderOptions
from popout.video.prediction import FramePrediction
from popout.video.windows import FULL_FRAME, Window, fit_window

SMOOTHING_SECONDS = 1.0  # the radius of the regression that smooths the path
MAX_LOOKAHEAD_FRAMES = 30  # bounds memory at high frame rates, by shortening that radius
DEFAULT_MARGIN = 0.1
MAX_ZOOM = 8
MIN_DRIFT = 0.15  # the object's center may always be this fraction of the window away from the window's center
MIN_COMPONENT_FRACTION = 0.1  # of the largest component's area; smaller components do not move the window


class Target(NamedTuple):
    """Where one frame alone would put the window."""

    time: float
    shot_index: int
    window: np.ndarray  # (center x, center y, log of the height), in pixels
    object_size: np.ndarray | None  # (width, height) in pixels; None if the frame has no subject


def get_output_size(frame_size: tuple[int, int], options: RenderOptions, *, even: bool) -> tuple[int, int]:
    """Return the (width, height) of every output frame. With `even`, computed sides are multiples of 2."""
    width, height = options.canvas or frame_size
    step = 2 if even else 1
    if options.aspect:
        width, height = width - width % step or step, height - height % step or step
        sides = min(width, height * options.aspect), min(height, width / options.aspect)
        width, height = (step * max(1, round(side / step)) for side in sides)
    if options.max_size and max(width, height) > options.max_size:
        reduced_size = fit_within((width, height), max(step, options.max_size // step * step))
        width, height = (side + side % step for side in reduced_size)
    return width, height


def assign_windows(
    predictions: Iterable[FramePrediction], options: RenderOptions, output_size: tuple[int, int], *, is_live: bool
) -> Iterator[tuple[FramePrediction, Window]]:
    """Pair each frame with the window that the output shows. Unless `is_live`, a moving window reads ahead."""
    if options.crops or options.canvas:
        yield from ObjectTracker(options, output_size).track_object(predictions, is_live)
        return
    first_size = None
    for prediction in predictions:
        size = prediction.frame.size
        first_size = first_size or size
        yield prediction, FULL_FRAME if size == first_size else fit_window(size, output_size, cover=False)


class ObjectTracker:
    """Smooths per-frame targets by local linear regression, which does not lag behind steady motion."""

    def __init__(self, options: RenderOptions, output_size: tuple[int, int]) -> None:
        self._options, self._aspect = options, output_size[0] / output_size[1]
        self._output_size = output_size
        self._zooms = options.crop or options.margin is not None or options.aspect is None
        self._targets: deque[Target] = deque()
        self._frame_size: tuple[int, int] | None = None

    def track_object(
        self, predictions: Iterable[FramePrediction], is_live: bool
    ) -> Iterator[tuple[FramePrediction, Window]]:
        pending: deque[tuple[FramePrediction, Target]] = deque()
        radius = SMOOTHING_SECONDS
        for prediction in predictions:
            if not self._targets and not is_live:
                radius = min(radius, MAX_LOOKAHEAD_FRAMES * max(float(prediction.frame.duration), 1 / 120))
            target = self._add_target(prediction)
            pending.append((prediction, target))
            while pending and (
                is_live or len(pending) > MAX_LOOKAHEAD_FRAMES or target.time - pending[0][1].time >= radius
            ):
                yield self._compute_window(*pending.popleft(), radius)
        while pending:
            yield self._compute_window(*pending.popleft(), radius)

    def _get_max_height(self, frame_size: tuple[int, int]) -> float:
        return min(frame_size[1], frame_size[0] / self._aspect)

    def _add_target(self, prediction: FramePrediction) -> Target:
        size, options = prediction.frame.size, self._options
        is_new_shot = prediction.is_scene_cut or size != self._frame_size
        self._frame_size, max_height = size, self._get_max_height(size)
        shot_index = self._targets[-1].shot_index + is_new_shot if self._targets else 0
        window = np.array([size[0] / 2, size[1] / 2, math.log(max_height)]) if is_new_shot else self._targets[-1].window
        detection, object_size = self._find_object(prediction, None if is_new_shot else window[:2]), None
        if detection:
            box, centroid = detection
            center, object_size, height = (box[:2] + box[2:]) / 2, box[2:] - box[:2], max_height
            margin = max(object_size) * (DEFAULT_MARGIN if options.margin is None else options.margin)
            if options.canvas:
                height = max(max(object_size / (self._aspect, 1)) / options.fill, max_height / MAX_ZOOM)
                margin = height * (1 - options.fill) / 2
            elif self._zooms:
                height = max((object_size + 2 * margin) / (self._aspect, 1))
                height = min(max(height, max_height / MAX_ZOOM), max_height)
            overflow = np.maximum(object_size - height * np.array([self._aspect, 1]), 0) / 2
            center = centroid.clip(center - overflow, center + overflow)  # show the bulk of an object that is too large
            if options.anchor == "bottom" and object_size[1] + margin < height:
                center[1] = box[3] + margin - height / 2
            window = np.array([*center, math.log(height)])
        self._targets.append(Target(float(prediction.frame.time), shot_index, window, object_size))
        return self._targets[-1]

    def _find_object(
        self, prediction: FramePrediction, previous_center: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the box and the centroid, in pixels: of all objects if one window can show them, else of one."""
        mask = (prediction.probabilities > 0.5).view(np.uint8)
        count, _, statistics, centroids = cv2.connectedComponentsWithStats(mask)
        if not prediction.has_subject or count < 2:
            return None
        scale = np.divide(prediction.frame.size, mask.shape[::-1])
        areas, centroids = statistics[:, cv2.CC_STAT_AREA], (centroids + 0.5) * scale
        starts, ends = statistics[:, :2] * scale, (statistics[:, :2] + statistics[:, 2:4]) * scale
        labels = 1 + np.flatnonzero(areas[1:] >= MIN_COMPONENT_FRACTION * areas[1:].max())
        max_size = self._get_max_height(prediction.frame.size) * np.array([self._aspect, 1])
        if not self._options.canvas and np.any(ends[labels].max(axis=0) - starts[labels].min(axis=0) > max_size + 1):
            scores = areas[labels]
            if previous_center is not None:  # hysteresis, so that the window does not alternate between objects
                scores[np.linalg.norm(centroids[labels] - previous_center, axis=1).argmin()] *= 2
            labels = labels[[scores.argmax()]]
        box = np.concatenate([starts[labels].min(axis=0), ends[labels].max(axis=0)])
        return box, np.average(centroids[labels], axis=0, weights=areas[labels])

    def _compute_window(
        self, prediction: FramePrediction, target: Target, radius: float
    ) -> tuple[FramePrediction, Window]:
        while self._targets[0].time <= target.time - radius:
            self._targets.popleft()
        neighbors = [other for other in self._targets if other.shot_index == target.shot_index]
        offsets = np.array([other.time - target.time for other in neighbors]) / radius
        root_weights = np.maximum(1 - np.abs(offsets) ** 3, 0)[:, None] ** 1.5  # the tricube kernel
        design = np.column_stack([np.ones_like(offsets), offsets]) * root_weights
        smoothed = np.linalg.lstsq(design, np.array([other.window for other in neighbors]) * root_weights)[0][0]

        frame_size, height = np.array(prediction.frame.size), math.exp(smoothed[2])
        if not self._options.canvas:
            height = min(height, self._get_max_height(prediction.frame.size))
        size, center = height * np.array([self._aspect, 1]), smoothed[:2]
        if target.object_size is not None:
            max_drift = np.maximum((size - target.object_size) / 2, MIN_DRIFT * size)
            center = center.clip(target.window[:2] - max_drift, target.window[:2] + max_drift)
        start = center - size / 2
        if not self._options.canvas:
            start = start.clip(0, frame_size - size)
        if not self._zooms and np.allclose(size, self._output_size):  # whole pixels need no interpolation
            start = np.rint(start)
        return prediction, Window(*(start / frame_size), *((start + size) / frame_size))
