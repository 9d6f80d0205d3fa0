"""Validate a task's paths and URLs. The server checks them, and the runner checks them again."""

import posixpath
import re
from collections.abc import Sequence
from urllib.parse import unquote

from surefoot.errors import BadInput
from surefoot.spec import urls
from surefoot.spec.text import quoted

_WILDCARD = re.compile(r"(?<!\\)[*?]|(?<!\\)\[[^/]+\]")


def has_wildcard(path: str) -> bool:
    return _WILDCARD.search(path) is not None


def normalize(path: str) -> str:
    return "/" + posixpath.normpath(path).lstrip("/")


def check_path(path: str) -> None:
    if not path.startswith("/"):
        raise BadInput(f"{quoted(path, 200)} must be an absolute path.")
    if ".." in path.split("/"):
        raise BadInput(f"{quoted(path, 200)} must not contain '..'.")


def local_path(url: str) -> str | None:
    """Return the local path for a `file:` URL or a plain path, or None for any other URL."""
    if found := re.fullmatch(r"(?i)file:(?://(?:localhost)?)?(/.*)", url, re.DOTALL):
        return unquote(found[1], errors="surrogateescape")
    return None if urls.is_url(url) else url


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def check_within(path: str, roots: Sequence[str], written: str) -> None:
    if not path.startswith("/"):
        raise BadInput(
            f"{quoted(written, 200)} must be a URL, or an absolute path inside the server's "
            "tes_roots."
        )
    if "\0" in path:
        raise BadInput(f"{quoted(written, 200)} contains a NUL byte.")
    if not any(is_within(normalize(path), root) for root in roots):
        allowed = ", ".join(roots) or "none are configured"
        raise BadInput(f"{quoted(written, 200)} is outside the server's tes_roots ({allowed}).")
