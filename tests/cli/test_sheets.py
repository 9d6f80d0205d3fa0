"""The keys that say how to read a sheet, through each way of submitting."""

import json

import pytest

import surefoot

pytestmark = pytest.mark.one_ledger
EXPORT = "[Run]\nby:ada\n[Wells]\n%off:x\nЁж:a.txt\n#2:b.txt\n".encode("cp1251")
KEYS = {
    "header": "none",
    "delimiter": ":",
    "encoding": "cp1251",
    "section": "Wells",
    "comment": "%",
}
FLOW = """
params: {export: {type: file, default: export.txt}, part: Wells}
steps:
  copy:
    each:
      sheet: "{export}"
      header: none
      delimiter: ":"
      encoding: cp1251
      section: "{part}"
      comment: "%"
    inputs: ["{2}"]
    outputs: ["out/{2.stem}"]
    env: {WELL: "{1}"}
    run: echo "$WELL" {1} '{{1}}{{7}}' {1..2} $(cat {2}) > {outputs}
"""


@pytest.fixture
def project(sf):
    (sf.work / "export.txt").write_bytes(EXPORT)
    sf.write("a.txt", "A")
    sf.write("b.txt", "B")
    return sf


def assert_outputs(sf):
    made = {path.name: path.read_text() for path in (sf.work / "out").iterdir()}
    assert made == {"a": "Ёж Ёж {1}{7} 1 2 A\n", "b": "#2 #2 {1}{7} 1 2 B\n"}


def test_each_key_is_a_flag(project):
    flags = [f"--{key}={value}" for key, value in KEYS.items()]
    result = project("run", "--sheet", "export.txt", *flags, "--keep-order", "--", "echo", "{2}{1}")
    assert result.lines == ["a.txtЁж", "b.txt#2"]
    assert "--header needs --sheet" in project("run", "--header=1", "--", "true", code=2).err


def test_numbered_columns_work_in_scripts_variables_and_paths(project):
    project.flow(FLOW)
    assert_outputs(project)
    assert len(project.json_lines("jobs", "last", "--where", "2=b.txt")) == 1


def test_a_bad_key_is_reported_at_its_own_line(project):
    refused = project.flow(FLOW.replace("cp1251", "cp9"), code=2).err
    assert 'w.yaml:8: step "copy": the encoding "cp9" is not known' in refused
    assert "problems" not in refused


def test_the_keys_work_in_a_registered_workflow(project):
    project("workflow", "register", project.write("wells.yaml", FLOW))
    project.client.connection.post("/v1/workflows/wells/run", dict, [b"{}"])
    project("wait", "last")
    assert_outputs(project)


def test_the_keys_are_in_the_schema(sf):
    assert KEYS.keys() <= json.loads(sf("schema").out)["$defs"]["Each"]["properties"].keys()


def test_python_takes_the_keys_and_gives_the_warnings(sf, monkeypatch):
    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    (sf.work / "s.csv").write_bytes("Title\nZoë\n#Bo\n".encode("cp1252"))
    batch = surefoot.Batch("names", directory=sf.work)
    batch.step("greet", each={"sheet": "s.csv", "header": 1}, run="echo {title} > greeted")
    with pytest.warns(UserWarning, match="s.csv") as caught:
        batch.submit().wait()
    encoding, comment = (str(each.message) for each in caught)
    assert ('row 2 has "Zoë"' in encoding, 'row 3 ("#Bo"): skipped' in comment) == (True, True)
    assert sf.read("greeted") == "Zoë\n"


def test_warnings_survive_grouping_and_a_column_that_is_left_out(sf):
    sf.write("s.csv", "well,cpus\nA1,2\nA1,2\n#B1,2\n")
    result = sf("run", "--dry-run", "--sheet", "s.csv", "--by", "well", "--", "echo", "{well}")
    assert result.lines == ["echo A1"]
    assert 'row 4 ("#B1", "2"): skipped' in result.err


def test_numbers_in_braces_stay_as_written_in_a_step_with_no_such_sheet(sf):
    script = "echo {1} a{1} {{1}} {1..2} {i}; echo xx | grep -E 'x{2}'"
    assert sf("run", "--range", "5", "--shell", script).lines == ["{1} a{1} {{1}} 1 2 5", "xx"]
