"""Sorting jobs, and printing them as a table or as CSV."""

import csv
import json

import pytest

from surefoot.cli.job_listing import print_jobs
from surefoot.errors import BadInput
from surefoot.protocol.states import JobState
from surefoot.protocol.views import JobView


def job(number, values=None, **returns):
    return JobView(
        id=f"1/fit/{number}",
        state=JobState.SUCCEEDED,
        reason=None,
        values=values or {},
        returns=returns,
        result=None,
        attempts=[],
    )


@pytest.fixture
def order(capsys):
    def numbers(jobs, *sort):
        print_jobs(jobs, sort, as_json=True, as_csv=False)
        lines = capsys.readouterr().out.splitlines()
        return [int(json.loads(line)["id"].rpartition("/")[2]) for line in lines]

    return numbers


def test_numbers_sort_as_numbers_then_text_and_missing_values_are_last_either_way(order):
    losses = ["nan", "10", "bad", " 9", "-1e-3", "", "inf", "9.0", "1_0"]
    jobs = [job(0), *(job(at, loss=loss) for at, loss in enumerate(losses, 1))]
    assert order(jobs, "returns.loss") == [5, 4, 8, 2, 7, 9, 3, 0, 1, 6]
    assert order(jobs, "-returns.loss") == [7, 2, 4, 8, 5, 3, 9, 0, 1, 6]


def test_later_columns_break_ties_and_jobs_sort_in_their_natural_order(order):
    jobs = [job(n, {"state": str(n % 2), "big": str(10**20 - n)}) for n in (8, 9, 10, 11)]
    assert order(jobs, "values.state", "-job") == order(jobs, "values.state,big") == [10, 8, 11, 9]


def test_an_unknown_column_is_refused_but_a_return_may_be_yet_to_come(capsys):
    jobs = [job(1, {"rate": "1"}, loss="2")]
    for column, advice in (("rat", '"rate"'), ("loss", '"returns.loss"'), ("-", "is empty")):
        with pytest.raises(BadInput, match=advice):
            print_jobs(jobs, [column], False, False)
    print_jobs(jobs, ["returns.los"], False, False)
    printed = capsys.readouterr()
    assert 'Did you mean "returns.loss"' in printed.err and "loss=2" in printed.out


def test_csv_has_every_column_and_a_spreadsheet_gets_numbers_but_no_formula(capsys):
    given = {"a": "-0.5", "b": "-1+2", "c": "=SUM(A1)", "d": "007", "e": "1e-05", "f": 'x,"\udcff'}
    print_jobs([job(1, {"state": "on"}), job(2, {"=rate": "-3"}, **given)], [], False, True)
    first, second = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (first["state"], first["values.state"], first["returns.a"]) == ("succeeded", "on", "")
    cells = [second[f"returns.{name}"] for name in given]
    assert cells == ["-0.5", "'-1+2", "'=SUM(A1)", "'007", "1e-05", 'x,"\\xff']
    assert second["'=rate"] == "-3"


def test_the_table_shows_returns_that_first_appear_far_down(capsys):
    print_jobs([*map(job, range(600)), job(600, loss="\x1b[2J")], [], False, False)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].endswith("VALUES") and lines[-1].endswith(r"returns.loss=$'\x1b[2J'")
