import json
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support.harness import NOTE, gate, until
from tests.support.services import others_python

JUNK = sha256(b"junk\n").hexdigest()
FLOW = f"""
    params:
      greeting: hello
      api_token: hunter2hunter2
    steps:
      greet:
        each: {{sheet: people.csv}}
        inputs: [motto]
        outputs: ["out/{{name}} #1/"]
        env: {{MODE: fast}}
        setup: "true"
        run: {NOTE}; echo {{greeting}} {{name}} > {{outputs}}/text; echo n=1 >> $SUREFOOT_RETURN
      total:
        inputs: ["out/ada #1/", "out/é #1/text", ABSOLUTE]
        outputs: [total, {{path: scratch/, temp: true}}]
        run: {NOTE}; test {{api_token}}; cat out/*/text > total; echo junk > scratch/x
"""


@pytest.fixture
def done(sf):
    sf.write("people.csv", "name\nada\né\n")
    sf.write("motto", "onward")
    sf.flow(FLOW.replace("ABSOLUTE", str(sf.write("../reference", "far away"))))
    assert len(sf.ran()) == 3
    return sf


def entities(crate):
    graph = json.loads((crate / "ro-crate-metadata.json").read_text())["@graph"]
    return {entity["@id"]: entity for entity in graph}


def test_a_crate_holds_the_run_as_it_was_and_can_be_run_again(done):
    submitted = done.read("w.yaml")
    for name in ("w.yaml", "motto", "total"):
        done.write(name, "changed since")
    assert done.json("export", "1", "-o", "crate")["missing"] == []
    assert (done.read("crate/w.yaml"), done.read("crate/motto")) == (submitted, "onward")
    assert done.read("crate/total") == "hello ada\nhello é\n"
    crate = entities(done.work / "crate")
    assert crate["total"]["sha256"] == sha256(done.read("crate/total").encode()).hexdigest()
    assert crate["#value/greeting"]["value"] == "hello"
    assert "hunter2" not in json.dumps(crate)
    read = [crate[each["@id"]]["name"] for each in crate["#job/1/total/1"]["object"]]
    assert read == ["out/ada #1/text", "out/é #1/text", str(done.root / "reference")]

    done("gc", "--older-than", "0s")
    done("run", "crate/w.yaml")
    assert done.ran() == []


@pytest.mark.one_ledger
def test_a_crate_passes_the_validator(done):
    until(lambda: not list(done.home.glob(f"store/objects/*/{JUNK}")))
    done("export", "1", "-o", "crate", "--license", "https://spdx.org/licenses/CC0-1.0")
    assert not (done.work / "crate/scratch").exists()
    script = Path(__file__).parents[1] / "support/validate_crate.py"
    report = done.root / "report.json"
    flags = ["--output-format", "json", "--output-file", report]
    command = [others_python(), "-P", script, done.work / "crate", done.root / "http-cache", *flags]
    env = done.env | {"XDG_CACHE_HOME": str(done.root / "cache")}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    found = json.loads(report.read_text())
    assert (found["passed"], found["issues"]) == (True, [])


def test_export_overwrites_nothing_and_says_what_it_lacks(sf):
    sf(
        "run",
        "--range",
        "1-2",
        "--output",
        "o{i}",
        "--shell",
        "test {i} = 1; echo one > o1",
        code=1,
    )
    sf.write("mine/file", "mine")
    assert "already exists" in sf("export", "1", "-o", "mine", code=2).err
    assert "whole batch" in sf("export", "1/main", "-o", "crate", code=2).err
    sf("gc", "--max-store", "1B")
    (sf.work / "o1").unlink()
    sf.detach("--shell", gate())
    assert "has not ended" in sf("export", "2", "-o", "crate", code=1).err
    assert sf.json("export", "1", "-o", "crate")["missing"] == ["o1"]
    assert entities(sf.work / "crate")["#run"]["actionStatus"].endswith("FailedActionStatus")
    assert sorted(path.name for path in sf.work.iterdir()) == [".surefoot", "crate", "mine"]


def test_the_crate_of_an_installed_pipeline_has_its_modules_and_needs_no_rerun(sf):
    sf.write("tool/w.yaml", "steps: {m: {use: modules/m.yaml}}")
    sf.write("tool/modules/list.sh", "echo a; echo b")
    module = f"""steps:
      list: {{outputs: [names], run: "{NOTE}; sh {{here}}/list.sh > names"}}
      use: {{each: {{lines: names}}, outputs: ["o/{{line}}"], run: "{NOTE}; touch {{outputs}}"}}
    """
    sf.write("tool/modules/m.yaml", module)
    (sf.work / "study").mkdir()
    sf("run", "tool/w.yaml", "-C", "study")
    assert len(sf.ran()) == 3
    sf("export", "1", "-o", "crate")
    sf("gc", "--older-than", "0s")
    run = ("run", "crate/.pipeline/w.yaml", "-C", "crate")
    assert [job["action"] for job in sf.json_lines(*run, "--dry-run")] == ["cached"] * 3
    sf(*run)
    assert sf.ran() == []
