"""The npm package oidc-provider on loopback, with people whom a test can change and remove."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import requests

from tests.support.harness import until
from tests.support.needs import need
from tests.support.services import INSTALLED, free_port, program

_MODULES = INSTALLED.parents[1] / "oidc-provider/node_modules"
GROUPS = {
    "artists": {"member": ["film"], "viewer": ["ads"]},
    "wranglers": {"role": "operator"},
}


class IdentityProvider:
    def __init__(self, folder):
        need((_MODULES / "oidc-provider").exists(), "needs oidc-provider: run .ci/install-services")
        self.port = free_port()
        self.issuer = f"http://127.0.0.1:{self.port}"
        self.secret_file = folder / "client-secret"
        self.secret_file.write_text("a s3cret: with+signs\n")
        self.process = None
        self._people, self._people_file = {}, folder / "people.json"
        self._save()

    def start(self, dashboard_url):
        script, callback = (
            Path(__file__).with_suffix(".cjs"),
            f"{dashboard_url}/ui/sign-on/callback",
        )
        self.process = subprocess.Popen(
            [program("node"), script, str(self.port), callback, self._people_file],
            env={"NODE_PATH": str(_MODULES)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        until(self._listens)

    def _listens(self):
        assert self.process.poll() is None, "oidc-provider needs Node.js 20 or later"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def settings(self, **changes):
        """The value of `oidc` in a server's config.yaml."""
        client = {"client_id": "surefoot", "client_secret_file": str(self.secret_file)}
        return json.dumps({"issuer": self.issuer, **client, "groups": GROUPS, **changes})

    def set_person(self, subject, *groups, **claims):
        email = {"email": f"{subject}@studio.test", "email_verified": True}
        self._people[subject] = {**email, "groups": groups, **claims}
        self._save()

    def remove_person(self, subject):
        del self._people[subject]
        self._save()

    def _save(self):
        draft = self._people_file.with_suffix(".new")
        draft.write_text(json.dumps(self._people))
        os.rename(draft, self._people_file)

    def confirm(self, url, subject):
        """Go through the provider's pages as a person. Return the URL that they lead back to."""
        with requests.Session() as browser:
            browser.trust_env = False
            reply = browser.get(url, allow_redirects=False)
            while True:
                if reply.is_redirect:
                    url = urljoin(reply.url, reply.headers["Location"])
                    if not url.startswith(f"{self.issuer}/"):
                        return url
                    reply = browser.get(url, allow_redirects=False)
                elif action := re.search(r'<form[^>]* action="([^"]+)"', reply.text):
                    assert reply.ok, reply.text
                    form = dict(re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', reply.text))
                    form |= {"login": subject, "password": "any"}
                    reply = browser.post(urljoin(url, action[1]), form, allow_redirects=False)
                else:
                    assert "Sign-in Success" in reply.text, reply.text
                    return None

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
