"""`popout.predict_directory`, and the executor below it."""

import pickle
import threading
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import popout
from popout.batch import BatchError, worker
from popout.batch.options import JobOptions
from popout.batch.tasks import Task
from tests.helpers import read_directory


@pytest.fixture
def model(tiny_model):
    return popout.load(tiny_model)


def test_api_writes_what_the_command_writes(predict, write_images, model):
    write_images("in/x.jpg", "in/sub/y.jpg")
    predict("in", "-o", "expected", "--background", "white", "--aspect", "1:1", "--format", "jpg")
    options, progress = popout.RenderOptions(background="white"), []
    results = popout.predict_directory(
        model, "in", "out", options, aspect="1:1", format="jpg", progress=lambda *counts: progress.append(counts)
    )
    assert read_directory("out") == read_directory("expected")
    assert [(result.input_path, result.outputs[0].path) for result in results] == [
        ("in/sub/y.jpg", "out/sub/y.jpg"),
        ("in/x.jpg", "out/x.jpg"),
    ]
    assert results[1].outputs[0].summary.box == model.predict("in/x.jpg").box
    assert progress == [(1, 2), (2, 2)]
    assert (
        "2 up to date"
        in predict("in", "-o", "out", "--background", "white", "--aspect", "1", "--format", "jpeg").stderr
    )


def test_failures_are_raised_after_the_other_inputs_are_done(write_images, model, tmp_path):
    write_images("in/z.jpg")
    (tmp_path / "in/a.jpg").write_text("junk")
    with pytest.raises(BatchError, match=r"(?s)1 of 2.*a\.jpg") as error:
        popout.predict_directory(model, tmp_path / "in", tmp_path / "out")
    assert list(read_directory(tmp_path / "out")) == ["z.png"]
    assert pickle.loads(pickle.dumps(error.value)).results == error.value.results
    results = popout.predict_directory(model, tmp_path / "in", tmp_path / "out", raise_on_error=False)
    assert [(bool(result.error), result.is_up_to_date) for result in results] == [(True, False), (False, True)]


def test_array_background_is_compared_by_content(write_images, model, tmp_path):
    write_images("in/x.jpg")

    def is_up_to_date(center_value):
        background = np.zeros((50, 50, 3), np.uint8)
        background[25, 25] = center_value
        return popout.predict_directory(model, tmp_path / "in", tmp_path / "out", background=background)[
            0
        ].is_up_to_date

    assert [is_up_to_date(value) for value in (0, 0, 1)] == [False, True, False]


@pytest.mark.parametrize(
    "keywords", [{"bakground": "white"}, {"objects": "some"}, {"format": "gif"}, {"worker_count": 0}]
)
def test_invalid_keywords_are_usage_errors(model, tmp_path, keywords):
    with pytest.raises(popout.UsageError):
        popout.predict_directory(model, tmp_path, tmp_path / "out", **keywords)


def test_gpu_model_receives_batches_and_gives_the_same_files(write_images, model, tmp_path, monkeypatch):
    write_images(*(f"in/{index}.jpg" for index in range(7)))
    (tmp_path / "in/3-broken.jpg").write_text("junk")
    expected = popout.predict_directory(model, tmp_path / "in", tmp_path / "expected", raise_on_error=False)
    batch_sizes, predict_batch = [], model.predict_batch

    def record_batch(images, **keywords):
        batch_sizes.append(len(images))
        return predict_batch(images, **keywords)

    monkeypatch.setattr(model, "device", "cuda")  # its session stays on the CPU
    monkeypatch.setattr(model, "predict_batch", record_batch)
    results = popout.predict_directory(model, tmp_path / "in", tmp_path / "out", worker_count=2, raise_on_error=False)
    assert sorted(batch_sizes) == [3, 4]
    assert [result.error for result in results] == [result.error for result in expected]
    assert read_directory(tmp_path / "out") == read_directory(tmp_path / "expected")


@pytest.mark.parametrize(("pixel_threshold", "is_serial"), [(100, True), (10**6, False)])
def test_only_large_images_are_processed_one_at_a_time(
    write_images, model, tmp_path, monkeypatch, pixel_threshold, is_serial
):
    """Two threads can meet at a barrier inside `predict` only if no lock keeps them apart."""
    write_images("in/x.jpg", "in/y.jpg")
    barrier, predict = threading.Barrier(2, timeout=1 if is_serial else 60), model.predict

    def meet_and_predict(*arguments, **keywords):
        with suppress(threading.BrokenBarrierError):
            barrier.wait()
        return predict(*arguments, **keywords)

    monkeypatch.setattr(worker, "SERIAL_PIXEL_THRESHOLD", pixel_threshold)
    monkeypatch.setattr(model, "predict", meet_and_predict)
    popout.predict_directory(model, tmp_path / "in", tmp_path / "out", worker_count=2)
    assert barrier.broken == is_serial
    assert set(read_directory(tmp_path / "out")) == {"x.png", "y.png"}


def test_small_subject_is_predicted_from_full_size_pixels(model, tmp_path, monkeypatch):
    pixels, sizes, predict = np.full((800, 800, 3), (40, 130, 130), np.uint8), [], model.predict
    pixels[400:440, 400:440] = (220, 40, 40)
    Image.fromarray(pixels).save(tmp_path / "x.jpg")
    monkeypatch.setattr(
        model, "predict", lambda image, **keywords: sizes.append(len(image.rgb)) or predict(image, **keywords)
    )
    popout.predict_directory(model, tmp_path, tmp_path / "out", kind="mask")
    assert sizes == [200, 800]


def test_work_can_be_sent_to_another_process():
    work = worker.run_image_task, Task("a", "b"), JobOptions(render=popout.RenderOptions(canvas=(3, 4)), keep=((1, 2),))
    assert pickle.loads(pickle.dumps(work)) == work
