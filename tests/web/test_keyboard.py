"""A member does the main tasks with the keyboard alone, on a server as a team runs it."""

import zipfile

import pytest
from playwright.sync_api import expect

from tests.support.harness import NOTE
from tests.support.pictures import png
from tests.support.shared_server import SharedServer

SHOT = f"""
params:
  title: {{help: The name of the shot}}
steps:
  render:
    each: {{range: 1-4}}
    inputs: [picture]
    env: {{WORK: WORK_FOLDER}}
    outputs: ["{{title}}{{i}}.png"]
    run: |
      {NOTE}
      [ {{i}} != 3 -o -e $WORK/mended ] || {{ echo "no licence is free" >&2; exit 1; }}
      cp picture {{outputs}}
"""
HAS_VISIBLE_FOCUS = """element => element === document.activeElement
    && getComputedStyle(element).outlineStyle !== "none" """
MOST_TABS = 60


def tab_to(target):
    expect(target).to_be_visible()
    for _ in range(MOST_TABS):
        if target.evaluate(HAS_VISIBLE_FOCUS):
            return
        target.page.keyboard.press("Tab")
    raise AssertionError(f"the Tab key does not lead to {target}")


def press(page, role, name):
    tab_to(page.get_by_role(role, name=name).first)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def type_into(field, text):
    tab_to(field)
    field.page.keyboard.type(text)


@pytest.mark.slow
def test_a_member_runs_a_form_retries_redoes_a_frame_and_downloads_all(sf, cluster, minio, browser):
    server = SharedServer(cluster, minio)
    (sf.work / "picture").write_bytes(picture := png(16, 9))
    sf.write("shot.yaml", SHOT.replace("WORK_FOLDER", str(sf.work)))
    sf("workflow", "register", "shot.yaml", "--project", "lab")
    page = browser.page(ignore_https_errors=True)
    page.goto(f"{server.url}/ui/")
    type_into(page.get_by_label("Token"), cluster.token("user", "--user", "ada"))
    press(page, "button", "Sign in")

    press(page, "link", "Workflows")
    press(page, "link", "shot")
    type_into(page.get_by_label("title"), "dawn")
    press(page, "button", "Run")
    sf("wait", 1, code=1)
    assert len(sf.ran()) == 4

    press(page, "link", "Batches")
    type_into(page.get_by_role("searchbox"), "#1")
    press(page, "button", "Search")
    press(page, "link", "shot")
    expect(page.locator("#failures")).to_contain_text("no licence is free")
    sf.touch("mended")
    press(page, "button", "Retry 1 job")
    sf("wait", 1)
    assert sf.ran() == ["render/3"]

    press(page, "link", "Frames")
    type_into(page.get_by_label("Frame 2", exact=True), " ")
    press(page, "button", "Redo selected")
    press(page, "button", "Redo 1 job")
    sf("wait", 1)
    assert sf.ran() == ["render/2"]

    press(page, "link", "Results")
    tab_to(page.get_by_role("link", name="Download all"))
    with page.expect_download() as saved:
        page.keyboard.press("Enter")
    with zipfile.ZipFile(saved.value.path()) as archive:
        files = {name.rpartition("/")[2]: archive.read(name) for name in archive.namelist()}
    assert files == {f"dawn{number}.png": picture for number in range(1, 5)}
