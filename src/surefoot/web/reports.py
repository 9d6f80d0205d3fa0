"""Render a batch's report as one HTML file, which needs no server, script or network."""

from base64 import b64encode

from markupsafe import Markup

from surefoot.protocol.overviews import Overview
from surefoot.web.links import with_links
from surefoot.web.rendering import render, static

_ATTEMPTS_EMBEDDED = 50_000


def can_embed_attempts(overview: Overview) -> bool:
    return sum(step.used.count for step in overview.steps) <= _ATTEMPTS_EMBEDDED


def report(overview: Overview, attempts: bytes | None) -> bytes:
    page = render(
        "report",
        overview=overview,
        style=Markup(static("surefoot.css").decode()),
        attempts=attempts and b64encode(attempts).decode(),
    )
    return with_links(page, visible=())
