"""An input that changes while a job can see it never yields a cache entry under the old key."""

import mmap
import os
import warnings

import pytest

import surefoot
from tests.support.harness import gate, until

pytestmark = pytest.mark.one_ledger
SIZE = 1_100_000


def overwrite_first_byte(path, byte):
    status = path.stat()
    with path.open("r+b") as file:
        file.write(byte)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def start(sf, script, *flags):
    """Return once the job is running. It runs `script` between the gates `go` and `end`."""
    steps = ("echo > $WORK/began", gate(), script, "echo > $WORK/read", gate("end"))
    sf.detach(*flags, "--output", "o", "--shell", "; ".join(steps))
    until((sf.work / "began").exists)


def let_it_read(sf):
    sf.touch()
    until((sf.work / "read").exists)


@pytest.mark.parametrize(
    "flags", [("--stage", "link"), ("--max-copy", "1M"), ()], ids=["link", "large", "absolute"]
)
def test_a_change_that_is_undone_is_seen(sf, flags):
    path = sf.write("in", "a" * SIZE)
    name = "in" if flags else path
    start(sf, f"head -c1 {name} > o", "--input", name, *flags)
    overwrite_first_byte(path, b"b")
    let_it_read(sf)
    overwrite_first_byte(path, b"a")
    sf.touch("end")
    if sf("wait", 1, code=None).code == 0:  # Where there are reflinks, the job had its own file.
        assert (flags, sf.read("o")) == (("--max-copy", "1M"), "a")
    else:
        assert sf.job().reason == "input_changed"
        assert "Its content is now the same as before" in sf("why", "1/main/1").out


def test_a_copy_is_the_jobs_own_whatever_happens_to_the_original(sf):
    path = sf.write("in", "a" * SIZE)
    start(sf, "head -c1 in > o", "--input", "in")
    overwrite_first_byte(path, b"b")
    let_it_read(sf)
    sf.touch("end")
    sf("wait", 1)
    assert sf.read("o") == "a"


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_file_that_is_added_to_an_absolute_directory_is_seen(sf, is_undone):
    folder = sf.write("ref/sub/a", "1").parent
    start(sf, f"cat {folder}/* > o", "--input", f"{folder.parent}/")
    added = sf.write("ref/sub/b", "2")
    let_it_read(sf)
    if is_undone:
        added.unlink()
    sf.touch("end")
    sf("wait", 1, code=1)
    assert (sf.job().reason, (sf.work / "o").exists()) == ("input_changed", False)


def test_a_symlink_that_leads_elsewhere_for_a_while_is_seen(sf):
    for name in "ab":
        sf.write(f"{name}/ref", name)
    (current := sf.work / "current").symlink_to("a")
    start(sf, f"cat {current}/ref > o", "--input", current / "ref")
    for target, then in (("b", let_it_read), ("a", lambda sf: sf.touch("end"))):
        current.unlink()
        current.symlink_to(target)
        then(sf)
    sf("wait", 1, code=1)
    assert sf.job().reason == "input_changed"


def test_a_write_through_a_mapping_is_seen_even_if_it_is_undone_while_the_job_runs(sf):
    path = sf.write("in", "0" * SIZE)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:1] = b"A"
        start(sf, f"head -c1 {path} > o", "--input", path)
        mapped[:1] = b"B"
        let_it_read(sf)
        mapped[:1] = b"A"
        sf.touch("end")
        sf("wait", 1, code=1)
    assert sf.job().reason == "input_changed"


def test_retry_says_which_inputs_have_changed_since_submission(sf, monkeypatch):
    sf.write("config", "bad")
    sf.write("data/a", "")
    sf.write("other", "")
    text = """
        steps:
          fine: {inputs: [other], outputs: [f], run: touch f}
          use: {inputs: [config, data/], outputs: [o], run: grep good config > o}
    """
    sf.flow(text, code=1)
    sf.write("other", "its step has succeeded")
    assert sf("retry", 1).err == ""
    sf("wait", 1, code=1)
    sf.write("config", "good")
    sf.write("data/b", "")
    said = sf("retry", 1).err
    assert 'the inputs "config", "data/b" have changed since batch 1 was submitted' in said
    assert "surefoot run" in said
    sf("wait", 1, code=1)

    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        surefoot.Handle(1).retry()
    assert ['"config"' in str(each.message) for each in caught] == [True]
    sf("wait", 1, code=1)
    sf.flow(text)
    assert sf.words("o") == ["good"]


def test_retry_says_that_a_step_with_no_outputs_will_read_a_newer_batchs_file(sf):
    text = """
        params: {v: old}
        steps:
          make: {outputs: [made], run: "echo {v} > made"}
          deliver: {inputs: [made], run: "test -e go"}
    """
    sf.flow(text, code=1)
    assert sf("retry", 1).err == ""
    sf("wait", 1, code=1)
    sf.flow(text, "-p", "v=new", code=1)
    said = sf("retry", 1).err
    assert 'the input "made" has changed' in said
    assert "will read the new version" in said
