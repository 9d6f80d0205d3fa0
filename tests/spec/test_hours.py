import time
from datetime import datetime

import pytest

from surefoot.errors import BadInput
from surefoot.spec.hours import Hours


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("windows", "inside", "outside"),
    [  # 1 January 2027 is a Friday.
        (["19:00-07:00"], ["01 19:00", "02 00:00", "02 06:59"], ["01 18:59", "02 07:00"]),
        (["9:30-24:00"], ["01 09:30", "01 23:59"], ["01 09:29", "02 00:00"]),
        (["Mon-Fri 19:00-07:00"], ["02 06:59", "04 19:00"], ["02 19:00", "04 06:00"]),
        (["sun 22:00-02:00"], ["03 22:00", "04 01:59"], ["03 01:00", "04 02:00"]),
        (["Saturday-Mon"], ["02 00:00", "04 23:59"], ["01 23:59", "05 00:00"]),
        (["19:00-07:00", "Sat, Sun"], ["02 12:00", "04 06:59"], ["01 12:00", "04 07:00"]),
    ],
)
def test_hours_cover_exactly_their_windows_and_days(windows, inside, outside):
    covered = [each for each in inside + outside if Hours(windows).include(at(f"2027-01-{each}"))]
    assert covered == inside


def test_hours_follow_the_wall_clock_across_clock_changes():
    night = Hours(["19:00-07:00"])
    for morning, offset in (("2027-03-28", "+02:00"), ("2027-10-31", "+01:00")):
        assert night.include(at(f"{morning} 06:59{offset}"))
        assert not night.include(at(f"{morning} 07:00{offset}"))
    before_the_change = at("2027-03-28 00:00:30+01:00")
    assert Hours(["02:30-04:00"]).next_start(before_the_change) == at("2027-03-28 03:00+02:00")
    assert Hours(["Sun 02:00-03:00"]).next_start(before_the_change) == at("2027-04-04 02:00+02:00")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a range of hours"),
        ("19-7", "not a range of hours"),
        ("19:00", "not a range of hours"),
        ("19:00-25:00", "25:00 is not a time of day"),
        ("19:60-07:00", "19:60 is not a time of day"),
        ("07:00-07:00", "same time"),
        ("Mon-Fry 19:00-07:00", "fry. is not a day"),
        ("Sat,", "is not a day"),
    ],
)
def test_bad_hours_are_refused_with_the_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        Hours([text])
