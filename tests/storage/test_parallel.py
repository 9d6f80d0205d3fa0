"""`for_each` works on several items at once, takes them lazily, and stops at an error."""

import threading
from itertools import count

import pytest

from surefoot.storage.parallel import for_each


@pytest.mark.parametrize("total", [0, 1, 4, 1000])
def test_every_item_is_worked_on_once(total):
    done = []
    for_each(done.append, range(total), 4)
    assert sorted(done) == list(range(total))


def test_items_are_worked_on_together():
    together, done = threading.Barrier(4), []
    for_each(lambda _: done.append(together.wait(60)), range(8), 4)
    assert sorted(done) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_an_error_ends_the_work_and_is_raised():
    with pytest.raises(ZeroDivisionError):
        for_each(lambda number: 1 / (number - 50), count(), 4)
