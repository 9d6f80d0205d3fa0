"""Debian's Chromium, driven by Playwright. Anything that it logs as an error fails the test."""

import shutil
from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need, need_program

AXE = Path(__file__).parents[2] / "build/axe-core/node_modules/axe-core/axe.min.js"
# It must reach for nothing but the pages under test.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


class Chromium:
    def __init__(self):
        need_program("chromium")
        expect.set_options(timeout=60_000)
        self._playwright = sync_playwright().start()
        self._browser = self._playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS
        )
        self.forget_last_test()

    def forget_last_test(self):
        self.errors = []
        self.requests = []
        self._allowed = []

    def allow_status(self, status):
        """Let replies have this HTTP status, which Chromium logs as an error."""
        self._allowed.append(f"status of {status}")

    def unexpected_errors(self):
        return [error for error in self.errors if not any(each in error for each in self._allowed)]

    def page(self, **options):
        # The context also hears from the tabs that the page opens.
        context = self._browser.new_context(**options)
        context.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        context.on("weberror", lambda uncaught: self.errors.append(str(uncaught.error)))
        context.on("request", lambda request: self.requests.append(request.url))
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        return page

    def signed_in(self, sf, *address, **options):
        page = self.page(**options)
        page.goto(sf.json("ui", *address)["url"])
        return page

    def close_pages(self):
        for context in self._browser.contexts:
            context.close()

    def close(self):
        self._browser.close()
        self._playwright.stop()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def go_to(page, path):
    page.goto(urljoin(page.url, path))


def serious_problems(page, only_rules=None):
    """Return the serious and critical problems of accessibility that axe-core finds on the page."""
    need(AXE.exists(), "needs axe-core: .ci/install-services")
    # The page's content security policy would refuse a script element.
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    options = {"resultTypes": ["violations"], "preload": False}
    if only_rules:
        options["runOnly"] = only_rules
    found = page.evaluate("options => axe.run(options)", options)
    return [
        f"{page.url}: {violation['id']}: {node['html']}: {node['failureSummary']}"
        for violation in found["violations"]
        for node in violation["nodes"]
        if node["impact"] in ("serious", "critical")
    ]
