"""Tokens and enrolment. A token is `sf_ID_SECRET_FINGERPRINT`, of the server's own certificate."""

import re
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from surefoot.protocol.link import Name
from surefoot.protocol.pools import LaunchConfig
from surefoot.protocol.states import Role

_TOKEN = re.compile(r"sf_([0-9a-f]{8})_([0-9a-f]{48})(?:_([0-9a-f]{64}))?")


class Token(NamedTuple):
    id: str
    secret: str
    fingerprint: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Token | None":
        match = _TOKEN.fullmatch(text.strip())
        return cls(*match.groups()) if match else None

    def __str__(self) -> str:
        return "_".join(filter(None, ("sf", *self)))


class NewToken(msgspec.Struct, forbid_unknown_fields=True):
    role: Role
    user: str | None = None
    pool: str | None = None


class TokenView(msgspec.Struct, kw_only=True):
    id: str
    role: Role
    user: str | None
    pool: str | None
    created_at: float
    revoked_at: float | None
    token: str | None = None
    """Only as it is made."""


class Terms(msgspec.Struct):
    """What an agent learns with its token, before it makes a node."""

    protocol: int
    pool: str
    store: str | None
    """The server's store, if that is a directory."""
    launch_config: LaunchConfig | None = msgspec.field(name="briefing", default=None)
    """If the token was made for one launch of a pool."""
    version: str | None = None
    """Of the server. Release 0.1 does not say."""


class Enrolment(msgspec.Struct, forbid_unknown_fields=True):
    protocol: int
    node: Name
    key: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]


class Enrolled(msgspec.Struct):
    credential: str


class SignInQuery(msgspec.Struct, forbid_unknown_fields=True):
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """On loopback, for a caller on the server's own socket. By default, the last one."""


class SignIn(msgspec.Struct):
    origin: str | None
    """Null if it is the address at which the server was asked."""
    code: str
    expires_at: float
