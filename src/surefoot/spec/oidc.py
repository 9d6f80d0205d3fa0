"""The settings of single sign-on, which are under `oidc` in `config.yaml`."""

import re
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from surefoot.errors import BadInput
from surefoot.spec.hosts import is_loopback
from surefoot.spec.text import quoted

CALLBACK_PATH = "/ui/sign-on/callback"
SUBJECT = r"[ -~]{1,255}"
"""A provider's id for a person, as OpenID Connect limits it."""
GroupRole = Literal["user", "operator", "admin"]
GROUP_ROLES: tuple[GroupRole, ...] = ("user", "operator", "admin")
"""The roles that a group can give, from the fewest rights to the most."""


class GroupRule(msgspec.Struct, frozen=True):
    """The role and the projects that the people in one of the provider's groups get."""

    role: GroupRole = "user"
    member: tuple[str, ...] = ()
    viewer: tuple[str, ...] = ()


class OidcConfig(msgspec.Struct, frozen=True, kw_only=True):
    """Which OpenID Connect provider signs users in, and what its groups mean."""

    issuer: str
    client_id: str
    groups: dict[str, GroupRule]
    client_secret_file: str | None = None
    redirect_uri: str | None = None
    scopes: tuple[str, ...] | None = None
    user_claim: str = "email"
    trust_user_claim: bool = False
    groups_claim: str = "groups"
    lifetime_seconds: float = 7 * 86400.0
    recheck_seconds: float = 600.0


def parse_secure_url(text: str) -> str:
    """Check an address to which codes and tokens will be sent."""
    try:
        url = urlsplit(text)
        is_valid = bool(url.hostname and url.port != 0 and re.fullmatch(r"https?://[!-~]+", text))
    except ValueError:
        is_valid = False
    if not is_valid:
        raise BadInput(f"{quoted(text)} must be a URL like https://login.example.org.")
    if url.scheme == "http" and not is_loopback(url.hostname or ""):
        raise BadInput(f"{quoted(text)} would carry tokens unencrypted. Use https://.")
    return text


def parse_issuer(text: str) -> str:
    issuer, mark, _ = text.partition("/.well-known/")
    if mark:
        raise BadInput(f"give the issuer without the path of its configuration: {quoted(issuer)}.")
    return parse_secure_url(text)


def parse_redirect_uri(text: str) -> str:
    url = urlsplit(parse_secure_url(text))
    if text != (expected := f"{url.scheme}://{url.netloc}{CALLBACK_PATH}"):
        raise BadInput(f"{quoted(text)} must be the dashboard's callback, {expected}.")
    return text


def parse_word(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise BadInput(f"{quoted(text)} must be one word in ASCII, with no spaces.")
    return text


def parse_group_role(text: str) -> str:
    if text not in GROUP_ROLES:
        raise BadInput(f'{quoted(text)} must be "user", "operator" or "admin".')
    return text
