"""Mistakes raise at the line that made them. Most need no server."""

import copy
import pickle
import random
import re
import sys
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

import pytest

import surefoot

MISTAKES = {
    "job.run(f'cat {foreign.file(\"x\")}')": "the file belongs to another batch",
    "job.after(foreign)": "the job belongs to another batch",
    "batch.publish(foreign.file('x'), 'x')": "the file belongs to another batch",
    "batch.step('s', run='x', inputs=[foreign.file('x')])": "the file belongs to another batch",
    "job.after('reader')": "after takes jobs and steps",
    "job.after(job)": "cycle",
    "job.after(reader)": r"cycle.*: make \(line \d+\) -> reader \(line \d+\) -> make",
    "job.run(f'cat {reader.file(\"x\")}')": "cycle",
    "job.after(batch.step('s', run='x', inputs=[file]))": "cycle",
    "batch.job('a', memory='lots')": "memory: .*lots",
    "batch.job('a', retries=-1)": "retries",
    "batch.job('a', retrys=1)": 'Did you mean "retries"',
    "batch.job('a', outputs=['x'])": r"Write job.file\(name\)",
    "batch.job('a', env={'A=B': 1})": 'contains "="',
    "batch.job('a b')": "must be one word",
    "batch.job(1)": "must be text",
    "batch.step('make', run='x')": 'a job named "make" was already added',
    "batch.step('s', run='x', after=[job])": r"write batch.step\(...\).after",
    "job.run(['ls'])": "must be shell text",
    "job.run(' ')": "the command is empty",
    "job.run('a\\0')": "NUL",
    "job.file('')": "not empty",
    "job.directory('out')": "already has a different file",
    "job.group('o', 'ut')": "already has a different file",
    "job.group('g')": "needs suffixes",
    "job.group('g', '/../x')": "cannot be a suffix",
    "job.group('g', '.bam')['.bai']": 'Did you mean ".bam"',
    "job.run(f'cat {file.upper()}')": "changed as if it were its path",
    "job.run(f'cat {file[:-3]}')": "changed as if it were its path",
    "job.run(f'cat {[file]}')": "For a list of files",
    "batch.job('a', env={'F': file})": "cannot be part of the keys",
    "batch.step('s', run=f'cat {file}')": 'cannot be part of run of step "s"',
    "batch.step('s', run='x', inputs=[f'{file}.bai'])": "must be a whole input",
    "batch.input(file)": "cannot be used as a path",
    "batch.input('ftp://host/x')": "not supported",
    "batch.submit(params={'p': file})": "cannot be part of a parameter",
    "batch.publish('out', 'x')": "publish takes a file or a group",
    "batch.publish(file, 'https://host/x')": "cannot publish to",
    "batch.publish(file, 'taken/x/y')": "overlaps the destination",
    "batch.publish(file, 'taken')": "overlaps the destination",
    "batch.publish(batch.input('a'), './a')": "would replace the input",
    "file.read_text()": "has not been submitted",
    "batch.input('a').read_text()": "is an input",
    "job.address": "no address until",
}


@pytest.fixture
def names(tmp_path):
    batch = surefoot.Batch("b", directory=tmp_path)
    job = batch.job("make")
    file = job.file("out")
    job.run(f"date > {file}")
    batch.publish(file, "taken/x")
    reader = batch.job("reader").run(f"cat {file}")
    foreign = surefoot.Batch("other", directory=tmp_path).job("x")
    return {"batch": batch, "job": job, "file": file, "reader": reader, "foreign": foreign}


@pytest.mark.parametrize("code", MISTAKES)
def test_a_mistake_raises_at_its_line(names, code):
    with pytest.raises(surefoot.BadInput, match=rf"^script\.py:3: .*(?:{MISTAKES[code]})"):
        exec(compile(f"\n\n{code}", "script.py", "exec"), names)


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_objects_cannot_be_pickled(names, duplicate):
    step = names["batch"].step("s", run="x", outputs=["o"])
    group = names["job"].group("g", ".a")
    for each in (names["batch"], names["job"], names["file"], group, step, step.outputs):
        with pytest.raises(surefoot.BadInput, match="cannot be pickled"):
            duplicate([each])


def test_a_batch_of_plain_steps_can_still_be_pickled(batch):
    batch.step("a", run="true")
    assert [job.job for job in pickle.loads(pickle.dumps(batch)).plan()] == ["a/1"]


@contextmanager
def reported_by_submit(batch, message):
    line = sys._getframe(2).f_lineno + 1
    yield
    with pytest.raises(surefoot.BadInput, match=rf"{re.escape(__file__)}:{line}: .*{message}"):
        batch.submit()


def test_an_unfinished_job_is_reported_where_it_was_begun(names):
    batch = names["batch"]
    with reported_by_submit(batch, 'job "idle" has no command'):
        batch.job("idle")
    with reported_by_submit(batch, 'no command of job "make" mentions its file "unused"'):
        names["job"].file("unused")


def test_a_missing_input_is_reported_where_it_was_named(batch):
    with reported_by_submit(batch, 'job "cat" needs "absent", which no step makes'):
        absent = batch.input("absent")
        batch.job("cat").run(f"cat {absent}")
    with reported_by_submit(batch, 'needs "absent too"'):
        batch.publish(batch.input("absent too"), "copy")


def test_exactly_the_edges_that_close_a_cycle_are_refused(tmp_path):
    for seed in range(20):
        batch, chance = surefoot.Batch("b", directory=tmp_path), random.Random(seed)
        jobs, needs = [batch.job("j") for _ in range(15)], {n: set() for n in range(15)}
        for _ in range(60):
            later, earlier = chance.randrange(15), chance.randrange(15)
            try:
                TopologicalSorter(needs | {later: needs[later] | {earlier}}).prepare()
            except CycleError:
                with pytest.raises(surefoot.BadInput, match="cycle"):
                    jobs[later].after(jobs[earlier])
            else:
                jobs[later].after(jobs[earlier])
                needs[later].add(earlier)


def test_a_long_chain_can_be_linked_in_any_order(tmp_path):
    batch = surefoot.Batch("b", directory=tmp_path)
    jobs = [batch.job("link") for _ in range(10_000)]
    for at in random.Random(1).sample(range(len(jobs) - 1), len(jobs) - 1):
        jobs[at].after(jobs[at + 1])
    with pytest.raises(surefoot.BadInput, match=r"\(9,994 more\)"):
        jobs[-1].after(jobs[0])
