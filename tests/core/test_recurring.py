from datetime import datetime
from itertools import islice

import pytest

from surefoot.core.model.schedules import Schedule
from surefoot.core.scheduling import recurring
from surefoot.errors import BadInput
from surefoot.protocol.schedules import Recurrence, ScheduleProgress
from surefoot.spec import cron

HOUR = 3600


def hourly(**rule):
    return Schedule(
        1, "p", "n", "ada", Recurrence("@hourly", **rule), ScheduleProgress(1000 * HOUR)
    )


def outcomes(schedule, hour, is_overlapping=False):
    found, now = [], hour * HOUR
    while recurring.is_due(schedule, now, is_overlapping):
        recurring.record(schedule, decision := recurring.decide(schedule, now, is_overlapping), "")
        found.append((decision.outcome, decision.due_at / HOUR))
    return found


@pytest.mark.parametrize(
    ("missed", "expected"),
    [
        ("once", [("submitted", 1002)]),
        ("skip", [("missed", 1002)]),
        ("all", [("submitted", 1000), ("submitted", 1001), ("submitted", 1002)]),
    ],
)
def test_times_that_passed_with_no_server(missed, expected):
    schedule = hourly(missed=missed)
    assert outcomes(schedule, 1002.5) == expected
    assert outcomes(schedule, 1001) == outcomes(schedule, 1002.9) == []
    assert outcomes(schedule, 1003.001) == [("submitted", 1003)]


def test_catching_up_is_bounded_and_goes_one_at_a_time():
    assert len(outcomes(hourly(missed="all"), 90_000.5)) == 100
    assert outcomes(hourly(missed="all"), 1002.5, True) == [("waiting", 1000)]


def test_the_newest_of_the_times_that_are_caught_up_is_not_skipped_for_the_others():
    schedule = hourly(missed="all")
    schedule.progress.last_submitted_at = 1000 * HOUR + 5
    assert outcomes(schedule, 1000.002, True) == [("waiting", 1000)]


@pytest.mark.parametrize(
    ("overlap", "at_once", "later"),
    [
        ("skip", "overlapped", []),
        ("allow", "submitted", []),
        ("queue", "waiting", [("submitted", 1000)]),
        ("replace", "waiting", [("submitted", 1000)]),
    ],
)
def test_a_time_at_which_the_last_batch_has_not_ended(overlap, at_once, later):
    schedule, now = hourly(overlap=overlap, missed="skip"), 1000 * HOUR
    assert recurring.replaces_last_batch(schedule, recurring.decide(schedule, now, True), now) == (
        overlap == "replace"
    )
    assert outcomes(schedule, 1000, True) == [(at_once, 1000)]
    assert outcomes(schedule, 1000.5) == later


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-03-28T00:00+01:00", ["28T02:30+01", "29T03:00+02", "30T02:30+02"]),
        ("2026-10-24T00:00+02:00", ["24T02:30+02", "25T02:30+02", "26T02:30+01"]),
        ("2026-10-25T02:10+01:00", ["26T02:30+01", "27T02:30+01", "28T02:30+01"]),
    ],
)
def test_a_daily_time_comes_once_on_the_days_that_the_clocks_change(start, expected):
    zone = "Europe/Berlin"
    times = islice(cron.times("30 2 * * *", zone, datetime.fromisoformat(start).timestamp()), 3)
    assert [cron.local_time(at, zone).strftime("%dT%H:%M%z")[:-2] for at in times] == expected


@pytest.mark.parametrize(("days", "same"), [("sat-sun", "0,6"), ("MON-SUN", "*"), ("5-7", "0,5,6")])
def test_a_range_of_days_may_end_on_sunday(days, same):
    written, meant = (islice(cron.times(f"0 0 * * {each}", "UTC", 0), 9) for each in (days, same))
    assert list(written) == list(meant)


@pytest.mark.parametrize(
    ("expression", "zone"),
    [
        ("61 * * * *", "UTC"),
        ("", "UTC"),
        ("@reboot", "UTC"),
        ("0 0 30 2 *", "UTC"),
        ("² * * * *", "UTC"),
    ]
    + [("@daily", zone) for zone in ("Mars/Olympus", "../etc/passwd", "", "Europe", "a\0")],
)
def test_a_bad_expression_or_zone_is_refused(expression, zone):
    with pytest.raises(BadInput):
        cron.times(expression, zone, 0)
