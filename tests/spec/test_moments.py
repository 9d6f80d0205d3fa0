import time
from datetime import datetime

import pytest

from surefoot.errors import BadInput
from surefoot.spec.moments import parse_moment

# In Berlin, the clocks went forward on 2026-03-29, so that day had 23 hours.
NOW = datetime.fromisoformat("2026-03-30 10:00+02:00").timestamp()


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("1h30m", "2026-03-30 08:30+02:00"),
        ("1d", "2026-03-29 10:00+02:00"),
        ("today", "2026-03-30 00:00+02:00"),
        ("Yesterday", "2026-03-29 00:00+01:00"),
        ("yesterday 18:00", "2026-03-29 18:00+02:00"),
        ("9:30", "2026-03-30 09:30+02:00"),
        ("2026-03-01", "2026-03-01 00:00+01:00"),
        ("2026-03-01 18:00", "2026-03-01 18:00+01:00"),
        ("2026-03-01T18:00Z", "2026-03-01 18:00+00:00"),
    ],
)
def test_dates_and_times_are_in_the_callers_zone(written, meant):
    assert parse_moment(written, NOW) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("2", "needs a unit"),
        ("last week", "is not an age or a time"),
        ("25:00", "is not an age or a time"),
        ("0001-01-01", "is not an age or a time"),
        (" ", "is not an age or a time"),
        ("18:00", "is in the future"),
    ],
)
def test_anything_else_is_refused_with_the_cause(written, cause):
    with pytest.raises(BadInput, match=cause):
        parse_moment(written, NOW)
