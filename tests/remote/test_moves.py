"""Users move batches between projects, and see who did what, through a real server."""

import signal
from hashlib import sha256

import pytest

from tests.support.harness import gate, until

JOB = ("--input", "in", "--output", "out", "--shell", "rev in > out")


@pytest.fixture
def people(sf, cluster):
    """ada is in both projects, olga only in `old` and nina only in `new`."""
    cluster.serve(local="cpus: 2")
    for project, users in {"old": ("ada", "olga"), "new": ("ada", "nina")}.items():
        sf("project", "create", project)
        for user in users:
            sf("project", "add", project, user)
    return [cluster.user(name=name) for name in ("ada", "olga", "nina")]


@pytest.mark.slow
def test_files_cache_and_secrets_follow_a_batch_and_others_keep_what_they_use(sf, cluster, people):
    ada, olga, nina = people

    def readers(text):
        path = f"/v1/objects/{sha256(text.encode()).hexdigest()}"
        tokens = {"olga": olga.env["SUREFOOT_TOKEN"], "nina": nina.env["SUREFOOT_TOKEN"]}
        return [name for name, token in tokens.items() if cluster.ask("GET", path, token)[0] == 200]

    sf.write("in", "abc\n")
    ada("run", "--project", "old", *JOB)
    assert "would move batch 1" in ada("move", 1, "--to", "new", "--dry-run").out
    assert "whole batch" in ada("move", "1/main", "--to", "new", code=2).err
    assert (readers("abc\n"), readers("cba\n")) == (["olga"], ["olga"])
    ada("move", 1, "--to", "new")
    assert (readers("abc\n"), readers("cba\n")) == (["nina"], ["nina"])
    olga("status", 1, code=2)

    assert nina.json("run", *JOB)["cached"] == 1
    ada("move", 1, "--to", "old")
    assert readers("cba\n") == ["olga", "nina"]
    assert "1/main/1" in nina("why", "--file", "out").out
    nina("run", "--into", 2, "--name", "keeps_it_live", "--paused", "--detach", "--", "true")
    sf("gc", "--older-than", "0s")
    sf("status", 1, code=2)
    nina("get", 2, "--to", "fetched")
    assert sf.read("fetched/out") == "cba\n"

    ada("secret", "set", "KEY", "--project", "old", stdin=b"the old key")
    script = f'echo "$KEY" | rev; test {{i}} = 2 || {{ {gate()}; }}'
    ada(
        "run",
        "--detach",
        "--project",
        "old",
        "--secret",
        "KEY",
        "-j1",
        "--range",
        "1-2",
        "--shell",
        script,
    )
    sf.until_counts("3", running=1)
    assert "which project new does not have" in ada("move", 3, "--to", "new", code=2).err
    ada("secret", "set", "KEY", "--project", "new", stdin=b"the new key")
    assert "running with the secrets" in ada("move", 3, "--to", "new", code=2).err
    ada("pause", 3)
    sf.touch()
    sf.until_counts("3", succeeded=1)
    assert "gets the secret KEY from project new" in ada("move", 3, "--to", "new").err
    nina("resume", 3)
    nina("wait", 3)
    assert nina("logs", 3).lines == ["yek dlo eht", "yek wen eht"]
    assert {row["project"] for row in sf.json("usage", 3, "--by", "project")["rows"]} == {"new"}
    assert sf.json("audit")["problems"] == []


@pytest.mark.slow
def test_status_history_and_why_name_the_people_and_a_partial_cancel_is_no_success(
    sf, cluster, people
):
    ada, olga, _ = people
    ada("run", "--detach", "--paused", "--project", "old", "--range", "1-10", "--", "true")
    assert "the selected part of 1 is cancelled" in olga("cancel", 1, "--where", "i=4-6").out
    olga("run", "--into", 1, "--name", "extra", "--", "true")
    ada("resume", 1)

    summary = ada("wait", 1, code=1).err
    assert "ended incomplete" in summary and "8 succeeded, 3 cancelled" in summary
    assert "(added by olga)" in summary and "\n    by olga at " in summary
    assert " incomplete " in ada("status").out
    assert "\n  cancelled by olga at " in ada("why", "1/main/5").out
    used = {row["user"]: row["count"] for row in sf.json("usage", 1, "--by", "user")["rows"]}
    assert used == {"ada": 7, "olga": 1}
    operator = ada.env | {"SUREFOOT_TOKEN": cluster.token("operator", "--user", "opal")}
    assert 'no project "nwe"' in ada("move", 1, "--to", "nwe", code=2, env=operator).err

    attached = olga.spawn("run", "--shell", gate())
    until(lambda: len(sf.json_lines("status")) == 2 and sf.status("2").counts.running)
    attached.send_signal(signal.SIGINT)
    olga.finish(attached, code=130)
    named = [(each["event"], each["who"]) for each in sf.json_lines("history", 2) if each["who"]]
    assert named == [("submitted", "olga"), ("cancel", "olga")]
