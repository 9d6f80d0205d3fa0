"""What `conda` may say, and where its exact packages come from."""

import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from surefoot.cli.workflows import graph, planned_workflow
from surefoot.client.conda.solving import CondaSolver
from surefoot.client.member_values import check_stays_inside
from surefoot.conda import rattler_calls
from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.spec.conda import parse_conda
from surefoot.spec.located_tree import Place, Problems, from_python
from surefoot.spec.workflow.reader import declared_params
from tests.support.conda_channel import CondaChannel


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, channel):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def solved(conda, more=""):
    Path("w.yaml").write_text(f"steps:\n  a:\n    run: 'true'\n    conda: {conda}\n{more}")
    options = {"directory": None, "profile": (), "set": (), "params_file": (), "param": ()}
    workflow, steps = planned_workflow("w.yaml", options, (), problems := Problems())
    solver = CondaSolver(workflow, Home("../home"), solve_again=False)
    solver.fill_in(steps, problems, print)
    solver.save()
    return {each.name: each.version for each in steps[0].spec.conda.packages}


@pytest.mark.parametrize(
    ("written", "field", "value"),
    [
        ("envs/a.yaml", "file", "/module/envs/a.yaml"),
        (["a.yml"], "file", "/module/a.yml"),
        ("../env", "prefix", "/env"),
        (
            "numpy >=2,<3 lab/dev::bwa=0.7, zip",
            "specs",
            ("numpy >=2,<3", "lab/dev::bwa=0.7", "zip"),
        ),
        (["python 3.12 h1_0"], "specs", ("python 3.12 h1_0",)),
    ],
)
def test_a_value_is_a_file_a_path_or_packages(written, field, value):
    assert getattr(parse_conda(written, "/module"), field) == value


def test_a_lock_travels_and_needs_neither_a_channel_nor_the_solver(channel, tmp_path, monkeypatch):
    channel.add("zip", "1")
    lab = CondaChannel(channel.mirror, "lab")
    for version in ("1.9", "1.10", "2.0"):
        lab.add("tool", version, depends=["zip", "__glibc >=2.17"])
    assert solved('["lab::tool<2", zip]') == {"tool": "1.10", "zip": "1"}

    monkeypatch.chdir(shutil.copytree(".", tmp_path / "colleague"))
    shutil.rmtree(channel.mirror)
    monkeypatch.setattr(rattler_calls, "find_spec", lambda name: None)
    Path("env.yaml").write_text(
        "channels: [conda-forge, defaults]\ndependencies: [zip, lab::tool<2]"
    )
    assert solved("env.yaml") == {"tool": "1.10", "zip": "1"}
    with pytest.raises(BadInput, match=r"pip install 'surefoot\[conda\]'"):
        solved("other")
    assert CliRunner().invoke(graph, ["w.yaml"]).exit_code == 0

    Path("surefoot.lock").write_text("<<<<<<< HEAD")
    with pytest.raises(BadInput, match=r"surefoot\.lock is not a valid lock file"):
        solved("env.yaml")


def test_every_environment_that_cannot_be_solved_is_reported_at_its_line(channel):
    channel.add("tool", "1", depends=["absent"])
    with pytest.raises(BadInput) as caught:
        solved("tool", "  b: {run: 'true', conda: ['tool=>=']}\n  c: {run: 'true', conda: no::x}")
    heading, first, second, third = str(caught.value).split("\nw.yaml:")
    assert heading == "3 problems:"
    assert first.startswith('4: step "a": the conda environment tool cannot be solved')
    assert "absent" in first and second.startswith("5:") and third.startswith("6:")
    assert not os.path.exists("surefoot.lock")


@pytest.mark.parametrize(
    ("conda", "text", "message"),
    [
        ("e.yaml", "dependencies:\n- zip\n- pip: [a]", r"e\.yaml:3: a pip section is not"),
        ("e.yaml", "dependences: [zip]", r'e\.yaml:1: "dependences" is not a key.*dependencies'),
        ("e.yaml", "name: empty", "has no dependencies"),
        ("e.yaml", "{channels: ['http://me:pw@localhost/c'], dependencies: [a]}", "a password"),
        ("absent.yaml", "", r"cannot read absent\.yaml"),
        ("./absent", "", "absent is not a conda environment, because it does not exist"),
        ("[zip, e.yaml]", "", r'"e\.yaml", which is not a package'),
        ("zip\n    image: debian", "", "conda cannot be used with image"),
    ],
)
def test_a_bad_environment_is_refused_with_its_place(conda, text, message):
    Path("e.yaml").write_text(text)
    with pytest.raises(BadInput, match=rf'w\.yaml:\d: step "a": .*{message}'):
        solved(conda)


@pytest.mark.parametrize("value", ["../e.yaml", "uploads/1/e.yaml", "1 stranger::tool"])
def test_a_member_may_choose_a_version_but_not_a_channel_or_a_file(value):
    written = {"params": {"v": "1"}, "steps": {"a": {"run": "true", "conda": "tool={v}"}}}
    document = from_python(written, Place("test"))
    params = declared_params(document, Problems())
    check_stays_inside(document, params, {"v": "1.2.*"})
    with pytest.raises(BadInput, match="Only an admin"):
        check_stays_inside(document, params, {"v": value})
