"""Temporal smoothing: each saliency map is averaged with the previous one, warped along the optical flow.

The previous map has weight only where the warped frame matches the new frame, so the average does not cross a scene
cut or an occlusion. Where the flow explains almost the whole frame, the warped map also replaces inference.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

DECAY_SECONDS = 0.15  # the time constant of the exponential average
PHOTOMETRIC_ERROR_SCALE = 16.0  # an error of this many intensity values divides the previous map's weight by e
SCENE_CUT_THRESHOLD = 0.3  # the previous map is discarded if a larger fraction of the pixels does not match
MIN_OCCLUSION_ERROR = 24  # a pixel is occluded or new if its whole 3 x 3 neighborhood has a larger error
KEYFRAME_THRESHOLD = 0.003  # the network runs once this fraction of such pixels has accumulated,
MAX_KEYFRAME_SECONDS = 0.06  # or once the last keyframe is older than this,
MAX_SUBJECT_OCCLUSION = 0.02  # or once such pixels exceed this fraction of the subject's area,
MAX_OUTLINE_ERROR = 12  # or if the mean error along the subject's outline is larger than this


@dataclass(frozen=True)
class Motion:
    """How a frame relates to the previous one."""

    time: float
    coordinates: np.ndarray | None = None  # float32 (h, w, 2): each pixel's previous (x, y); None if unrelated
    error: np.ndarray | None = None  # float32 (h, w): the photometric error after warping, 0 to 255
    is_keyframe: bool = True  # decided from the pixels alone, so that inference can run ahead of smoothing
    is_scene_cut: bool = False
    occluded_fraction: float = 0.0  # of the pixels, accumulated since the last keyframe


class MotionEstimator:
    """Estimates the optical flow between consecutive frames and selects the keyframes."""

    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._previous: tuple[np.ndarray, np.ndarray] | None = None
        self._previous_mismatch = self._occluded_fraction = self._keyframe_time = 0.0

    def estimate_motion(self, rgb: np.ndarray, time: float) -> Motion:
        """`rgb` is the next frame, uint8 (h, w, 3) at the size of the saliency map; `time` is in seconds."""
        gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        previous, self._previous = self._previous, (rgb, gray)
        if previous is None:
            self._keyframe_time = time
            return Motion(time)
        coordinates = self._flow.calc(gray, previous[1], None)  # type: ignore[call-overload]
        coordinates[..., 0] += np.arange(gray.shape[1], dtype=np.float32)
        coordinates[..., 1] += np.arange(gray.shape[0], dtype=np.float32)[:, None]
        error = _compute_photometric_error(rgb, _warp(previous[0], coordinates))
        mismatch = int(np.count_nonzero(error > PHOTOMETRIC_ERROR_SCALE)) / error.size
        is_abrupt = mismatch > 3 * self._previous_mismatch  # fast motion builds up over several frames; a cut does not
        self._previous_mismatch = mismatch
        self._occluded_fraction += float(np.mean(cv2.erode(error, np.ones((3, 3))) > MIN_OCCLUSION_ERROR))
        is_keyframe = self._occluded_fraction > KEYFRAME_THRESHOLD or time - self._keyframe_time > MAX_KEYFRAME_SECONDS
        if is_keyframe or mismatch > SCENE_CUT_THRESHOLD:
            self._occluded_fraction, self._keyframe_time = 0.0, time
        if mismatch > SCENE_CUT_THRESHOLD:
            return Motion(time, is_scene_cut=is_abrupt)
        return Motion(time, coordinates, error, is_keyframe, occluded_fraction=self._occluded_fraction)


class TemporalSmoother:
    """An exponential average of saliency maps that follows the motion. It stores only the last map."""

    def __init__(self) -> None:
        self._average: np.ndarray | None = None
        self._keyframe_time = 0.0

    def needs_inference(self, motion: Motion) -> bool:
        """Whether the next frame needs its own map: it is a keyframe, or the flow has not followed the subject."""
        if motion.is_keyframe or self._average is None or motion.error is None:
            return True
        mask = (self._average > 0.5).view(np.uint8)
        outline = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3)))
        is_misaligned = cv2.mean(motion.error, outline)[0] > MAX_OUTLINE_ERROR
        return is_misaligned or motion.occluded_fraction > MAX_SUBJECT_OCCLUSION * cv2.mean(mask)[0]

    def smooth_frame(self, motion: Motion, probabilities: np.ndarray | None) -> np.ndarray:
        """Return the next smoothed map, float32 (h, w). `probabilities` may be None unless `needs_inference`."""
        average = probabilities
        if self._average is not None and motion.coordinates is not None and motion.error is not None:
            average = _warp(self._average, motion.coordinates)
            if probabilities is not None:
                decay = math.exp((self._keyframe_time - motion.time) / DECAY_SECONDS)
                weight = decay * np.exp(-np.square(motion.error / PHOTOMETRIC_ERROR_SCALE))
                average = probabilities + weight * (average - probabilities)
        if probabilities is not None:
            self._keyframe_time = motion.time
        assert average is not None, "A frame without optical flow is always a keyframe."
        self._average = average
        return average


def _warp(array: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    return cv2.remap(array, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def _compute_photometric_error(rgb: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return float32 (h, w): the largest difference in any channel, averaged over each 3 x 3 neighborhood."""
    red, green, blue = cv2.split(cv2.absdiff(rgb, other))
    return cv2.boxFilter(cv2.max(cv2.max(red, green), blue), cv2.CV_32F, (3, 3))
