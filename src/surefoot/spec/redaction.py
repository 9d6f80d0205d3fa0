"""Keep likely secrets out of text that leaves the server, such as a provenance record.

A step's `secrets` never get here. This is for the secrets that users pass in other ways.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

WITHHELD = "***"
_SECRET_NAME = re.compile(
    r"(?i)(?<![a-z])(auth|authorization|pass|pat|key|apikey|signature|cookie)(?![a-z])"
    r"|(token|secrets?|passw(or)?d|passphrase|credentials?)(?![a-z])"
)
# A shorter value, such as 1 or true, would match text that has nothing to do with it.
_SHORTEST_SOUGHT = 6
_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_QUERY = re.compile(r"(://[^\s'\"?]{1,2000}\?)[^\s'\"]+")


@lru_cache(1024)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def secret_values(named: Mapping[str, str]) -> Iterator[str]:
    return (value for name, value in named.items() if is_secret_name(name))


def redacted(text: str, secrets: Iterable[str]) -> str:
    """Hide these values, and the login and the query string of every URL."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SOUGHT:
            text = text.replace(secret, WITHHELD)
    if "://" in text:
        text = _QUERY.sub(rf"\1{WITHHELD}", _LOGIN.sub(WITHHELD, text))
    return text


def taken_from_shell(declared: Iterable[Mapping[str, str]], shell: Mapping[str, str]) -> set[str]:
    """Name the declared variables whose values came from the submitter's own variables.

    That covers `--env NAME`, and also `--env NAME=$SOME_TOKEN`.
    """
    secrets = set(secret_values(shell))
    return {
        name
        for variables in declared
        for name, value in variables.items()
        if value and (shell.get(name) == value or value in secrets)
    }
