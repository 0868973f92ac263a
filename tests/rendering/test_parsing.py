import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout import UsageError, parsing

PARSERS = [getattr(parsing, name) for name in dir(parsing) if name.startswith("parse_")]


@pytest.mark.parametrize(
    ("parse", "values", "expected"),
    [
        (parsing.parse_fraction, [0.1, "0.1", "10%", " 10 % ", np.float64(0.1)], 0.1),
        (parsing.parse_aspect_ratio, ["16:9", "16x9", "16X9", "16 / 9", (16, 9), 16 / 9], 16 / 9),
        (parsing.parse_size, ["20x20", "20", 20, (20, 20), [20.0, 20], np.array([20, 20])], (20, 20)),
        (parsing.parse_size, ["30x20", "30 \N{MULTIPLICATION SIGN} 20"], (30, 20)),
        (parsing.parse_point, ["3,4", " 3, 4", (3, 4), (3.9, 4.2), np.array([3, 4])], (3, 4)),
        (parsing.parse_box, ["1,2,30,40", (1.5, 2, 29.1, 40)], (1, 2, 30, 40)),
        (parsing.parse_color, ["#ff8800", "#F80", "255,136,0", "rgb(255,136,0)", (255, 136, 0)], (255, 136, 0, 255)),
        (parsing.parse_color, ["Transparent", "0,0,0,0", "#00000000", np.zeros(4, np.uint8)], (0, 0, 0, 0)),
        (parsing.parse_boolean, [False, "False", "no", 0, np.False_], False),
    ],
)
def test_equivalent_notations_parse_to_the_same_value(parse, values, expected):
    assert [parse(value) for value in values] == [expected] * len(values)


@pytest.mark.parametrize(
    ("parse", "values"),
    [
        (parsing.parse_fraction, ["", "%", "nan", "inf", "0,1", True, None, [1, 2]]),
        (parsing.parse_aspect_ratio, ["16:0", "16:", "1:2:3", "wide"]),
        (parsing.parse_size, ["20x", "1.5x2", (1, 2, 3), b"12"]),
        (parsing.parse_point, ["3", "3,4,5", "x,y", (1, None)]),
        (parsing.parse_box, ["1,2,3", "5,5,5,9", "9,1,2,3"]),
        (parsing.parse_color, ["whiet", "300,0,0", "rgb(300,0,0)", (0.5, 0.5, 0.5), (-1, 0, 0), 255]),
    ],
)
def test_invalid_notations_raise_usage_error(parse, values):
    for value in values:
        with pytest.raises(UsageError, match="is not a"):
            parse(value)


@settings(derandomize=True, max_examples=200)
@given(
    st.sampled_from(PARSERS), st.text("0129.,:x%-e#") | st.floats() | st.lists(st.floats() | st.integers() | st.none())
)
def test_parsers_return_finite_numbers_or_raise_usage_error(parse, value):
    try:
        parsed = parse(value)
    except UsageError as error:
        assert repr(value) in str(error)
    else:
        assert np.isfinite(np.array(parsed, float)).all()
