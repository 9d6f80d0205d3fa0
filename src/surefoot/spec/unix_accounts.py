"""Check the name of a Unix account that an admin gives to a user."""

import re

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

ANONYMOUS = "anonymous"
"""The user name for a token that was created without a user. It can have no account."""
# Directory services use names such as ada@example.org and STUDIO\ada.
_NAME = re.compile(r"\w[\w.@\\-]{0,99}", re.ASCII)


def parse_unix_account(name: str) -> str:
    if name == "root":
        raise BadInput("jobs never run as root. Choose an ordinary account.")
    if name.isdigit():
        raise BadInput(
            f"{quoted(name)} is a number. Give the account's name, which each node looks up."
        )
    if not _NAME.fullmatch(name):
        raise BadInput(
            f"{quoted(name)} is not the name of a Unix account. Use up to 100 ASCII letters, "
            "digits and the characters _ . - @ \\, and start with a letter, a digit or _."
        )
    return name
