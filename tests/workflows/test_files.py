import os
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support.harness import NOTE, gate

pytestmark = pytest.mark.one_ledger


def test_a_gather_takes_declared_outputs_in_order_and_never_stale_files(sf):
    sf.write("n/stale", "stale\n")
    sf.write("head", "head\n")
    sf.flow("""
        steps:
          gather:
            inputs: {first: head, rest: "n/*"}
            outputs: [all]
            run: cat {inputs} > all; echo {inputs.rest:each=-V} >> all
          make: {each: {range: "10,9,1"}, outputs: ["n/{i}"], run: "echo {i} > {outputs}"}
    """)
    assert sf.words("all") == ["head", "10", "9", "1", "-V", "n/10", "-V", "n/9", "-V", "n/1"]


def test_side_files_travel_and_optional_outputs_may_be_absent(sf):
    sf.flow("""
        steps:
          make:
            outputs: [{path: x.bam, with: [.bai, ^.md5]}, {path: never, optional: true}]
            run: touch x.bam x.bam.bai x.md5
          use: {inputs: ["x.*", never], outputs: [seen], run: "echo {inputs} * > seen"}
    """)
    assert sf.words("seen") == ["x.bam", "x.bam", "x.bam.bai", "x.md5"]


def test_a_partial_gather_names_what_it_left_out_and_follows_a_retry(sf):
    text = """
        steps:
          make:
            each: {range: 1-3}
            outputs: ["n/{i}"]
            run: "[ {i} != 2 -o -e $WORK/go ] && echo {i} > n/{i}"
          some:
            inputs: [{path: "n/*", partial: true}]
            outputs: [some]
            run: cat {inputs} > some
          every: {inputs: ["n/*"], outputs: [every], run: "cat {inputs} > every"}
    """
    assert "1/some/1: n/2" in sf.flow(text, code=1).err
    assert (sf.words("some"), sf.job("1/every").reason) == (["1", "3"], "upstream_failed")
    assert "1/make/2" in sf("why", "1/every/1").out
    sf.touch()
    sf("retry", "1/make/2")
    assert "Left out" not in sf("wait", 1).err
    assert sf.words("some") == sf.words("every") == ["1", "2", "3"]


def test_a_chunk_makes_a_file_for_each_frame_and_a_failure_skips_only_its_frames(sf):
    text = """
        steps:
          render:
            each: {range: 1-6, chunk: 4}
            outputs: ["f/{i:02d}"]
            run: "[ {first} = 1 ] && touch {outputs}"
          grade:
            each: {range: 1-6, chunk: 2}
            inputs: ["f/{i:02d}"]
            outputs: ["g/{first}"]
            run: echo {inputs} > {outputs}
    """
    sf.flow(text, code=1)
    assert list(sf.states("1/grade").values()) == ["succeeded", "succeeded", "skipped"]
    assert sf.words("g/3") == ["f/03", "f/04"]


FAN_OUT = """
    steps:
      split: {inputs: [all], outputs: [parts/], run: "for n in $(<all); do echo $n >parts/$n; done"}
      double:
        each: {glob: "parts/*"}
        inputs: ["{path}", "factor/{path.name}"]
        outputs: ["twice/{path.name}"]
        run: NOTE; echo $(($(<{path}) * $(<factor/{path.name}))) > {outputs}
      again:
        each: {glob: "twice/*"}
        inputs: ["{path}"]
        outputs: ["copy/{path.name}"]
        run: cp {inputs} {outputs}
      join: {inputs: ["copy/*"], outputs: [joined], run: "cat {inputs} > joined"}
""".replace("NOTE", NOTE)


def test_a_step_fans_out_over_a_directory_that_another_makes(sf):
    for n in "1234":
        sf.write(f"factor/{n}", "2")
    sf.write("all", "1 2 3")
    sf.flow(FAN_OUT)
    assert (sf.words("joined"), len(sf.ran())) == (["2", "4", "6"], 3)
    sf.write("all", "2 4")
    sf.flow(FAN_OUT)
    assert (sf.words("joined"), sf.ran()) == (["4", "8"], ["double/2"])
    assert sorted(os.listdir(sf.work / "parts")) == ["2", "4"]
    assert not (sf.work / ".surefoot/replaced").exists()
    sf.write("all", "")
    sf.flow(FAN_OUT, code=1)
    assert [job.reason for job in sf.jobs()][1:] == ["no_items", *["upstream_failed"] * 2]


def test_a_glob_never_finds_the_workflows_own_outputs(sf):
    sf.write("a.txt", "a\n")
    text = """
        steps:
          copy:
            each: {glob: "*.txt"}
            inputs: ["{path}"]
            outputs: ["{path.stem}.copy.txt"]
            run: cp {inputs} {outputs}
          report: {inputs: ["*.copy.txt"], outputs: [report.txt], run: "cat {inputs} > report.txt"}
    """
    sf.flow(text)
    sf.flow(text)
    assert (sf.status().total, sf.status().cached) == (2, 2)


@pytest.mark.parametrize("run", ['"cat -- {inputs} > all"', '[sort, -o, all, --, "{inputs}"]'])
def test_odd_names_arrive_exactly_and_in_any_number(sf, run):
    names = [b"a b", b"-n", b"$(x)'\"", b"new\nline", b"[*]", b"\xff"]
    names += [b"%0200d" % n for n in range(700)]  # More than one argument can hold.
    (sf.work / "in").mkdir()
    for name in names:
        (sf.work / "in" / os.fsdecode(name)).write_text(name.hex() + "\n")
    sf.flow(f"steps:\n  all: {{inputs: ['in/*'], outputs: [all], run: {run}}}")
    assert sorted(sf.words("all")) == sorted(name.hex() for name in names)
    sf(
        "run",
        "--glob",
        "in/[!0]*",
        "--input",
        "{}",
        "--output",
        "o/{.name}",
        "--",
        "cp",
        "{}",
        "{outputs}",
    )
    assert sorted(os.listdir(bytes(sf.work / "o"))) == sorted(names[:6])


def test_a_failed_job_publishes_nothing_and_keeps_its_directory(sf):
    sf.write("out", "old")
    sf("run", "--output", "out", "--retries", 1, "--shell", "ls -A; echo half > out; false", code=1)
    first, second = (Path(attempt.workdir) for attempt in sf.job().attempts)
    assert first != second
    assert (sf.read("out"), (first / "out").read_text(), sf("logs", 1).out) == ("old", "half\n", "")
    assert sf("debug", "1/main/1", stdin=b"cat out; echo $SUREFOOT_JOB; rm out").lines == [
        "half",
        "1/main/1",
    ]
    assert (second / "out").exists()
    assert "--live" in sf("get", 1, code=1).err
    sf("get", 1, "--live", "--to", "got")
    assert sf.read("got/out") == "half\n"


@pytest.mark.parametrize(
    ("output", "script", "reason", "evidence"),
    [
        ("o", "touch other", "output_missing", 'undeclared files: "other"'),
        ("o/secret", "rmdir o; ln -s $WORK o", "output_invalid", "outside the job's directory"),
    ],
)
def test_an_output_that_is_not_as_declared_fails_its_job(sf, output, script, reason, evidence):
    sf.write("secret", "secret")
    assert evidence in sf("run", "--output", output, "--shell", script, code=1).err
    assert sf.job().reason == reason
    assert not os.path.lexists(sf.work / "o")
    assert not list(sf.home.glob("store/objects/*/*"))


def test_links_within_the_directory_are_stored_as_content_and_leave_users_files_alone(sf):
    mine = sf.write("mine", "mine")
    script = (
        "echo a > real; ln -s ../real o/soft; ln $WORK/mine o/hard; mkdir o/empty; chmod +x real"
    )
    assert "1/main/1: real" in sf("run", "--output", "o/", "--shell", script, umask=0o027).err
    assert (sf.read("o/soft"), sf.read("o/hard")) == ("a\n", "mine")
    modes = [os.lstat(sf.work / name).st_mode for name in ("o/soft", "o/empty")]
    assert modes == [0o100750, 0o40750]
    assert mine.stat().st_mode & 0o200


def test_why_names_a_project_file_that_was_not_declared(sf):
    sf.write("main.py", "import helper")
    sf.write("helper.py", "")
    sf.write("my data", "")
    sf.detach("--input", "main.py", "--output", "o", "--", "python", "main.py")
    sf.until_counts("1", failed=1)
    assert (
        '"helper.py" is in the project directory, but the job could not see it' in sf("why", 1).out
    )
    sf("run", "--output", "o", "--shell", "cat 'my data' > o", code=1)
    assert '"my data" is in the project' in sf("why", 2).out
    sf("run", "--output", "o", "--shell", "cat absent > o", code=1)
    assert "in the project" not in sf("why", 3).out


def test_small_inputs_are_snapshotted_and_large_ones_are_checked(sf):
    sf.write("small", "before")
    sf.write("large", "x" * 2_000_000)
    text = f"""
        steps:
          first: {{run: "{gate()}"}}
          small: {{after: first, inputs: [small], outputs: [a], run: cp small a}}
          large: {{after: first, inputs: [large], outputs: [b], run: cp large b}}
    """
    sf.flow(text, "--detach")
    sf.write("small", "after")
    sf.write("large", "y" * 2_000_000)
    sf.touch()
    sf("wait", 1, code=1)
    assert (sf.read("a"), sf.job("1/large").reason) == ("before", "input_changed")


def test_setup_runs_first_and_a_step_with_no_outputs_sees_its_inputs_in_the_project(sf):
    sf.write(
        "sub/w.yaml",
        """
params: {who: {default: a b}}
defaults: {setup: "export WHO={who}", env: {A: 007}}
steps:
  make: {outputs: [o], run: [sh, -c, "echo $WHO $A $B > o"], env: {B: no}}
  show: {inputs: [o], run: pwd; cat o}
""",
    )
    sf("run", "sub/w.yaml")
    assert sf("logs", "1/show").lines == [str(sf.work / "sub"), "a b 007 no"]


def test_outputs_can_be_published_elsewhere_and_by_link(sf):
    sf.flow("""
        publish: {to: far, mode: link}
        steps:
          make: {outputs: [d/], run: echo x > d/x}
          show: {inputs: [d/], run: cat d/x}
    """)
    status = (sf.work / "far/d/x").stat()
    assert (status.st_mode & 0o222, status.st_nlink > 1, sf("logs", 1).out) == (0, True, "x\n")
    assert not (sf.work / "d").exists()


def test_a_failure_to_publish_is_a_failure_and_a_retry_only_publishes(sf):
    sf.write("dir", "a file in the way")
    sf("run", "--output", "dir/o", "--shell", f"{NOTE}; echo x > dir/o", code=1)
    assert (sf.job().reason, sf.read("dir")) == ("publish_failed", "a file in the way")
    (sf.work / "dir").unlink()
    sf("retry", 1)
    sf("wait", 1)
    assert (sf.read("dir/o"), sf.ran(), sf.job().result.number) == ("x\n", ["main/1"], 1)


def test_an_undeclared_absolute_file_is_warned_of(sf):
    path = sf.write("ref", "")
    assert "does not declare" in sf("run", "--output", "o", "--shell", f"/bin/cp {path} o").err
    assert (
        "declare" not in sf("run", "--input", path, "--output", "o", "--", "/bin/cp", path, "o").err
    )


@pytest.mark.parametrize("spelling", ["{work}/res/x", "res/x", "res/", "alias/x", "link"])
def test_an_output_by_another_name_is_refused_and_not_read_stale(sf, spelling):
    sf.write("res/x", "stale")
    (sf.work / "alias").symlink_to("res")
    (sf.work / "link").symlink_to("res/x")
    text = f"""
        publish: {{to: res}}
        steps:
          a: {{outputs: [x], run: touch x}}
          b: {{inputs: ["{spelling.format(work=sf.work)}"], run: "true"}}
    """
    assert 'under another name. Write the input as "x"' in sf.flow(text, code=2).err


def test_the_users_files_among_outputs_are_kept_and_earlier_runs_outputs_are_not(sf):
    sf.write("data/meta", "mine\n")
    sf.write("s[1]", "exact\n")
    sf.write("s1", "")
    text = """
        steps:
          s: {outputs: [p/], run: touch p/NAME}
          late: {each: {glob: "p/*"}, outputs: ["data/{path.name}"], run: "touch {outputs}"}
          early: {outputs: [data/NAME.h], run: "touch {outputs}"}
          one: {inputs: [data/meta, "s[1]"], outputs: [one], run: "cat {inputs} > one"}
          all: {inputs: [data/], outputs: [all], run: "ls {inputs} > all"}
    """
    for name in "abb":
        sf.flow(text.replace("NAME", name))
        assert (sf.words("one"), sf.words("all")) == (
            ["mine", "exact"],
            [name, f"{name}.h", "meta"],
        )
    assert sf.status().cached == 5
    sf.flow(text.replace("NAME", "b").replace("data/meta", "data/a"), code=1)
    assert sf.job("last/one").reason == "input_missing"


def test_an_input_that_an_earlier_step_seems_to_rewrite_is_warned_of(sf):
    sf.write("got", "")
    text = """
        steps:
          fetch: {run: date > got}
          use: {after: fetch, inputs: [got], outputs: [o], run: cp got o}
    """
    assert "cache: false" in sf.flow(text, "--dry-run").err


def test_get_names_the_stored_file_that_is_bad_and_says_what_is_wrong_with_it(sf):
    sf("run", "--output", "d/", "--shell", "printf good > d/a; printf bad > d/b")
    digest = sha256(b"bad").hexdigest()
    stored = sf.home / "store/objects" / digest[:2] / digest
    stored.unlink()
    assert '"d/b" is missing' in sf("get", 1, "--to", "copy", code=1).err
    stored.write_text("BAD")
    assert '"d/b" is damaged' in sf("get", 1, "--to", "copy", code=1).err
    stored.write_text("bad")
