import csv
import shutil

import pytest
from PIL import Image, ImageOps

from popout.inference.registry import read_card
from popout.networks import ABLATIONS
from tests.helpers import run_cli

pytestmark = pytest.mark.usefixtures("fixed_size_export")


@pytest.fixture
def run_ablate(dataset_directory, recipe_file, tmp_path):
    arguments = "ablate", dataset_directory, "-o", tmp_path / "out", "--recipe", recipe_file, "--device", "cpu"
    return lambda *more: run_cli(*arguments, *more)


def read_table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_paper_rows_get_equal_steps_and_are_not_trained_twice(run_ablate, tmp_path, monkeypatch):
    monkeypatch.setitem(ABLATIONS, "gscinet", {"plain+top": ABLATIONS["gscinet"]["plain+top"]})
    arguments = "--paper", "gscinet", "--steps", 2
    assert "variation between seeds is unknown" in run_ablate(*arguments, "--seeds", 1).stdout
    (first_path,) = tmp_path.glob("out/gscinet/*/model.onnx")
    modification_time = first_path.stat().st_mtime_ns
    assert "Means of 2 seeds" in run_ablate(*arguments, "--seeds", 2).stdout
    assert first_path.stat().st_mtime_ns == modification_time

    cards = [read_card(path) for path in tmp_path.glob("out/gscinet/*/model.onnx")]
    described = [(card.architecture.decoder, card.architecture.backbone, card.training[0].steps) for card in cards]
    assert described == [("top", "test_resnet", 2)] * 2
    (row,) = read_table(tmp_path / "out" / "gscinet.csv")
    expected_mae = sum(card.training[0].validation["mae"] for card in cards) / 2
    assert float(row["validation MAE"]) == pytest.approx(expected_mae, abs=1e-5)

    assert "other settings (steps)" in run_ablate("--paper", "gscinet", "--steps", 3).stderr
    assert "equal number of steps" in run_ablate("--set", "minutes=1").stderr


def test_custom_rows_are_rescored_when_a_mask_changes_at_the_same_size(run_ablate, dataset_directory, tmp_path):
    rows_path, test_set = tmp_path / "mine.toml", shutil.copytree(dataset_directory, tmp_path / "test")
    rows_path.write_text('["sgd + dice"]\nlosses = { dice = 1, iou = 0 }\noptimizer.name = "sgd"\n')
    for path in list((test_set / "masks").iterdir()):
        Image.open(path).save(path.with_suffix(".bmp"))  # uncompressed, so that an edit keeps the file size
        path.unlink()

    def get_test_mae():
        assert run_ablate("--rows", rows_path, "--seeds", 1, "--test", test_set).exit_code == 0
        return float(read_table(tmp_path / "out" / "mine.csv")[0]["test MAE"])

    mae = get_test_mae()
    recipe = read_card(tmp_path / "out/mine/sgd + dice-seed-0/model.onnx").training[0].recipe
    assert (recipe["losses"], recipe["optimizer"]["name"]) == ({"bce": 1, "dice": 1, "iou": 0}, "sgd")
    for path in (test_set / "masks").iterdir():
        ImageOps.mirror(Image.open(path)).save(path)
    assert get_test_mae() > mae + 0.01


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("size = 64", "not a table"),
        ('["../x"]', "row name"),
        ("[a]\n[A]", "only in case"),
        ("[a]\n[b]\nbatchsize = 2", "Did you mean 'batch_size'"),
    ],
)
def test_invalid_rows_are_refused_before_training(run_ablate, tmp_path, text, message):
    (tmp_path / "rows.toml").write_text(text)
    result = run_ablate("--rows", tmp_path / "rows.toml")
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)
