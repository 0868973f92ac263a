import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from popout import UsageError
from popout.rendering import RenderKeywords, RenderOptions


def test_keywords_match_the_fields():
    assert list(RenderKeywords.__annotations__) == [field.name for field in dataclasses.fields(RenderOptions)]


def test_text_and_python_values_give_equal_options():
    options = RenderOptions(aspect="16:9", margin="10%", max_size="300", shadow="true", fill=None)
    assert options == RenderOptions(aspect=16 / 9, margin=0.1, max_size=300, shadow=True)
    assert pickle.loads(pickle.dumps(options)) == options
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.margin = 0


def test_replace_validates_and_none_restores_a_default():
    options = RenderOptions(margin=0, background=[1, 2, 3])
    assert options.replace(margin=None) == RenderOptions(background=(1, 2, 3, 255))
    with pytest.raises(UsageError, match="canvas cannot be combined"):
        options.replace(canvas=100)


def test_a_uint8_background_array_is_not_copied():
    pixels = np.zeros((4, 4, 3), np.uint8)
    assert RenderOptions(background=pixels).background.rgb is pixels


def test_newer_options_are_serialized_only_when_set():
    assert RenderOptions(feather=2).to_dict().keys() - RenderOptions().to_dict().keys() == {"feather"}


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, True),
        ({"canvas": 9}, False),
        ({"canvas": 9, "background": "transparent"}, True),
        ({"background": (0, 0, 0, 128)}, True),
        ({"background": "blur"}, False),
        ({"background": Image.new("RGB", (2, 2))}, False),
        ({"kind": "alpha"}, False),
    ],
)
def test_transparent_property(keywords, expected):
    assert RenderOptions(**keywords).transparent is expected


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"backgrond": "white"}, "Did you mean 'background'"),
        ({"kind": "cutuot"}, "Did you mean 'cutout'"),
        ({"kind": ["map"]}, "kind"),
        ({"background": "whiet"}, "not a color"),
        ({"background": "/a/file.png"}, "not a color"),
        ({"background": object()}, "Invalid background"),
        ({"kind": "map", "background": Path("a.png")}, "background applies only"),
        ({"kind": "alpha", "shadow": True}, "shadow applies only"),
        ({"kind": "mask", "feather": 2}, "feather applies only"),
        ({"kind": "map", "threshold": 0}, "threshold does not apply"),
        ({"threshold": 128}, "threshold must be a probability"),
        ({"margin": float("nan")}, "Invalid margin"),
        ({"margin": -1}, "margin must be"),
        ({"aspect": "51:1"}, "aspect must be"),
        ({"canvas": (60_000, 60_000)}, "canvas must be"),
        ({"canvas": "80000000x1", "background": "blur"}, "canvas must be"),
        ({"canvas": 9, "aspect": 1}, "canvas cannot be combined"),
        ({"anchor": "bottom"}, "requires canvas or aspect"),
        ({"max_size": 2.5}, "Invalid max_size"),
        ({"crop": "maybe"}, "Invalid crop"),
        ({"feather": 1e6}, "feather must be"),
    ],
)
def test_invalid_options_raise_usage_error_that_names_the_cause(keywords, message):
    with pytest.raises(UsageError, match=message):
        RenderOptions(**keywords)
