"""Check the names with which an admin gives a Unix account to a user."""

import re

from surefoot.errors import BadInput
from surefoot.spec.text import quoted
from surefoot.spec.user_names import ANONYMOUS, SOCKET_USER, parse_user_name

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


def parse_account_holder(user: str) -> str:
    if user == ANONYMOUS:
        raise BadInput(
            f"{ANONYMOUS} stands for every token that has no user, so it cannot have an account. "
            "Next: surefoot token create --role user --user NAME"
        )
    return user if user == SOCKET_USER else parse_user_name(user)
