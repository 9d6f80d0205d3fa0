"""Authenticate callers, create and revoke tokens, and enrol nodes.

The ledger holds only digests of tokens and credentials.
"""

import hmac
import secrets
from base64 import b64decode
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from surefoot.errors import BadInput, NotFound, Unauthenticated
from surefoot.ledger.drivers.base import Database, Row
from surefoot.protocol.access import Enrolled, Enrolment, NewToken, Token, TokenView
from surefoot.protocol.states import Role
from surefoot.spec.settings import parse_name
from surefoot.spec.text import quoted

ENROLLED = "enrolled"
"""Used in place of a role for a node that authenticates with its own credential."""
ANONYMOUS = "anonymous"
"""The user name for a token that was created without a user."""
_CREDENTIAL = "sfn"


class Caller(NamedTuple):
    """The authenticated sender of a request: a person or a node."""

    role: str
    token: str | None = None
    pool: str = ""
    node: str | None = None
    launch: str | None = None
    """The only node that may use the token, if the token was made for a pool's launch."""
    user: str = ANONYMOUS

    @property
    def is_local(self) -> bool:
        return self.token is None


OWNER = Caller(Role.ADMIN, user="(owner)")
"""The caller on the Unix socket. Anyone who can open that socket is the owner."""


def digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def authenticate(database: Database, header: str) -> Caller:
    scheme, _, text = header.partition(" ")
    if scheme.lower() == "basic":  # Some TES clients can send only a password.
        with suppress(ValueError):
            scheme, text = "bearer", b64decode(text).decode().partition(":")[2]
    if scheme.lower() != "bearer" or not text.isascii():
        raise Unauthenticated("this server needs a token. Set SUREFOOT_TOKEN.")
    kind, _, rest = text.partition(":")
    if kind == _CREDENTIAL:
        node, _, secret = rest.partition(":")
        row = database.one("credential", node=node)
    else:
        token = Token.parse(text) or Token("", "")
        row, secret = database.one("token", id=token.id), token.secret
    if not row or not hmac.compare_digest(row["digest"], digest(secret)):
        raise Unauthenticated("this server does not know the token.")
    if kind == _CREDENTIAL and row["revoked_at"] is None:
        return Caller(ENROLLED, row["token"], row["pool"], node, row["launch"])
    return holder(row)


def holder(token: Row) -> Caller:
    if not token or token["revoked_at"] is not None:
        raise Unauthenticated("the token has been revoked.")
    pool, user = token["pool"] or "", token["owner"] or ANONYMOUS
    return Caller(token["role"], token["id"], pool, launch=token["node"], user=user)


def create_token(
    database: Database, new: NewToken, fingerprint: str | None, now: float, node: str | None = None
) -> TokenView:
    if new.pool is not None and new.role is not Role.NODE:
        raise BadInput("only a node token has a pool.")
    if new.user is not None and new.role is Role.NODE:
        raise BadInput("a node token has no user.")
    pool = parse_name(new.pool or "default") if new.role is Role.NODE else None
    if pool == "local":
        raise BadInput('the pool "local" is the server\'s own node.')
    token = Token(secrets.token_hex(4), secrets.token_hex(24), fingerprint)
    owner = None if new.user is None else parse_name(new.user)
    database.all(
        "insert_token",
        id=token.id,
        digest=digest(token.secret),
        role=new.role,
        owner=owner,
        pool=pool,
        node=node,
        created_at=now,
    )
    view = token_view(database.one("token", id=token.id))
    view.token = str(token)
    return view


def revoke_token(database: Database, id_: str, now: float) -> TokenView:
    if row := database.one("revoke_token", id=id_, now=now):
        return token_view(row)
    raise NotFound(f"there is no token {quoted(id_, 12)}. Next: surefoot token list")


def token_view(row: Row) -> TokenView:
    times = {name: row[name] for name in ("created_at", "revoked_at")}
    return TokenView(
        id=row["id"], role=Role(row["role"]), user=row["owner"], pool=row["pool"], **times
    )


def enrol(database: Database, caller: Caller, enrolment: Enrolment) -> Enrolled:
    """Give a node a new credential of its own.

    A node that enrols again must present the same key as the first time, and stay in the same pool.
    """
    node, key = enrolment.node, digest(enrolment.key)
    before, known = database.one("credential", node=node), database.one("node", id=node)
    is_same = (
        before and hmac.compare_digest(before["key_digest"], key) and before["pool"] == caller.pool
    )
    if caller.launch not in (None, node):
        raise BadInput(f"this token is for node {caller.launch}, and no other.")
    if (before or (known and not caller.launch)) and not is_same:
        raise BadInput(
            f"node {node} is enrolled already, from another directory or in another pool."
        )
    secret = secrets.token_hex(24)
    database.all(
        "save_credential",
        node=node,
        digest=digest(secret),
        key_digest=key,
        token=caller.token,
        pool=caller.pool,
    )
    return Enrolled(f"{_CREDENTIAL}:{node}:{secret}")
