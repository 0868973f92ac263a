"""`Accumulator`, and `evaluate` on sequences."""

import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

import popout
from popout.metrics import ALL_LABELS, AVERAGED, Accumulator, image_metrics


@pytest.fixture
def samples(make_sample):
    return [(image[..., 0], mask) for image, mask in map(make_sample, range(5))]


@pytest.fixture
def batch(samples):
    return tuple(map(np.array, zip(*samples, strict=True)))


def test_merged_accumulators_equal_a_single_one(samples):
    single, parts = Accumulator(), [Accumulator(), Accumulator(), Accumulator()]
    for index, sample in enumerate(samples):
        single.update(*sample, name=str(index))
        parts[index > 1].update(*sample, name=str(index))
    merged = parts[0].merge(pickle.loads(pickle.dumps(parts[1]))).merge(parts[2]).compute()
    assert merged.per_image == single.compute().per_image
    assert merged.as_dict() == pytest.approx(single.compute().as_dict())
    assert all(getattr(merged, key) == pytest.approx(merged.column(key).mean()) for key in AVERAGED)


def test_array_types_score_equally_and_are_not_modified(samples):
    values, mask = samples[0]
    values.flags.writeable = mask.flags.writeable = False
    expected = Accumulator().update(values, mask)
    maps = [values / 255, values.astype(np.float32), values * np.uint16(257), values.astype(int), values[None, None]]
    maps += [np.dstack([values] * 3), values[..., None], np.asfortranarray(values), Image.fromarray(values)]
    masks = [mask > 0, mask // 255, mask / 255, mask.astype(float), mask.astype(np.int64) // 255, mask.tolist()]
    assert {Accumulator().update(variant, mask) for variant in maps} == {expected}
    assert {Accumulator().update(values, variant) for variant in masks} == {expected}


def test_batch_equals_its_images_one_by_one(samples, batch):
    single, (maps, masks) = Accumulator(), batch
    expected = [single.update(*sample) for sample in samples]
    for arguments in ((maps, masks), (maps[:, None], masks), (list(maps), tuple(masks[:, None]))):
        assert Accumulator().update(*arguments) == expected
    assert Accumulator().update(maps[:3], masks[:3]) == expected[:3]
    assert [row.name for row in Accumulator().update(maps[:2], masks[:2], ("a", "b"))] == ["a", "b"]


def test_bfloat16_tensors_that_require_grad(batch):
    torch = pytest.importorskip("torch")
    maps = torch.tensor(batch[0][:, None] / 255, requires_grad=True).bfloat16()
    expected = Accumulator().update(maps.detach().float().numpy(), batch[1])
    assert Accumulator().update(maps, torch.tensor(batch[1] > 0)) == expected
    assert list(popout.evaluate(maps, torch.tensor(batch[1])).per_image) == expected


def test_invalid_image_leaves_its_batch_out(batch):
    accumulator, maps = Accumulator(), batch[0] / 255
    maps[3] -= 1
    with pytest.raises(popout.PopoutError, match="sigmoid"):
        accumulator.update(maps, batch[1])
    assert len(accumulator) == 0


def test_reset_removes_all_images(samples):
    accumulator = Accumulator()
    accumulator.update(*samples[0])
    accumulator.reset()
    accumulator.update(*samples[1])
    expected = popout.evaluate([samples[1][0]], [samples[1][1]])
    assert accumulator.compute().as_dict(per_image=True, curves=True) == expected.as_dict(per_image=True, curves=True)


@pytest.mark.parametrize("metric", ALL_LABELS)
def test_single_metric_equals_its_value_among_all(batch, metric):
    scores, everything = popout.evaluate(*batch, metrics=[metric]), popout.evaluate(*batch, metrics="all")
    assert scores.as_dict() == {"format": 1, "images": 5, "subset": False, metric: getattr(everything, metric)}
    assert [name for name in ALL_LABELS if getattr(scores, name) is not None] == [metric]


def test_unrequested_metrics_are_not_computed(batch, monkeypatch):
    for name in ("compute_weighted_f", "compute_s_measure", "_compute_threshold_metrics"):
        monkeypatch.delattr(image_metrics, name)
    scores = popout.evaluate(*batch, metrics="mae")
    assert scores.mae > 0 and scores.curves is None
    with pytest.raises(popout.UsageError, match="weighted_f"):
        scores.column("weighted_f")


@pytest.mark.parametrize("size", [(50, 50), (400, 333)])
def test_prediction_of_another_size_is_resized_bilinearly(samples, size):
    values, mask = samples[0]
    resized = cv2.resize(values, size)
    assert Accumulator().update(resized, mask) == Accumulator().update(cv2.resize(resized, mask.shape[::-1]), mask)


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (np.float32([[-4, 6]]), "sigmoid"),
        (np.full((2, 2), np.nan), "nan"),
        (np.zeros((2, 1, 6, 8)), "number of predictions is 2, but that of masks is 1"),
        (np.zeros((1, 2, 6, 8)), "shape"),
        (np.zeros((0, 4)), "shape"),
        (np.zeros((8, 6)), "rotated by 90 degrees"),
        (np.zeros((16, 12)), "rotated by 90 degrees"),
        ([[0, 1], [1]], "Cannot read the array"),
        (None, "NoneType"),
    ],
)
def test_invalid_prediction_is_refused(prediction, message):
    with pytest.raises(popout.PopoutError, match=message):
        Accumulator().update(prediction, np.ones((6, 8)))


def test_invalid_arguments_are_usage_errors(batch):
    maps, masks = batch
    assert popout.evaluate(maps, iter(masks)).images == 5
    for call, message in (
        (lambda: popout.evaluate(maps[:3], masks), "no prediction at position 3"),
        (lambda: popout.evaluate([], []), "nothing"),
        (lambda: popout.evaluate("a", masks), "one of each"),
        (lambda: popout.evaluate(None, masks), "`predictions` must be"),
        (lambda: popout.evaluate(maps[0], masks[0]), "put it in a list"),
        (lambda: popout.evaluate(maps, masks, progress=True), "`progress` must be"),
        (lambda: Accumulator(["weighted-f"]), "Did you mean 'weighted_f'"),
        (lambda: Accumulator(3), "`metrics` must be"),
        (lambda: Accumulator().merge(Accumulator("mae")), "same metrics"),
        (lambda: Accumulator().merge(None), "same metrics"),
    ):
        with pytest.raises(popout.UsageError, match=message):
            call()
