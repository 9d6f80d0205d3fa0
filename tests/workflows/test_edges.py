import pytest

from tests.support.harness import NOTE, gate


def test_after_each_goes_frame_by_frame_across_unequal_chunks(sf):
    text = f"""
        steps:
          a: {{each: {{range: 1-9, chunk: 3}}, run: "[ {{first}} != 4 ] || {gate()}"}}
          b: {{each: {{range: 1-9, chunk: 2}}, after_each: a, run: "true"}}
    """
    sf.flow(text, "--detach")
    sf.until_counts("1/b", succeeded=3)
    assert [job for job, state in sf.states("1/b").items() if state == "waiting"] == ["b/3", "b/5"]
    assert "1/a/4 has not ended" in sf("why", "1/b/3").out
    sf.touch()
    sf("wait", 1)


def test_after_previous_makes_a_chain_that_a_retry_takes_up(sf):
    run = f"[ {{i}} != 3 -o -e go ] && {NOTE}"
    sf.flow(f"steps:\n  s: {{each: {{range: 1-5}}, after_previous: s, run: '{run}'}}", code=1)
    assert (sf.ran(), sf.status().counts.skipped) == (["s/1", "s/2"], 2)
    sf.touch()
    sf("retry", "1/s/3")
    sf("wait", 1)
    assert sf.ran() == ["s/3", "s/4", "s/5"]


def test_a_failure_skips_only_what_needs_its_success(sf):
    text = """
        steps:
          g.a: {each: {range: 1-2}, run: "[ {i} = 1 ]"}
          one: {after: g.a/1, run: "true"}
          all: {after: g, run: "true"}
          beyond: {after: all, run: "true"}
          any: {after_any: g.a, run: "true"}
          tidy: {after: beyond, always: true, run: "true"}
    """
    sf.flow(text, code=1)
    assert [job for job, state in sf.states().items() if state == "skipped"] == [
        "all/1",
        "beyond/1",
    ]
    assert sf.status().counts.succeeded == 4
    assert sf.json("why", "1/beyond/1")["hint"] == "surefoot why 1/g.a/2"


def test_a_clean_up_runs_after_a_cancel_once_the_processes_are_gone(sf):
    text = f"""
        steps:
          work: {{run: "trap '{gate()}; {NOTE}; exit' TERM; touch up; sleep 600 & wait", grace: 1h}}
          next: {{after: work, run: "{NOTE}"}}
          tidy: {{after: next, always: true, run: "{NOTE}"}}
    """
    sf.flow(text.replace("touch up", "echo x > up"), "--detach")
    sf.until_words("up", 1)
    sf("cancel", 1)
    assert (sf.status().state, sf.job("1/tidy").state) == ("cancelling", "waiting")
    sf.touch()
    sf("wait", 1, code=1)
    assert (sf.ran(), sf.status().state) == (["work/1", "tidy/1"], "cancelled")


def test_max_failures_and_cancel_stay_within_their_group(sf):
    text = f"""
        groups: {{a.inner: {{max_failures: 2, max_parallel: 1}}}}
        defaults: {{cpus: 0.1}}
        steps:
          a.inner.x: {{run: "false"}}
          a.inner.y: {{each: {{range: 1-5}}, run: "false"}}
          a.outer: {{run: "{gate()}"}}
          b.held: {{each: {{range: 1-2}}, run: sleep 600}}
    """
    sf.flow(text, "--detach")
    sf.until_counts("1/a.inner", failed=2, cancelled=4)
    sf("cancel", "1/b")
    sf.touch()
    sf("wait", 1, code=1)
    assert (sf.job("1/a.outer").state, sf.status("1/b").counts.cancelled) == ("succeeded", 2)


def test_named_steps_run_with_what_they_need_and_no_more(sf):
    text = f"""
        steps:
          a: {{outputs: [a], run: "{NOTE}; touch a"}}
          g.b: {{inputs: [a], run: "{NOTE}"}}
          other: {{inputs: [absent], run: "{NOTE}"}}
    """
    sf.flow(text, "g")
    assert sf.ran() == ["a/1", "g.b/1"]
    assert 'Did you mean "other"' in sf.flow(text, "othre", code=2).err


MAKE = ("--output", "made", "--shell", f"{NOTE}; {gate()}; echo one > made")


def test_the_same_submission_attaches_and_an_overlapping_one_is_refused(sf):
    assert sf.detach(*MAKE) == sf.detach(*MAKE) == "1"
    for output in ("made", "made/inner"):
        assert "--after 1" in sf("run", "--output", output, "--", "true", code=2).err
    assert sf.detach("--after", 1, "--output", "made", "--shell", "echo two > made") == "2"
    sf.touch()
    sf("wait", 2)
    assert (sf.ran(), sf.words("made")) == (["main/1"], ["two"])


def test_after_reads_what_the_earlier_batch_will_make_and_is_skipped_if_that_fails(sf):
    sf.detach(*MAKE)
    sf.detach("--after", 1, "--input", "made", "--output", "copy", "--", "cp", "made", "copy")
    assert "waiting for batch 1" in sf("why", 2).out
    sf("server", "stop")
    sf.touch()
    sf("wait", 2)
    assert sf.words("copy") == ["one"]
    sf.detach("--", "false")
    assert "upstream_failed" in sf("run", "--after", "last", "--json", "--", "true", code=1).out


def test_into_adds_steps_with_edges_to_those_that_are_there(sf):
    sf.detach(*MAKE)
    sf.flow(
        "steps:\n  copy: {inputs: [made], outputs: [copy], run: cp made copy}",
        "--into",
        1,
        "--detach",
    )
    assert "already has a step" in sf("run", "w.yaml", "--into", 1, code=2).err
    sf.touch()
    sf("wait", 1)
    assert sf("run", "--into", 1, "--input", "copy", "--", "cat", "copy").out == "one\n"
    assert list(sf.states("1")) == ["main/1", "copy/1", "main2/1"]


@pytest.mark.parametrize(
    ("first", "second", "path"), [("sub", ".", "sub/in/x"), (".", "in", "x"), ("sub", "far", None)]
)
def test_after_reads_new_bytes_from_another_project_and_through_a_chain(sf, first, second, path):
    stale = sf.write(f"{first}/in/x", "stale")
    path = path or stale
    (sf.work / second).mkdir(exist_ok=True)
    script = f"{gate()}; echo new > in/x"
    sf("run", "--detach", "--output", "in/x", "--shell", script, cwd=sf.work / first)
    sf.detach("--after", 1, "--", "true")
    flags = ("--after", 2, "--input", path, "--output", "y")
    sf("run", "--detach", *flags, "--", "cp", path, "y", cwd=sf.work / second)
    sf.touch()
    sf("wait", 3)
    assert sf.words(f"{second}/y") == ["new"]


def test_an_ended_batch_cannot_be_retried_over_a_live_ones_outputs(sf):
    sf("run", "--output", "made", "--", "false", code=1)
    sf.detach(*MAKE)
    assert "surefoot wait 2" in sf("retry", 1, code=2).err
