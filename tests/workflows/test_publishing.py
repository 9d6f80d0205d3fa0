"""Publishing destroys only what it can restore, and outputs keep their modes and their order."""

import os
import shutil
import stat

import pytest

from surefoot.node.files.attempt_tracker import Manifest, StagedAttempt
from surefoot.node.files.stage_out import collect
from surefoot.protocol.link import Ended, Publication
from surefoot.protocol.states import Reason
from surefoot.spec.files import File, OutputPath
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.publish import publish
from surefoot.storage.objects import Objects
from tests.support.harness import NOTE, gate

DIRECTORY = """
    params: {v: one}
    steps:
      a: {outputs: [out/], run: "echo {v} | tee out/r > out/s"}
"""


def kept(project):
    files = (path for path in project.glob(".surefoot/replaced/*/**/*") if path.is_file())
    return {"/".join(path.relative_to(project).parts[3:]): path.read_text() for path in files}


def test_a_copy_or_a_rename_inside_an_output_directory_is_the_users(sf):
    sf.flow(DIRECTORY)
    shutil.copy(sf.work / "out/r", sf.work / "out/r.v1")
    (sf.work / "out/s").rename(sf.work / "out/renamed")
    said = sf.flow(DIRECTORY, "-p", "v=two").err
    assert kept(sf.work) == {"out/r.v1": "one\n", "out/renamed": "one\n"}
    assert "out/r.v1, kept as" in said
    assert sorted(os.listdir(sf.work / "out")) == ["r", "s"]


def test_a_published_file_that_the_store_no_longer_has_is_moved_aside(sf):
    sf.flow(DIRECTORY)
    sf("gc", "--max-store", "1B")
    sf.flow(DIRECTORY, "-p", "v=two")
    assert kept(sf.work) == {"out/r": "one\n", "out/s": "one\n"}


class EditedMeanwhile(Objects):
    """The real store, with a user who writes to the project while each output is being copied."""

    edit = None

    def copy_out(self, file, target):
        super().copy_out(file, target)
        edit, self.edit = self.edit, None
        if edit:
            edit()


@pytest.mark.parametrize(
    ("output", "edited"),
    [("out/", "out/changes"), ("out/", "out/stays"), ("out/", "out/new"), ("one", "one")],
)
def test_an_edit_that_is_made_during_the_copy_is_moved_aside(tmp_path, output, edited):
    digests, project = Digests(str(tmp_path / "digests")), tmp_path / "project"
    store = EditedMeanwhile(str(tmp_path / "store"), digests)

    def result(version):
        texts = (
            {"out/changes": version, "out/stays": "same"} if output == "out/" else {"one": version}
        )
        files = [File(path, *store.store_stream([text.encode()])) for path, text in texts.items()]
        return [File(output), *files] if output == "out/" else files, texts

    def append():
        with (project / edited).open("a") as file:
            file.write(" mine")

    (first, before), (second, after) = result("1"), result("2")
    publish([Publication(1, f"{project}/", [output], first, [], 1)], store, digests)
    store.edit = append
    (outcome,) = publish(
        [Publication(2, f"{project}/", [output], second, first, 2)], store, digests
    )
    assert kept(project) == {edited: before.get(edited, "") + " mine"}
    assert [path for path, _ in outcome.moved_aside] == [edited]
    assert {path: (project / path).read_text() for path in after} == after


def test_a_file_that_is_still_open_for_writing_is_kept_with_what_is_written_later(sf):
    sf.flow(DIRECTORY)
    with (sf.work / "out/r").open("a") as file:
        sf.flow(DIRECTORY, "-p", "v=two")
        file.write("mine\n")
    assert kept(sf.work) == {"out/r": "one\nmine\n"}


def test_retrying_an_old_batch_says_that_it_replaces_a_newer_output_and_keeps_that(sf):
    text = """
        params: {v: old}
        steps:
          a: {outputs: [o], run: "echo {v} > o; [ {v} = new -o -e $WORK/go ]"}
    """
    sf.flow(text, code=1)
    sf.flow(text, "-p", "v=new")
    sf.touch()
    assert 'batch 2 is newer, and has published "o"' in sf("retry", 1).err
    assert "o of batch 2, kept as" in sf("wait", 1).err
    assert (sf.read("o"), kept(sf.work)) == ("old\n", {"o": "new\n"})
    assert "kept as" not in sf.flow(text, "-p", "v=new").err


@pytest.mark.one_ledger
def test_outputs_keep_their_modes_when_published_restored_and_staged(sf):
    modes = {"d": 0o2750, "d/private": 0o700, "d/closed": 0o555}
    modes |= {"d/closed/f": 0o444, "d/private/f": 0o600, "d/tool": 0o755, "d/shared": 0o664}
    script = "mkdir d/private d/closed; touch d/closed/f d/private/f d/tool d/shared; "
    script += "; ".join(f"chmod 0{mode:04o} {path}" for path, mode in modes.items())
    text = f"""
        steps:
          make: {{outputs: [d/], run: "{script}"}}
          look: {{inputs: [d/], outputs: [seen], run: "stat -c %a {" ".join(modes)} > seen"}}
    """
    for _ in ("published", "restored"):
        sf.flow(text)
        assert {path: stat.S_IMODE((sf.work / path).stat().st_mode) for path in modes} == modes
        (sf.work / "d/closed").chmod(0o755)
        shutil.rmtree(sf.work / "d")
    assert sf.words("seen") == [f"{mode:o}" for mode in modes.values()]


def test_modes_survive_an_agent_that_dies_after_storing_and_before_reporting(tmp_path):
    (directory := tmp_path / "1").mkdir()
    (directory / "o").write_text("x")
    (directory / "o").chmod(0o664)
    store = Objects(str(tmp_path / "store"), Digests(str(tmp_path / "digests")))
    manifest = Manifest(1, "/", str(directory), True, [], [OutputPath("o")], [])
    held = StagedAttempt(manifest, ended=Ended(1, Reason.SUCCEEDED))
    first, second = collect(held, store), collect(held, store)
    assert first.files == second.files
    assert first.files[0].mode == 0o664


@pytest.mark.parametrize("mode", ["copy", "link"])
def test_an_index_is_never_older_than_its_data(sf, mode):
    text = f"""
        params: {{v: "1", look: "1"}}
        publish: {{mode: {mode}}}
        steps:
          data:
            inputs: [source]
            outputs: [{{path: data, with: [.side]}}]
            run: cp source data; echo {{v}}; head -c 2000000 /dev/zero > data.side
          index: {{inputs: [data], outputs: [data.index], run: "wc -c < data > data.index"}}
          look:
            inputs: [data.index, data]
            outputs: [seen]
            run: "echo {{look}}; stat -c %.9Y data data.side data.index > seen"
    """

    def check(*flags):
        sf.flow(text, *flags)
        names = ("source", "data", "data.side", "data.index")
        source, data, side, index = ((sf.work / name).stat().st_mtime_ns for name in names)
        assert source <= data <= min(side, index)
        data, side, index = (int(word.replace(".", "")) for word in sf.words("seen"))
        assert data <= min(side, index)
        return (sf.work / "data").stat().st_mtime_ns

    sf.write("source", "a")
    first = check()
    (sf.work / "data").unlink()
    assert check("-p", "look=2") == first
    assert check("-p", "v=2", "-p", "look=3") > first  # The same data again: the index is cached.
    sf.touch("source")
    check("-p", "v=2", "-p", "look=4")


def test_a_project_that_has_been_moved_is_not_made_again_at_its_old_place(sf):
    (old := sf.work / "old").mkdir()
    flags = ("--output", "o", "--shell", f"{NOTE}; {gate()}; echo made > o")
    sf("run", "--detach", *flags, cwd=old)
    new = old.rename(sf.work / "new")
    sf.touch()
    assert "has been moved or deleted" in sf("wait", 1, code=1).err
    sf("run", *flags, cwd=new)
    assert (sf.read("new/o"), sf.ran(), old.exists()) == ("made\n", ["main/1"], False)


def test_a_date_that_a_job_has_set_in_the_past_is_kept(sf):
    sf.write("in", "")
    sf("run", "--input", "in", "--output", "o", "--shell", "touch -d @1000000000 o")
    assert (sf.work / "o").stat().st_mtime == 1_000_000_000
