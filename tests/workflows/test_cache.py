import os
from hashlib import sha256

import pytest

from tests.support.harness import NOTE, gate, until

FLOW = f"""
    steps:
      count:
        each: {{sheet: s.csv}}
        inputs: ["{{file}}"]
        outputs: ["n/{{name}}"]
        run: {NOTE}; test {{cpus}}; wc -c < {{file}} > {{outputs}}
      total:
        inputs: [n/a, n/b]
        outputs: [total]
        run: {NOTE}; cat {{inputs}} > total
"""
ALL = ["count/1", "count/2", "total/1"]


@pytest.fixture
def done(sf):
    sf.write("s.csv", "name,file\na,a.in\nb,b.in\n")
    sf.write("a.in", "one")
    sf.write("b.in", "three")
    sf.flow(FLOW)
    assert sorted(sf.ran()) == ALL
    return sf


def stored(sf, text):
    digest = sha256(text.encode()).hexdigest()
    path = sf.home / "store/objects" / digest[:2] / digest
    assert not path.stat().st_mode & 0o222
    return path


@pytest.mark.new_python  # The key must not depend on a hash seed either.
def test_what_is_not_in_the_key_reruns_nothing(done):
    os.utime(done.work / "a.in")
    done.write("s.csv", "file,name,memory_mb\nb.in,b,7\na.in,a,8\n")
    done.env["ANYTHING"] = "else"
    done.flow(FLOW.replace("count:", "renamed:"), "--cpus", 2, "--memory", "1G", "--retries", 3)
    assert (done.ran(), done.status().cached) == ([], 3)
    assert done.job("2/renamed/1").cached_from == "1/count/2"


@pytest.mark.parametrize("size", [3, 100_000, 2_000_000])
def test_one_changed_byte_with_the_same_size_and_time_reruns(sf, size):
    path = sf.write("in", "x" * size)
    run = ("run", "--input", "in", "--output", "o", "--shell", "tail -c 1 in > o")
    if size > 3:  # Only then is its digest remembered.
        until(lambda: sf(*run) and list(sf.home.glob("digests/*")))
    sf(*run)
    before = path.stat()
    with path.open("r+") as file:
        file.write("x" * (size - 1) + "y")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    sf(*run)
    assert sf.read("o") == "y"


@pytest.mark.parametrize(
    ("flags", "variable", "difference"),
    [
        (["--version", "2"], None, 'version changed from none to "2"'),
        (["--env", "A=1"], None, 'the variable "A" is new'),
        (["--setup", "true"], None, "setup changed"),
        ([], "CONDA_PREFIX", 'the inherited variable "CONDA_PREFIX"'),
        (["--project", "other"], None, "not in this project's cache"),
        (["--no-cache"], None, "--no-cache"),
    ],
)
def test_a_miss_names_what_differed(done, flags, variable, difference):
    done.env[variable or "UNUSED"] = "/elsewhere"
    assert difference in done.flow(FLOW, *flags, "--dry-run").lines[0]
    assert (done.ran(), len(done.client.batches(9))) == ([], 1)
    done.flow(FLOW, *flags)
    assert sorted(done.ran()) == ALL
    assert difference in done("why", "2/count/1").out


def test_the_same_bytes_do_not_rerun_what_follows(done):
    done.write("a.in", "two")
    previews = done.json_lines("run", "w.yaml", "--dry-run")
    assert [each["action"] for each in previews] == ["run", "cached", "maybe"]
    done.flow(FLOW)
    assert done.ran() == ["count/1"]
    done.write("a.in", "four")
    done.flow(FLOW)
    assert done.ran() == ["count/1", "total/1"]
    assert 'input "n/a" changed' in done("why", "3/total/1").out
    done.write("a.in", "one")
    done.flow(FLOW)
    assert (done.ran(), done.words("total")) == ([], ["3", "5"])
    assert not (done.work / ".surefoot/replaced").exists()


def test_deleted_and_edited_outputs_are_put_back_and_the_edit_is_kept(done):
    (done.work / "n/a").unlink()
    done.write("total", "my edit")
    assert "was changed after it was published" in done("why", "--file", "total").out
    assert '"n/a" is missing' in done.flow(FLOW, "--dry-run").out
    summary = done.flow(FLOW).err
    assert "Restored from the store:\n    2/count/1: n/a" in summary
    assert (done.ran(), done.words("n/a"), done.words("total")) == ([], ["3"], ["3", "5"])
    assert f"total, kept as {done.work}/.surefoot/replaced/2/total" in summary
    assert done.read(".surefoot/replaced/2/total") == "my edit"


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("is_needed", [False, True])
def test_a_damaged_object_is_detected_and_made_again(done, is_deleted, is_needed):
    path = stored(done, "3\n")
    path.unlink()
    if not is_deleted:
        path.write_text("4\n")
    assert "damaged" in done("audit", code=1).out
    assert "damaged" in done.flow(FLOW, "--dry-run").out
    assert "Made again" in done.flow(FLOW.replace("cat", "cat -u") if is_needed else FLOW).err
    assert done.ran() == (["count/1", "total/1"] if is_needed else ["count/1"])
    assert done.words("total") == ["3", "5"]


def test_a_damaged_snapshot_is_sent_again(done):
    path = stored(done, "one")
    path.unlink()
    path.write_text("spoilt")
    done.flow(FLOW, "--no-cache")
    assert done.words("n/a") == ["3"]


def test_redo_runs_what_it_names_and_then_what_that_changes(sf):
    text = f"""
        steps:
          draw:
            each: {{range: 1-6, chunk: 2}}
            outputs: ["f/{{i}}"]
            run: {NOTE}; touch {{outputs}}; [ {{first}} != 3 ] || echo $SUREFOOT_ATTEMPT > f/3
          copy:
            each: {{range: 1-6}}
            inputs: ["f/{{i}}"]
            outputs: ["c/{{i}}"]
            run: {NOTE}; echo copying; cp {{inputs}} {{outputs}}
    """
    sf.flow(text)
    sf.ran()
    assert sf.json("redo", "1/draw", "--where", "i=2-3")["changed"] == 2
    sf("wait", 1)
    assert (sorted(sf.ran()), sf.words("c/3")) == (["copy/3", "draw/1", "draw/3"], ["2"])
    assert [job.result.number for job in sf.jobs("1/copy")] == [1, 1, 2, 1, 1, 1]
    assert sf("logs", "1/copy").lines == ["copying"] * 6
    sf.flow(text)
    assert (sf.ran(), sf.words("c/3"), sf("logs", "2/copy/3").out) == ([], ["2"], "copying\n")


def test_redo_stops_a_job_that_is_reading_the_old_output(sf):
    text = f"""
        steps:
          make: {{outputs: [a], run: echo $SUREFOOT_ATTEMPT > a}}
          use: {{inputs: [a], outputs: [b], run: "{NOTE}; {gate()}; cp a b"}}
    """
    sf.flow(text, "--detach")
    sf.until_words("record", 1)
    sf("redo", "1/make")
    sf.until_words("record", 2)
    sf.touch()
    sf("wait", 1)
    assert [attempt.reason for attempt in sf.job("1/use").attempts] == ["superseded", "succeeded"]
    assert sf.words("b") == ["2"]


def test_why_file_and_get_lead_back_to_any_batchs_result(done):
    made = done.json("why", "--file", "a", cwd=done.work / "n")
    assert (made["job"], made["attempt"]["number"]) == ("1/count/1", 1)
    assert made["inputs"] == {"a.in": sha256(b"one").hexdigest()}
    assert made["command"].endswith("wc -c < a.in > n/a")
    assert "was not published by any batch" in done("why", "--file", "a.in", code=2).err
    done.write("a.in", "longer")
    done.flow(FLOW)
    assert done("get", 1, "--where", "name=a", "--to", "old").lines == ["old/n/a"]
    assert done.words("old/n/a") == ["3"]
    assert done("debug", "1/total", stdin=b"cat n/a").out == "3\n"


def test_a_step_can_opt_out(done):
    for _ in range(2):
        done.flow(FLOW + "        cache: false\n")
        assert done.ran() == ["total/1"]
