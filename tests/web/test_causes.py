"""Failures are grouped on a batch's page, and each group can be listed and retried by itself."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import go_to
from tests.support.harness import NOTE

pytestmark = [pytest.mark.slow, pytest.mark.one_ledger]
SCORES = f"""
    steps:
      score:
        each: {{range: 1-10}}
        run: |
          {NOTE}
          [ -e mended ] && exit
          if [ {{i}} = 4 ]; then echo "FileNotFoundError: [Errno 2] No such file: '<b>ref.fa'" >&2
          else echo "PermissionError: [Errno 13] Permission denied: '/data/s{{i}}.bam'" >&2; fi
          exit 1
      plot: {{each: {{range: 1-10}}, after_each: score, run: "true {{i}}"}}
"""


def test_each_error_is_a_group_that_can_be_listed_and_retried_by_itself(sf, browser):
    sf.flow(SCORES, code=1)
    sf.ran()
    page = browser.signed_in(sf, "1")
    denied, missing, skipped = (page.locator("#failures article").nth(at) for at in range(3))
    expect(denied.locator(".lead")).to_have_text("9 jobs failed: exited with code 1")
    expect(denied.locator(".error")).to_have_text(re.compile("^PermissionError: .*: '…'$"))
    expect(missing.locator(".error")).to_have_text(re.compile("^FileNotFoundError: .*'<b>ref.fa'$"))
    expect(skipped.get_by_role("link", name="List 10 jobs")).to_be_visible()
    expect(skipped.get_by_role("button")).to_have_count(0)

    missing.get_by_role("link", name="List 1 job").click()
    expect(page.locator("tbody td.job a")).to_have_text(["1/score/4"])
    expect(page.locator("#cause")).to_contain_text("FileNotFoundError")

    sf.touch("mended")
    go_to(page, "/ui/b/1")
    denied.get_by_role("button", name="Retry 9 jobs").press("Enter")
    sf.until_counts("1", succeeded=18, failed=1, skipped=1)
    assert len(sf.ran()) == 9
    sf("report", 1, "-o", "report.html")
    assert "FileNotFoundError" in (report := sf.read("report.html")) and "<form" not in report


def test_a_groups_retry_offers_to_run_an_input_that_was_fixed(sf, browser):
    sf.write("in", "bad")
    script = "grep -q good in || (echo E{i}Error: bad >&2; false) && touch {outputs}"
    sf("run", "--range", "1-2", "--input", "in", "--output", "o{i}", "--shell", script, code=1)
    sf.write("in", "good")
    page = browser.signed_in(sf, "1")
    page.locator("#failures").get_by_role("button", name="Retry 1 job").first.click()
    expect(page.locator("#group")).to_contain_text("E1Error: bad")
    expect(page.get_by_role("button", name="Retry 1 job, with the old copy")).to_be_visible()
    page.get_by_role("button", name="Run with the new files").click()
    expect(page).to_have_url(re.compile("/ui/b/2$"))
    sf("wait", 2)


def test_the_rarest_causes_are_one_link_or_one_flag_away(sf, browser):
    summary = sf("run", "--range", "1-22", "--shell", "echo E{i}Error: x >&2; exit 1", code=1).err
    assert (
        "2 more jobs failed, with 2 other causes. To see them: surefoot status 1 --all" in summary
    )
    assert len(sf.json("status", 1, "--all-causes")["causes"]) == 22
    command = re.search(r"retry: surefoot (.*)", summary)[1].split()
    assert "This would retry 1 job in 1 batch" in sf(*command, "--dry-run").out
    assert [job["error"] for job in sf.json_lines("jobs", *command[1:])] == ["E1Error: x"]
    page = browser.signed_in(sf, "1")
    page.get_by_role("link", name="See the next causes").click()
    expect(page.locator("#failures .error")).to_have_text(["E21Error: x", "E22Error: x"])
