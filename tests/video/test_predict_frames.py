from itertools import count, islice

import numpy as np
import pytest
from PIL import Image

import popout
from tests.helpers.video_helpers import RED, make_frame, probe_video


class RecordingModel:
    """Delegates to a model and records each batch size."""

    def __init__(self, model, device="cpu"):
        self.model, self.device, self.batch_sizes = model, device, []

    def __getattr__(self, name):
        return getattr(self.model, name)

    def predict_probabilities(self, images):
        self.batch_sizes.append(len(images))
        return self.model.predict_probabilities(images)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_latency_is_bounded_by_the_batch_size_on_an_endless_iterable(model, batch_size):
    indices = []
    frames = (indices.append(index) or make_frame(index) for index in count())
    for index, result in enumerate(islice(popout.predict_frames(model, frames, batch_size=batch_size), 10)):
        assert index < len(indices) <= index + batch_size
        assert isinstance(result, popout.Result) and result.has_subject
        assert np.mean((result.alpha > 0.5) != (make_frame(index)[..., 0] > 128)) < 0.01


def test_batching_does_not_change_the_maps(model):
    frames, recorder = [make_frame(5 * index) for index in range(7)], RecordingModel(model)
    batched = [result.map for result in popout.predict_frames(recorder, frames, batch_size=4)]
    assert np.array_equal(batched, [result.map for result in popout.predict_frames(model, frames)])
    assert len(recorder.batch_sizes) == 2


def test_video_frames_are_batched_on_a_gpu(model, input_path, tmp_path):
    recorder = RecordingModel(model, device="cuda")
    popout.predict_video(recorder, input_path, tmp_path / "out.webm", temporal_smoothing=False)
    assert recorder.batch_sizes == [12] and len(probe_video(tmp_path / "out.webm").pixels) == 12


def test_temporal_smoothing_reduces_flicker(model):
    frames = [make_frame() for _ in range(12)]
    for index, pixels in enumerate(frames):
        pixels[40:, 60:] = 120 + 8 * (index % 2), 55, 55  # near the model's decision boundary

    def measure_flicker(**options):
        values = [result.map[52, 80] for result in popout.predict_frames(model, frames, **options)]
        return np.abs(np.diff(values)).mean()

    assert measure_flicker() < 0.3 * measure_flicker(temporal_smoothing=False)


def test_frames_may_differ_in_type_and_size(model):
    frames = [make_frame(), Image.fromarray(make_frame(0, (50, 120))), make_frame()]
    assert [result.map.shape for result in popout.predict_frames(model, frames)] == [(64, 96), (120, 50), (64, 96)]


def test_bgr_frames_in_a_reused_buffer(model):
    def capture_frames():
        buffer = np.empty((64, 96, 3), np.uint8)
        for index in range(3):
            buffer[:] = make_frame(10 * index)[..., ::-1]
            yield buffer

    for index, result in enumerate(list(popout.predict_frames(model, capture_frames(), channel_order="bgr"))):
        assert result.cutout().getpixel((20 + 20 * index, 20)) == (*RED, 255)


@pytest.mark.parametrize(
    ("frames", "options"),
    [("clip.mp4", {}), (make_frame(), {}), (3, {}), ([], {"batch_size": 0}), ([], {"frame_rate": 0})],
)
def test_invalid_arguments_raise_before_iteration(model, frames, options):
    with pytest.raises(popout.UsageError):
        popout.predict_frames(model, frames, **options)


def test_error_names_the_frame(model):
    with pytest.raises(popout.PopoutError, match="Frame 1"):
        list(popout.predict_frames(model, [make_frame(), None]))
