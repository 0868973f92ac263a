from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout.concurrency import map_bounded


@settings(max_examples=30)
@given(st.lists(st.integers()), st.integers(1, 4), st.integers(1, 9))
def test_results_keep_the_order_of_the_items(items, worker_count, max_pending):
    assert list(map_bounded(str, items, worker_count, max_pending)) == list(map(str, items))


def test_endless_input_is_consumed_only_as_far_as_the_bound():
    items = count()
    with ThreadPoolExecutor(2) as executor:
        assert list(islice(map_bounded(abs, items, executor, max_pending=3), 5)) == [0, 1, 2, 3, 4]
    assert next(items) == 7


def test_exception_is_raised_at_its_item():
    results = map_bounded(lambda value: 6 // value, [2, 0, 3], 2)
    assert next(results) == 3
    with pytest.raises(ZeroDivisionError):
        next(results)
