from hypothesis import given
from hypothesis import strategies as st

from surefoot.core.model.intervals import SavedIntervals

spans = st.tuples(st.integers(0, 40), st.integers(0, 12)).map(lambda p: range(p[0], sum(p)))


@given(st.lists(st.tuples(st.sampled_from(["add", "remove", "pop"]), spans), max_size=30))
def test_intervals_behave_as_a_set_and_their_changes_rebuild_them(operations):
    intervals, model, saved = SavedIntervals(), set(), {}
    for operation, span in operations:
        if operation == "add":
            intervals.add(span)
            model |= set(span)
        elif operation == "remove":
            assert {n for part in intervals.remove(span) for n in part} == model & set(span)
            model -= set(span)
        elif model:
            assert intervals.pop_first() == min(model)
            model.remove(min(model))
        saved |= {stop: start for start, stop in intervals.take_changes()}
        rebuilt = [range(start, stop) for stop, start in sorted(saved.items()) if start is not None]
        assert rebuilt == list(intervals)
        assert [n for part in intervals for n in part] == sorted(model)
        assert intervals.count == len(model)
