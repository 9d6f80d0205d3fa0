"""Carry a notice from a form's reply to the page that follows it, in a cookie."""

from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from starlette.requests import Request
from starlette.responses import Response

from surefoot.spec.text import shortened, to_bytes

# By default, nginx answers 502 if all the headers of a reply together are over 4,096 bytes.
_LONGEST_BYTES = 2800
_SECONDS_KEPT = 60


class Notice(NamedTuple):
    """What an action did. live.js removes the outcome once the page's state has changed."""

    outcome: str
    warnings: str
    state: str
    """The state that the page's heading must show for the outcome to hold, or else nothing."""


def _cookie_name(request: Request, user: str, path: str) -> str:
    """Name the cookie after its page, because all tabs and all ports of a host share cookies."""
    page = to_bytes(f"{request.headers['host']} {user} {path}")
    return f"surefoot_notice_{sha256(page).hexdigest()[:12]}"


def send(request: Request, user: str, redirect: Response, notice: Notice) -> None:
    text = f"{notice.state}\n{notice.outcome}\n{notice.warnings}"
    width = _LONGEST_BYTES
    while len(value := quote(shortened(text, width), errors="replace")) > _LONGEST_BYTES:
        width = width * 9 // 10
    name = _cookie_name(request, user, unquote(urlsplit(redirect.headers["location"]).path))
    redirect.set_cookie(name, value, _SECONDS_KEPT, path="/ui", httponly=True, samesite="strict")


def waiting_for(request: Request, user: str) -> Notice | None:
    """Return the notice for this page. A refresh gets none, as it may come from another tab."""
    value = request.cookies.get(_cookie_name(request, user, request.scope["path"]))
    if not value or "surefoot-refresh" in request.headers:
        return None
    state, _, text = unquote(value).partition("\n")
    outcome, _, warnings = text.partition("\n")
    return Notice(outcome, warnings, state)


def mark_shown(request: Request, user: str, page: Response) -> None:
    page.delete_cookie(_cookie_name(request, user, request.scope["path"]), "/ui")
