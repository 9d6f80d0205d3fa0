"""What earlier runs left in a project is never read as if it were current."""

import shutil

import pytest

from tests.support.harness import gate, until

pytestmark = pytest.mark.one_ledger
MAKE = """
    params: {n: 3}
    steps:
      a: {each: {range: "1-{n}"}, outputs: ["n/{i}"], run: "echo {i} > n/{i}"}
"""
GATHER = """      all: {inputs: [n/], outputs: [all], run: "find n -mindepth 1 -printf '%P ' > all"}
"""


def gathered(sf, *flags):
    said = sf.flow(MAKE + GATHER, *flags).err
    return sorted(sf.words("all")), said


def test_an_input_directory_is_the_same_after_a_move_a_gc_and_a_new_home(sf):
    sf.write("n/mine", "")
    (sf.work / "n/empty").mkdir()
    assert gathered(sf)[0] == ["1", "2", "3", "empty", "mine"]
    sf.work = sf.work.rename(sf.root / "moved")
    assert gathered(sf, "-p", "n=2")[0] == ["1", "2", "empty", "mine"]
    sf("gc", "--older-than", 0)
    assert gathered(sf, "-p", "n=1")[0] == ["1", "empty", "mine"]
    sf.write("n/3", "now it is mine")
    assert gathered(sf, "-p", "n=1")[0] == ["1", "3", "empty", "mine"]


def test_outputs_that_were_published_before_any_step_read_their_directory_are_marked_late(sf):
    sf.flow(MAKE)
    sf.flow(MAKE + GATHER, "-p", "n=2", "--dry-run")
    assert not (sf.work / ".surefoot/published").exists()
    assert gathered(sf, "-p", "n=2")[0] == ["1", "2"]
    sf("gc", "--older-than", 0)
    assert gathered(sf, "-p", "n=1")[0] == ["1"]


def test_a_project_that_has_lost_its_marks_is_warned_of_what_looks_like_an_old_output(sf):
    gathered(sf)
    shutil.rmtree(sf.work / ".surefoot")
    sf("gc", "--older-than", 0)
    found, said = gathered(sf, "-p", "n=2")
    assert found == ["1", "2", "3"]
    assert 'treats "n/3" as one of your own files' in said


def test_what_another_command_published_in_the_directory_is_an_input_like_any_other(sf):
    sf("run", "--output", "n/sub/other", "--shell", "touch n/sub/other")
    assert gathered(sf, "-p", "n=1")[0] == ["1", "sub", "sub/other"]


def test_an_input_that_the_workflow_no_longer_makes_is_warned_of(sf):
    use = """      use: {inputs: ["n/3"], outputs: [o], run: "cp n/3 o"}"""
    assert "no longer" not in sf.flow(MAKE + use).err
    assert (
        'reads "n/3" from disk. That file is an old output of batch 1'
        in sf.flow(MAKE + use, "-p", "n=2").err
    )
    sf.write("n/3", "now it is mine")
    assert "no longer" not in sf.flow(MAKE + use, "-p", "n=2").err


@pytest.mark.parametrize("source", ["sheet: lists/s.csv", "lines: ./lists/../lists/s.csv"])
@pytest.mark.parametrize("output", ["lists/s.csv", "lists/"])
def test_items_never_come_from_an_old_copy_of_a_file_that_a_step_outputs(sf, source, output):
    sf.write("lists/s.csv", "line\nstale\n")
    text = f"""
        steps:
          list: {{outputs: [{output}], run: "(echo line; echo new) > lists/s.csv"}}
          use: {{each: {{{source}}}, run: "echo {{line}}"}}
    """
    sf.flow(text)
    assert sf.jobs("1/use")[-1].values == {"line": "new"}
    (sf.work / "alias").symlink_to("lists")
    said = sf.flow(text.replace(source, "lines: alias/s.csv"), code=2).err
    assert "w.yaml:3" in said
    assert "which is an output of list" in said


def test_a_users_sheet_is_told_from_one_that_a_late_step_makes_beside_it(sf):
    sf.write("lists/mine.csv", "name\nx\n")
    text = """
        steps:
          split: {outputs: [parts/], run: "echo name > parts/s.csv; echo x >> parts/s.csv"}
          list:
            each: {glob: "parts/*"}
            inputs: ["{path}"]
            outputs: ["lists/{path.name}"]
            run: cp {inputs} {outputs}
          use: {each: {sheet: lists/mine.csv}, run: "echo {name}"}
    """
    sf.flow(text)
    sf.flow(text.replace("mine", "s").replace("echo x", "echo y"))
    assert sf("logs", "last/use").out == "y\n"


def test_old_outputs_in_a_renamed_directory_are_warned_of(sf):
    gathered(sf)
    (sf.work / "n").rename(sf.work / "m")
    said = sf.flow((MAKE + GATHER).replace("n/", "m/").replace("find n", "find m"), "-p", "n=2").err
    assert 'treats "m/3" as one of your own files' in said


def test_what_a_live_batch_is_publishing_does_not_keep_the_same_work_from_attaching(sf):
    text = MAKE.replace("echo {i}", f"[ {{i}} = 1 ] || {gate()}; echo {{i}}") + GATHER
    sf.flow(text, "--detach")
    until((sf.work / "n/1").exists)
    sf.write("n/.surefoot-123", "a draft")
    assert sf.flow(text, "--detach").out == "1\n"
