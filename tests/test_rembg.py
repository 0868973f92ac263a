import inspect
import io
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import popout
from popout.rembg import new_session, remove
from tests.helpers import encode_image, run_cli

REMBG_DEFAULTS = {
    "alpha_matting": False,
    "alpha_matting_foreground_threshold": 240,
    "alpha_matting_background_threshold": 10,
    "alpha_matting_erode_size": 10,
    "session": None,
    "only_mask": False,
    "post_process_mask": False,
    "decontaminate": False,
    "vitmatte": False,
    "vitmatte_model": None,
    "bgcolor": None,
    "force_return_bytes": False,
}


@pytest.fixture(scope="module")
def session(tiny_model):
    return new_session("u2net_custom", model_path=str(tiny_model), providers=["CPUExecutionProvider"])


def test_signatures_match_rembg():
    parameters = inspect.signature(remove).parameters
    assert list(parameters) == ["data", *REMBG_DEFAULTS, "args", "kwargs"]
    assert {name: parameters[name].default for name in REMBG_DEFAULTS} == REMBG_DEFAULTS
    assert list(inspect.signature(new_session).parameters) == ["model_name", "args", "sess_opts", "kwargs"]


@pytest.mark.parametrize("only_mask", [False, True])
def test_output_has_the_input_type_and_the_same_pixels(session, make_sample, only_mask):
    image, mask = make_sample()
    array, pil_image, content = (
        remove(data, session=session, only_mask=only_mask)
        for data in (image, Image.fromarray(image), encode_image(image))
    )
    assert (type(array), type(content), pil_image.mode) == (np.ndarray, bytes, "L" if only_mask else "RGBA")
    assert np.array_equal(array, pil_image)
    assert np.array_equal(array, Image.open(io.BytesIO(content), formats=["PNG"]))
    assert np.mean(((array if only_mask else array[..., 3]) > 127) != (mask > 0)) < 0.02
    assert (
        remove(bytearray(encode_image(image)), session=session, only_mask=only_mask, force_return_bytes=True) == content
    )


def test_post_processing_gives_a_hard_edge_unless_matting_is_requested(session, make_sample):
    image, _ = make_sample()
    assert set(np.unique(remove(image, session=session, post_process_mask=True, only_mask=True))) == {0, 255}
    assert set(np.unique(remove(image, session=session, post_process_mask=True)[..., 3])) == {0, 255}
    for option in ("alpha_matting", "vitmatte"):
        matted = remove(image, session=session, post_process_mask=True, **{option: True})
        assert np.array_equal(matted, remove(image, session=session))


@pytest.mark.parametrize("color", [(0, 0, 255, 255), [10, 20, 30, 128], (0, 0, 0, 0)])
def test_background_color_keeps_four_channels(session, make_sample, color):
    assert remove(make_sample()[0], session=session, bgcolor=color)[0, 0].tolist() == list(color)


def test_only_putalpha_keeps_the_removed_colors(session, make_sample):
    image, _ = make_sample()
    assert remove(image, session=session)[0, 0].tolist() == [0, 0, 0, 0]
    assert remove(image, session=session, putalpha=True)[0, 0].tolist() == [*image[0, 0], 0]


def test_exif_orientation_is_applied(session, make_sample):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = Image.open(io.BytesIO(encode_image(make_sample()[0], "JPEG", exif=exif)))
    assert remove(image, session=session).size == session.predict(image)[0].size == (120, 160)


def test_rembg_names_select_the_default_model(make_sample):
    session = new_session("u2net")
    assert (session.model_name, session.model.name, new_session("fast").model.name) == ("u2net", "accurate", "fast")
    image, _ = make_sample()
    assert np.array_equal(remove(image), remove(image, session=session))


@pytest.mark.parametrize(
    ("installed_devices", "providers", "expected"),
    [
        (["cpu"], None, "cpu"),
        (["cpu", "cuda"], None, "cuda"),
        (["cpu", "cuda"], ["CPUExecutionProvider"], "cpu"),
        (["cpu"], ["CUDAExecutionProvider", "CPUExecutionProvider"], "cpu"),
        (["cpu", "cuda"], ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {})], "cuda"),
    ],
)
def test_first_installed_provider_is_selected(monkeypatch, installed_devices, providers, expected):
    monkeypatch.setattr("popout.rembg.list_available_devices", lambda: installed_devices)
    monkeypatch.setattr("popout.rembg.load", lambda _, **options: options)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert new_session(providers=providers).model == {"device": expected, "threads": 3}


@pytest.mark.parametrize(
    ("name", "message"),
    [("sam", "prompts"), ("u2net_cloth_seg", "garments"), ("u2net_custom", "model_path"), ("u3net", "u3net")],
)
def test_unsupported_model_raises_value_error(name, message):
    with pytest.raises(ValueError, match=message):
        new_session(name)


def test_unsupported_arguments_raise_value_error(session, make_sample):
    with pytest.raises(ValueError, match="not str"):
        remove("photo.jpg", session=session)
    with pytest.raises(ValueError, match="new_session"):
        remove(make_sample()[0], session=popout.load(session.model.path))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("i in.jpg out.png", "popout predict in.jpg -o out.png"),
        ("i", "popout predict - -o -"),
        ("i -m u2net -om -ppm 'a b.jpg' o.png", "popout predict 'a b.jpg' -o o.png --as mask"),
        ("i -a -af 200 -bgc 1 2 3 255 a b", "popout predict a -o b --background 1,2,3,255"),
        ("p -w -m fast in out", "popout predict in -o out --model fast --watch"),
        ("i --unknown a b", "popout predict INPUT -o OUTPUT"),
        ("i -m sam a b", "keep, remove and box"),
        ("predict a.jpg -om -o b.png", "popout predict a.jpg -o b.png --as map"),
        ("s -p 81 -h 127.0.0.1 -t 2", "popout serve --port 81 --host 127.0.0.1 --workers 2"),
        ("predict a.jpg -o b.png -m u2net", "--model fast"),
        ("d u2net", "nothing to download"),
        ("b 640 480", "raw frames"),
    ],
)
def test_rembg_command_line_gets_the_equivalent_command(command, expected):
    cli_result = run_cli(*shlex.split(command))
    assert cli_result.exit_code == 2
    assert expected in cli_result.stderr


def test_suggested_command_runs(tiny_model, make_sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.png").write_bytes(encode_image(make_sample()[0]))
    message = run_cli("i", "-m", tiny_model, "-ppm", "-bgc", 0, 0, 255, 255, "in.png", "out.png").stderr
    assert run_cli(*shlex.split(message.splitlines()[-1])[1:]).exit_code == 0
    assert Image.open("out.png").getpixel((0, 0)) == (0, 0, 255)
