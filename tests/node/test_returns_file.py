"""How the keeper reads what a job writes to $SUREFOOT_RETURN."""

import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot.node.keeper.own_folder import OwnFolder
from surefoot.node.keeper.protocol import Ending
from surefoot.node.keeper.returns import JobReturns, ReturnLines

LIMIT, FILE_LIMIT = 100, 8 << 20


class Job:
    def __init__(self, folder, secrets=None):
        self.path = folder / "r"
        self._now = 0
        self._returns = JobReturns(OwnFolder(str(folder)), (b"r", LIMIT, FILE_LIMIT), secrets, 0)

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def look(self):
        self._now += 10
        return self._returns.take_update(self._now)

    def end(self, reason="succeeded"):
        self.parts = 1
        while not self._returns.read_final_part():
            self.parts += 1
        return self._returns.add_to(Ending(1, reason))


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_values_are_kept_exactly_and_the_last_line_for_a_name_wins(job):
    job.append(b"a=1\r\n\n  \r\nb= x=y \nempty=\nraw=\xff\xc3\xa9\na=007")
    assert job.end() == Ending(
        1, "succeeded", returns={"a": "007", "b": " x=y ", "empty": "", "raw": "\udcffé"}
    )
    assert not job.path.exists()


def test_a_job_that_writes_nothing_has_no_returns(job):
    assert (job.look(), job.end()) == (None, Ending(1, "succeeded"))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"0.93", "is not name=value: '0.93'"),
        (b"a =1", "needs a name"),
        (b"=1", "needs a name"),
        (b"\xff=1", "needs a name"),
        (b"b=x\0y", "has a NUL byte"),
        (b"b=" + b"x" * 98, "takes the job's names and values past the limit of 100 bytes"),
        (b"b=" + b"x" * 300_000, "takes the job's names and values past the limit"),
    ],
    ids=lambda each: repr(each[:12]),
)
def test_a_bad_line_fails_a_successful_job_and_is_named(job, line, problem):
    job.append(b"a=1\n\n" + line + b"\na=2\nalso bad\n")
    assert job.look() == {"a": "2"}
    ending = job.end()
    assert (ending.reason, ending.returns) == ("return_invalid", {"a": "2"})
    assert ending.evidence.startswith(f"line 3 of $SUREFOOT_RETURN {problem}")


def test_the_limit_counts_only_the_latest_values(job):
    job.append(b"a=" + b"x" * 99 + b"\r\n" + b"a=\nb=" + b"y" * 98)
    assert job.end().reason == "succeeded"


def test_a_job_that_failed_keeps_its_own_reason_and_loses_a_half_written_line(job):
    job.append(b"oops\nloss=0.5\nloss=0.")
    ending = job.end("timeout")
    assert (ending.reason, ending.returns) == ("timeout", {"loss": "0.5"})


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (os.mkfifo, "it is a FIFO"),
        (lambda path: path.symlink_to("other"), "it is a symlink"),
        (lambda path: (path / "inside").mkdir(parents=True), "it is a directory"),
        (lambda path: (path.touch(), os.truncate(path, FILE_LIMIT + 1)), "the limit is 8,388,608"),
    ],
)
def test_anything_but_a_file_of_bounded_size_is_refused_and_removed(job, tmp_path, make, problem):
    (tmp_path / "other").write_text("a=1\n")
    make(job.path)
    assert job.look() is None
    ending = job.end()
    assert (ending.reason, ending.returns) == ("return_invalid", None)
    assert problem in ending.evidence
    assert os.listdir(tmp_path) == ["other"]


def test_a_running_job_shows_only_whole_lines_and_only_when_they_change(job):
    job.append(b"loss=0.5\nloss=0.")
    assert (job.look(), job.look()) == ({"loss": "0.5"}, None)
    job.append(b"25\n")
    assert job.look() == {"loss": "0.25"}
    job.path.write_text("a_longer_line_than_before=1\n")
    assert job.look() == {"a_longer_line_than_before": "1"}
    job.path.unlink()
    assert job.end().returns == {}


def test_the_final_values_come_from_the_file_as_the_job_left_it(job):
    job.append(b"a=1\n" + b"b=1\n" * 20_000)
    assert job.look() == {"a": "1", "b": "1"}
    with job.path.open("r+b") as file:
        file.write(b"a=2")
    assert job.end().returns == {"a": "2", "b": "1"}


def test_a_long_file_is_read_in_parts_and_in_constant_memory(job):
    job.append(b"first=1\n" + b"".join(b"n=%080d\n" % n for n in range(40_000)))
    tracemalloc.start()
    try:
        ending, peak_bytes = job.end(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ending.returns == {"first": "1", "n": f"{39_999:080d}"}
    assert job.parts > 2 and peak_bytes < 500_000


def test_secrets_are_masked_in_values_and_in_evidence(tmp_path):
    job = Job(tmp_path, {b"KEY": b"open\nsesame", b"PIN": b"hunter2"})
    job.append(b"key=open\nsesame!\nsaid hunter2\n")
    assert job.look() == {"key": "[secret]!"}
    ending = job.end()
    assert ending.returns == {"key": "[secret]!"}
    assert ending.evidence.endswith("'said [secret]'")


@given(st.lists(st.sampled_from([b"a", b"b=", b"=", b"\n", b"\r", b"\0", b"x" * 60])))
def test_the_outcome_does_not_depend_on_how_the_reads_were_split(pieces):
    whole, split = ReturnLines(LIMIT), ReturnLines(LIMIT)
    whole.feed(b"".join(pieces))
    for piece in pieces:
        split.feed(piece)
    whole.finish()
    split.finish()
    assert (split.values(), bool(split.problem)) == (whole.values(), bool(whole.problem))
