"""Confidence intervals and paired tests."""

import numpy as np
import pytest

import popout
from popout.metrics import interval, paired_test


def test_interval_matches_the_standard_error():
    values = np.random.default_rng(0).normal(0.8, 0.1, 900)
    half_width = 1.96 * values.std() / 30
    assert interval(values) == pytest.approx(
        (values.mean() - half_width, values.mean() + half_width), abs=half_width / 10
    )
    assert interval(values) == interval(values)
    assert interval([0.5]) == (0.5, 0.5)


def test_paired_test_detects_a_small_consistent_gain():
    rng = np.random.default_rng(0)
    base = rng.random(200)
    gain = paired_test(base + rng.normal(0.005, 0.005, 200), base)
    assert 0 < gain.low < gain.mean < gain.high
    assert gain.p_value < 0.001
    assert paired_test(base, base).p_value == 1
    assert paired_test([1, 2, 3], [0, 0, 0]).p_value == pytest.approx(2 / 8, abs=0.03)
    with pytest.raises(popout.UsageError, match="same images"):
        paired_test(base, base[1:])


def test_false_positive_rate_matches_the_significance_level():
    rng = np.random.default_rng(0)
    rejections = [paired_test(*rng.random((2, 30)), resamples=199, seed=seed).p_value <= 0.05 for seed in range(300)]
    assert 0.02 < np.mean(rejections) < 0.09


@pytest.mark.parametrize("options", [{"confidence": 95}, {"confidence": "high"}, {"resamples": 0}, {"values": "abc"}])
def test_invalid_argument_is_a_usage_error(options):
    with pytest.raises(popout.UsageError):
        interval(**{"values": [1, 2]} | options)
