"""Run roc-validator on a crate without a network: python validate_crate.py CRATE CACHE.

This runs in the Python that has other people's tools. The validator would download RO-Crate's
JSON-LD context, so its HTTP cache is first given the copy that ro-crate-py ships.
"""

import io
import sys
from importlib.resources import files

from requests.adapters import HTTPAdapter
from requests_cache import CachedSession
from rocrate_validator.cli import cli
from urllib3 import HTTPResponse

CONTEXT = "https://w3id.org/ro/crate/1.1/context"


class FromPackage(HTTPAdapter):
    def send(self, request, **options):
        body = io.BytesIO(files("rocrate").joinpath("data/ro-crate.jsonld").read_bytes())
        headers = {"Content-Type": "application/ld+json"}
        reply = HTTPResponse(body, headers, 200, preload_content=False, request_url=request.url)
        return self.build_response(request, reply)


crate, cache, *flags = sys.argv[1:]
with CachedSession(cache, backend="sqlite") as session:
    session.mount(CONTEXT, FromPackage())
    assert session.get(CONTEXT).json()["@id"] == CONTEXT
offline = ["--offline", "--cache-path", cache, "--no-paging"]
cli(["validate", *offline, "--profile-identifier", "workflow-run-crate", *flags, crate])
