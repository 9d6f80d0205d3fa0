"""Retry, when the jobs' inputs have changed or the work before them has failed."""

import json
import re

import pytest
from playwright.sync_api import expect

from surefoot.protocol import codec
from surefoot.protocol.views import Receipt
from surefoot.protocol.workflows import Attachment, Filled
from tests.support.browser import serious_problems
from tests.support.harness import gate
from tests.support.visitor import Visitor, words_of

pytestmark = [pytest.mark.slow, pytest.mark.one_ledger]
CHECK = """
    params: {label: x}
    steps:
      check:
        each: {range: 1-2}
        inputs: ["in{i}.txt"]
        outputs: ["out{i}"]
        run: grep good in{i}.txt > out{i}; echo {label} >> out{i}
      join: {inputs: ["out*"], outputs: [all], run: "cat {inputs} > all"}
"""


def press_retry(visitor, address, **fields):
    reply = visitor.ask(f"/ui/b/{address}", {"action": "retry", **fields})
    return visitor.ask(reply.getheader("Location")) if reply.status == 303 else reply


def test_retry_offers_the_failed_upstream_and_then_the_fixed_input(sf, browser):
    sf.write("in1.txt", "good 1\n")
    sf.write("in2.txt", "bad 2\n")
    sf.flow(CHECK, "-p", "label=mine", "--key", "once", code=1)
    said = sf("retry", "1/join")
    assert said.out.startswith("nothing to retry")
    assert "because 1/check/2 did not succeed. Next: surefoot retry 1/check/2" in said.err

    page = browser.signed_in(sf, "1/join/1")
    page.get_by_role("button", name="Retry").press("Enter")
    expect(page.locator("#upstream")).to_contain_text("1/check/2 failed: exited with code 1")
    expect(page.locator("#question button")).to_have_text(["Retry the upstream too"])
    page.get_by_role("button", name="Retry the upstream too").click()
    expect(page.locator("#notice")).to_have_text("Requeued 2 jobs.")
    sf("wait", 1, code=1)
    assert len(sf.job("1/check/2").attempts) == 2

    sf.write("in2.txt", "good 2\n")
    page.goto(page.url.removesuffix("/join/1"))
    page.locator("#retry").click()
    expect(page.locator("#changed")).to_contain_text("A retry would run the old copy")
    expect(page.locator("#changed li")).to_have_text(["in2.txt"])
    assert serious_problems(page) == []
    assert len(sf.job("1/check/2").attempts) == 2
    page.get_by_role("button", name="Run with the new files").click()
    expect(page.locator("#notice")).to_contain_text("Batch 2 was submitted in place of batch 1")
    sf("wait", 2)
    assert sf.read("all") == "good 1\nmine\ngood 2\nmine\n"
    assert sf.status().cached == 1


def test_a_command_runs_again_once_its_batch_is_cancelled_and_a_batch_follows_its_earlier_one(sf):
    sf.write("in.txt", "bad\n")
    script = f"[ {{i}} = 1 ] || {{ {gate()}; }}; grep good in.txt > o{{i}}"
    sf.detach("--range", "1-2", "--input", "in.txt", "--output", "o{i}", "--shell", script)
    sf.until_counts("1", failed=1, running=1)
    owner = Visitor(sf.json("ui")["url"])
    sf.write("in.txt", "good\n")
    assert "Cancel batch 1 and run with the new files" in words_of(press_retry(owner, 1))
    asked = press_retry(owner, 1, cause="exit_code")
    assert "Retry 1 job, with the old copy" in words_of(asked) and 'value="exit_code"' in asked.text
    refused = press_retry(owner, 1, choice="run-again")
    assert refused.status == 400 and "overlaps an output" in words_of(refused)
    press_retry(owner, 1, choice="run-again", cancel="first")
    sf.touch()
    sf("wait", 2)
    assert sf.read("o1") == sf.read("o2") == "good\n"

    sf("run", "--", "test", "-e", "mended", code=1)
    sf("run", "--after", "last", "--", "true", code=1)
    assert "Next: surefoot retry 3 4" in sf("retry", 4).err
    assert sf.json("retry", 4, "--state", "skipped")["changed"] == 0
    assert "3/main/1 failed" in words_of(press_retry(owner, 4))
    sf.touch("mended")
    press_retry(owner, 4, choice="retry-upstream")
    sf("wait", 4)


def test_a_command_runs_again_only_once_for_a_page_and_never_without_its_stdin(sf):
    sf.write("in.txt", "bad\n")
    sf("run", "--input", "in.txt", "--", "grep", "good", "in.txt", code=1)
    sf.write("in.txt", "good\n")
    owner = Visitor(sf.json("ui")["url"])
    key = re.search(r'name="key" value="(\w+)"', owner.ask("/ui/retry/1").text)[1]
    pressed = {"action": "retry", "choice": "run-again", "key": key}
    assert [owner.ask("/ui/b/1", pressed).getheader("Location") for _ in "12"] == ["/ui/b/2"] * 2

    flow = "params: {names: x}\nsteps: {a: {each: {lines: '{names}'}, run: 'false {line}'}}"
    sf.flow(flow, "-p", "names=/dev/stdin", stdin=b"one\n", code=1)
    assert "cannot submit batch 3" in words_of(press_retry(owner, 3, choice="run-again"))


def test_the_history_counts_apart_the_jobs_that_a_retry_could_not_run(sf):
    flow = """
        steps:
          a: {each: {range: 1-2}, run: "test {i} = 2"}
          b: {each: {range: 1-2}, after_each: a, run: "false"}
    """
    sf.flow(flow, code=1)
    assert sf.json("retry", "1/b")["changed"] == 1
    (retry,) = (each for each in sf.json_lines("history", 1) if each["event"] == "retry")
    assert retry["message"].startswith("1 job, and 1 more that cannot run")


def test_the_server_reads_files_only_for_a_user_who_could_have_had_them_read(sf, cluster, browser):
    cluster.serve(local="cpus: 2")
    sf("project", "create", "lab")
    for name in ("ada", "bo"):
        sf("project", "add", "lab", name)
    sf.write("in1.txt", "good 1\n")
    sf.write("in2.txt", "bad 2\n")
    sf("workflow", "register", sf.write("check.yaml", CHECK), "--project", "lab")
    remote = cluster.user(name="ada")
    owner, ada = Visitor(sf.json("ui")["url"]), Visitor(remote.json("ui")["url"])
    bo = Visitor(cluster.user(name="bo").json("ui")["url"])
    form = json.dumps({"params": {"label": "hers"}})
    cluster.ask("POST", "/v1/workflows/check/run", cluster.token("user", "--user", "ada"), form)
    sf("wait", 1, code=1)
    failing = ("--input", "in2.txt", "--output", "o", "--shell", "grep good in2.txt > o")
    sf("run", "--project", "lab", *failing, code=1)
    remote("run", *failing, code=1, cwd=sf.work)
    sf.write("in2.txt", "good 2\n")

    for visitor, batch, reason in (
        (bo, 1, "does not read its owner's files for other users"),
        (ada, 2, "does not read its owner's files for other users"),
        (owner, 3, "came from the submitter's own computer"),
    ):
        said = words_of(press_retry(visitor, batch))
        assert reason in said and "changed after" not in said and "surefoot run" not in said
        refused = press_retry(visitor, batch, choice="run-again")
        assert refused.status == 400 and "cannot submit batch" in words_of(refused)

    page = browser.signed_in(remote, 1)
    page.locator("#retry").click()
    expect(page.locator("#changed li")).to_have_text(["in2.txt"])
    page.get_by_role("link", name="Run with the new files").click()
    expect(page.get_by_label("label")).to_have_value("hers")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#tally")).to_contain_text("3 succeeded")


def test_a_retry_of_a_form_names_its_uploads_and_its_changed_workflow_and_sheets(sf):
    flow = """
        params: {sheet: {type: file}}
        steps:
          a: {each: {sheet: "{sheet}"}, run: "exit {code}"}
          b: {each: {sheet: fixed.csv}, run: "exit {code}"}
    """
    sf.write("fixed.csv", "code\n2\n")
    sf("workflow", "register", sf.write("up.yaml", flow), "--project", "default")
    filled = Filled(files={"sheet": Attachment("codes.csv", b"code\n1\n")})
    sf.client.connection.post("/v1/workflows/up/run", Receipt, [codec.encode(filled)])
    sf("wait", 1, code=1)
    visitor = Visitor(sf.json("ui")["url"])
    said = words_of(press_retry(visitor, 1))
    assert "as you have them now: codes.csv Run with the new files" in said
    assert "changed after" not in said

    sf.write("up.yaml", flow.replace("exit", "echo"))
    sf.write("fixed.csv", "code\n0\n")
    assert re.search(r"2 files changed .* up.yaml ?fixed.csv ", words_of(press_retry(visitor, 1)))
