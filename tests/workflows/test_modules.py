"""Modules, and the ways to change a workflow for one run."""

import json
import shutil
import textwrap

import pytest

import surefoot
from surefoot.client.member_values import check_stays_inside
from surefoot.errors import BadInput
from surefoot.spec.located_tree import Problems
from surefoot.spec.workflow.reader import declared_params
from surefoot.spec.yaml_file import load_yaml

FILES = {
    "main.yaml": """
        params:
          words: {type: file, default: words.txt}
          tag: top
          cases: {type: list, default: [upper], choices: [upper, lower]}
          args: ""
        defaults: {env: {TAG: "{tag}"}}
        profiles:
          big: {defaults: {memory: 100M}, steps: {"*.convert": {memory: 200M}}, params: {tag: big}}
        steps:
          upper:
            use: modules/both.yaml
            with: {from: "{words}", to: upper, range: A-Z}
            when: '"upper" in cases'
          lower:
            use: modules/both.yaml
            with: {from: "{words}", to: lower, range: a-z}
            when: '"lower" in cases'
          report.1001:
            inputs: ["out/*.txt"]
            outputs: [report.txt]
            run: cat {args:split} {inputs} > {outputs}; echo {cases} >> {outputs}
    """,
    "modules/both.yaml": """
        params: {from: {type: file}, to: {help: a name}, range: a-z, tag: inner}
        steps:
          case: {use: case/module.yaml, with: {from: "{from}", out: "tmp/{to}", range: "{range}"}}
          sign:
            inputs: ["tmp/{to}"]
            outputs: ["out/{to}.txt"]
            run: echo $(cat {inputs}) $TAG {tag} {returns.case.convert.size} > {outputs}
    """,
    "modules/case/module.yaml": """
        params: {from: {type: file}, out: {}, range: {}}
        steps:
          convert:
            outputs: ["{out}"]
            run: sh {here}/convert.sh {range} < {from} > {out}; echo size=3 >> $SUREFOOT_RETURN
    """,
    "modules/case/convert.sh": 'tr A-Za-z "$1$1"\n',
}


def install(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder / "main.yaml"


def test_one_installed_pipeline_with_nested_modules_runs_in_any_directory(sf):
    main = install(sf.root / "installed")
    sf.write("study/words.txt", "AbC")
    sf("run", main, "-C", "study", "-p", "cases=upper,lower")
    assert sf.read("study/report.txt") == "ABC top inner 3\nabc top inner 3\nupper lower\n"
    assert list(sf.states()) == [
        *(f"{use}.{step}/1" for use in ("upper", "lower") for step in ("case.convert", "sign")),
        "report.1001/1",
    ]
    assert sorted(path.name for path in main.parent.iterdir()) == ["main.yaml", "modules"]

    moved = shutil.move(main.parent, sf.root / "moved") / "main.yaml"
    sf("run", moved, "-C", "study", "-p", "cases=upper,lower")
    assert sf.status().cached == 5
    (moved.parent / "modules/case/convert.sh").write_text("rev\n")
    sf.write("study/p.yaml", "cases: [lower]\nargs: -E --show-tabs\nwords: words.txt\n")
    sf("run", moved, "-C", "study", "--params-file", "study/p.yaml", "-p", "tag=mine")
    assert sf.read("study/report.txt") == "CbA mine inner 3$\nlower\n"


def test_a_profile_and_set_change_steps_and_a_paused_batch_waits(sf):
    install(sf.work)
    sf.write("words.txt", "x")
    sf.write("site.yaml", "steps: {report: {memory: 400M}}")
    changes = ("--profile", "big,site.yaml", "--set", "upper.s*.memory=300M")
    sf("run", "main.yaml", *changes, "--set", "upper.env.TAG=set", "--paused", "--detach")
    assert (sf.status().state, sf.status().counts.succeeded) == ("paused", 0)
    sf("resume", 1)
    sf("wait", 1)
    ran = [job for job in sf.jobs() if job.result]
    assert [job.result.memory_bytes >> 20 for job in ran] == [200, 300, 400]
    assert sf.read("report.txt") == "X set inner 3\nupper\n"
    for flag, value, message in (
        ("--set", "uper.cpus=2", 'no step matches "uper"'),
        ("--set", "upper.cpu=2", 'Did you mean "cpus"'),
        ("--profile", "bog", 'there is no profile "bog"'),
        ("-p", "cases=upper,title", '"title" is not an allowed value'),
    ):
        assert message in sf("run", "main.yaml", flag, value, code=2).err


def test_python_uses_modules_and_profiles(sf, monkeypatch):
    main = install(sf.root / "installed")
    sf.write("words.txt", "aB")
    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    batch = surefoot.Batch.from_file(main, directory=sf.work)
    batch.use("third", "modules/both.yaml", {"from": "words.txt", "to": "third"})
    assert batch.submit(params={"cases": ["upper"]}, profile="big").wait().state == "succeeded"
    assert sf.read("report.txt") == "AB big inner 3\nab big inner 3\nupper\n"


@pytest.mark.parametrize(
    ("given", "is_allowed"),
    [
        ({"to": "a"}, True),
        ({"to": "../a"}, False),
        ({"all": "a,b"}, True),
        ({"all": "a,/b"}, False),
    ],
)
def test_a_members_value_cannot_leave_the_directory_through_a_module_or_a_list(
    tmp_path, monkeypatch, given, is_allowed
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.yaml").write_text(
        'params: {out: x, ins: [x]}\nsteps: {s: {inputs: ["{ins}"], outputs: ["{out}"], run: x}}'
    )
    (tmp_path / "w.yaml").write_text(
        "params: {to: x, all: [x]}\n"
        'steps: {m: {use: m.yaml, with: {out: "{to}.txt", ins: "{all}"}}}'
    )
    params = declared_params(document := load_yaml("w.yaml"), Problems())
    if is_allowed:
        check_stays_inside(document, params, given)
    else:
        with pytest.raises(BadInput, match="outside the workflow's directory"):
            check_stays_inside(document, params, given)


def test_a_params_file_may_be_json_as_programs_write_it_but_null_is_not_text(sf):
    text = "params: {label: x}\nsteps: {a: {run: 'echo {label}'}}"
    for label in ("\N{DNA DOUBLE HELIX} Zoë", "null"):
        sf.write("p.json", json.dumps({"label": label}))
        assert label in sf.flow(text, "--params-file", "p.json", "--dry-run").out
    sf.write("p.json", json.dumps({"label": None}))
    said = sf.flow(text, "--params-file", "p.json", code=2).err
    assert 'p.json:1: parameter "label": the value is empty or null' in said
