"""Tokens, node enrolment and browser sign-in.

A token has the form `sf_ID_SECRET_FINGERPRINT`. The fingerprint is optional, and identifies the
server's own certificate.
"""

import re
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from surefoot.protocol.link import Name
from surefoot.protocol.pools import LaunchConfig
from surefoot.protocol.projects import UserName
from surefoot.protocol.states import Role
from surefoot.spec.units import MAX_SECONDS

SignInKind = Literal["browser", "login"]
_TOKEN = re.compile(r"sf_([0-9a-f]{8})_([0-9a-f]{48})(?:_([0-9a-f]{64}))?")


class Token(NamedTuple):
    """The parts of an access token."""

    id: str
    secret: str
    fingerprint: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Token | None":
        match = _TOKEN.fullmatch(text.strip())
        return cls(*match.groups()) if match else None

    def __str__(self) -> str:
        return "_".join(filter(None, ("sf", *self)))


class NewToken(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A request to create a token."""

    role: Role
    user: str | None = None
    pool: str | None = None
    lifetime_seconds: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None
    """How long the token is valid. The default is until it is revoked."""


class TokenView(msgspec.Struct, kw_only=True):
    """A token's record, as the API shows it."""

    id: str
    role: Role
    user: str | None
    pool: str | None
    created_at: float
    revoked_at: float | None
    token: str | None = None
    """The full token. It is given only in the reply to the request that creates it."""
    nodes: list[str] = []
    """The live nodes that depend on the token. After a revocation, the nodes that it has ended."""
    expires_at: float | None = None
    sign_in: SignInKind | None = None
    """Where the user signed in, if the token comes from single sign-on."""
    warning: str | None = None
    """For a new token, why its jobs would have more rights than its role has."""

    def state_at(self, now: float) -> Literal["valid", "expired", "revoked"]:
        if self.revoked_at is not None:
            return "revoked"
        return "valid" if self.expires_at is None or now < self.expires_at else "expired"


class UserRevocation(msgspec.Struct, forbid_unknown_fields=True):
    """A request to revoke all the tokens of one user."""

    user: UserName


class RevokedUser(msgspec.Struct, kw_only=True):
    """The tokens that were revoked for a user, and the work that the user leaves behind."""

    user: str
    tokens: list[TokenView]
    schedules: list[str]
    """The user's schedules, as PROJECT/NAME. They submit nothing while the user has no token."""
    live_batches: list[int]
    """The live batches that the user owns or has added steps to. They go on running."""
    has_identity: bool
    """Whether the user can get a new token by single sign-on, if the provider still allows it."""


class RevocationQuery(msgspec.Struct):
    """The query of a request to revoke a token."""

    if_unused: bool = False
    """Refuse the request if a live node still depends on the token."""


class Terms(msgspec.Struct):
    """The settings that an agent gets from the server with its token, before it creates a node."""

    protocol: int
    pool: str
    store: str | None
    """The path of the server's store, if the store is a directory."""
    launch_config: LaunchConfig | None = msgspec.field(name="briefing", default=None)
    """Set if the token was made for one launch of a pool."""
    version: str | None = None
    """The server's version. Release 0.1 does not send it."""
    private_paths: tuple[str, ...] = ()
    """The server's own files, which a sandbox hides in case they are in a shared directory."""


class Enrolment(msgspec.Struct, forbid_unknown_fields=True):
    """An agent's request for a credential for a new node."""

    protocol: int
    node: Name
    key: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]


class Enrolled(msgspec.Struct):
    """The reply to an enrolment: the credential that the node uses from then on."""

    credential: str


class SignInQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The query of a request for a browser sign-in code."""

    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """The loopback port for the dashboard, if the caller is on the server's own socket.

    The default is the port that was last used.
    """


class SignIn(msgspec.Struct):
    """A code that signs a browser in once, and the address at which to use it."""

    origin: str | None
    """Null if the browser should use the address that this request was sent to."""
    code: str
    expires_at: float
