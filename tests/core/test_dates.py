from hypothesis import given
from hypothesis import strategies as st

from surefoot.core.files import output_mtimes
from surefoot.spec.files import File

DAY_NS = 86_400 * 10**9


@given(st.lists(st.integers(1, 20), min_size=1), st.integers(0, 25))
def test_dates_move_only_forward_and_keep_their_order(own, earliest):
    files = [File(str(at), "digest", modified_ns=date) for at, date in enumerate(own)]
    moved = [file.modified_ns for file in output_mtimes.dated(files, 0, earliest)]
    pairs = list(zip(own, moved, strict=True))
    assert all(after >= max(before, earliest) for before, after in pairs)
    assert all((a < b) == (x < y) for a, x in pairs for b, y in pairs)
    assert moved == own or earliest > min(own)


def test_an_input_from_a_clock_that_is_ahead_counts_but_one_with_a_wrong_date_does_not():
    now = 1000 * DAY_NS
    assert output_mtimes.earliest_allowed([now + DAY_NS, now + DAY_NS + 1, 5], now) == now + DAY_NS
