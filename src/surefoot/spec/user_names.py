"""The names of users, which may be e-mail addresses, and the names of their personal projects."""

import re

from surefoot.errors import BadInput
from surefoot.spec.settings import parse_name
from surefoot.spec.text import quoted

ANONYMOUS = "anonymous"
"""The user name for a token that was created without a user."""
SOCKET_USER = "(owner)"
"""The user name of whoever calls on the server's Unix socket."""
_MAX_CHARACTERS = 100
USER_NAME = rf"[A-Za-z0-9_][A-Za-z0-9_.@+-]{{0,{_MAX_CHARACTERS - 1}}}"


def as_signed_in(name: str) -> str:
    """Return the name that a user gets from single sign-on, which ignores an address's case."""
    return name.lower() if "@" in name and name.isascii() else name


def parse_user_name(text: str) -> str:
    if re.fullmatch(USER_NAME, text):
        if text != as_signed_in(text):
            raise BadInput(
                f"write {text} as {as_signed_in(text)}, because single sign-on puts e-mail "
                "addresses in lower case."
            )
        return text
    if not text:
        raise BadInput("the user's name is empty.")
    if bad := re.search(r"[^\w.@+-]", text, re.ASCII):
        raise BadInput(
            f"the name {quoted(text)} contains {quoted(bad[0])}. Use only ASCII letters, digits, "
            "dots, dashes, underscores, + and @."
        )
    if len(text) <= _MAX_CHARACTERS:
        raise BadInput(
            f"the name {quoted(text)} must start with a letter, a digit or an underscore."
        )
    raise BadInput(
        f"the name {quoted(text)} has {len(text):,} characters; the limit is {_MAX_CHARACTERS}."
    )


def parse_project_name(text: str) -> str:
    """Check the name of a project, which is `~USER` for a personal project."""
    if text.startswith("~"):
        parse_user_name(text[1:])
        return text
    return parse_name(text)
