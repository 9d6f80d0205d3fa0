"""Authenticate callers, create and revoke tokens, and enrol nodes.

The ledger holds only digests of tokens and credentials.
"""

import hmac
import secrets
import time
from base64 import b64decode
from contextlib import suppress
from hashlib import sha256

from msgspec.structs import replace

from surefoot.errors import BadInput, NotFound, Unauthenticated
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.tokens import TokenRow
from surefoot.ledger.writer import LedgerWriter
from surefoot.protocol.access import Enrolled, Enrolment, NewToken, SignInKind, Token, TokenView
from surefoot.protocol.states import Role
from surefoot.server.caller import ANONYMOUS, ENROLLED, Caller
from surefoot.spec.settings import parse_name
from surefoot.spec.text import counted, quoted, shortened
from surefoot.spec.units import format_time
from surefoot.spec.user_names import parse_user_name

_CREDENTIAL = "sfn"
_UNKNOWN = "this server does not know the token."
_REVOKED = "the token has been revoked."


def digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def authenticate(ledger: LedgerReader, header: str) -> Caller:
    scheme, _, text = header.partition(" ")
    if scheme.lower() == "basic":  # Some TES clients can send only a password.
        with suppress(ValueError):
            scheme, text = "bearer", b64decode(text).decode().partition(":")[2]
    if scheme.lower() != "bearer" or not text.isascii():
        raise Unauthenticated("this server needs a token. Set SUREFOOT_TOKEN.")
    kind, _, rest = text.partition(":")
    if kind == _CREDENTIAL:
        return _authenticate_node(ledger, rest)
    token = Token.parse(text) or Token("", "")
    row = ledger.tokens.get(token.id)
    if not row or not hmac.compare_digest(row.digest, digest(token.secret)):
        raise Unauthenticated(_UNKNOWN)
    return caller_for(row)


def _authenticate_node(ledger: LedgerReader, credential: str) -> Caller:
    """Check a node's credential. It outlives its token's expiry, so that no date kills a job."""
    node, _, secret = credential.partition(":")
    row = ledger.tokens.credential(node)
    if not row or not hmac.compare_digest(row.digest, digest(secret)):
        raise Unauthenticated(_UNKNOWN)
    if row.revoked_at is not None:
        raise Unauthenticated(_REVOKED)
    return Caller(ENROLLED, row.token, row.pool, node, row.launch)


def caller_for(token: TokenRow | None) -> Caller:
    """Return the caller that a token stands for. None means a token that `gc` removed."""
    if not token:
        raise Unauthenticated(_REVOKED)
    if problem := _why_invalid(token, time.time()):
        raise Unauthenticated(problem)
    user = token.owner or ANONYMOUS
    return Caller(token.role, token.id, token.pool or "", launch=token.node, user=user)


def _why_invalid(token: TokenRow, now: float) -> str | None:
    if token.revoked_at is not None:
        if token.sign_in is None:
            return _REVOKED
        cause = token.revoked_because or "an admin revoked it"
        problem = f"your sign-in has ended, because {cause}."
    elif token.expires_at is not None and token.expires_at <= now:
        when = format_time(token.expires_at)
        if token.sign_in is None:
            return f"the token {token.id} expired at {when}. Ask an admin for a new token."
        problem = f"your sign-in expired at {when}."
    else:
        return None
    return f"{problem} Next: surefoot login" if token.sign_in == "login" else problem


def create_token(
    ledger: LedgerWriter,
    new: NewToken,
    fingerprint: str | None,
    now: float,
    node: str | None = None,
    sign_in: SignInKind | None = None,
) -> TokenView:
    if new.pool is not None and new.role is not Role.NODE:
        raise BadInput("a pool can be given only for a node token.")
    if new.user is not None and new.role is Role.NODE:
        raise BadInput("a user cannot be given for a node token.")
    pool = parse_name(new.pool or "default") if new.role is Role.NODE else None
    if pool == "local":
        raise BadInput('the pool "local" is reserved for the server\'s own node.')
    token = Token(secrets.token_hex(4), secrets.token_hex(24), fingerprint)
    owner = None if new.user is None else parse_user_name(new.user)
    row = TokenRow(
        id=token.id,
        digest=digest(token.secret),
        role=new.role,
        owner=owner,
        pool=pool,
        node=node,
        created_at=now,
        revoked_at=None,
        expires_at=None if new.lifetime_seconds is None else now + new.lifetime_seconds,
        sign_in=sign_in,
    )
    ledger.tokens.insert(row)
    view = token_view(row)
    view.token = str(token)
    return view


def list_tokens(ledger: LedgerReader) -> list[TokenView]:
    nodes = ledger.tokens.live_nodes()
    return [replace(token_view(row), nodes=nodes.get(row.id, [])) for row in ledger.tokens.all()]


def revoke_token(ledger: LedgerWriter, id_: str, now: float, if_unused: bool) -> TokenView:
    nodes = ledger.tokens.live_nodes().get(id_, [])
    if if_unused and (given := ledger.tokens.get(id_)) and given.role is not Role.NODE:
        raise BadInput(
            f"the token {id_} was not revoked, because --if-unused is only for node tokens. The "
            "server does not track the commands that use other tokens. Ask the token's holder, and "
            "then revoke it without --if-unused."
        )
    if nodes and if_unused:
        raise BadInput(
            f"the token {id_} is still used by {counted(len(nodes), 'node')} "
            f"({shortened(', '.join(nodes), 200)}), so it was not revoked. Restart those agents "
            "with another token first."
        )
    if row := ledger.tokens.revoke(id_, now):
        return replace(token_view(row), nodes=nodes)
    raise NotFound(f"there is no token {quoted(id_, 12)}. Next: surefoot token list")


def revoke_tokens_of(ledger: LedgerWriter, user: str, now: float) -> list[TokenView]:
    """Revoke every valid token of a user. Browser sessions end with their tokens."""
    valid = ledger.tokens.valid_of(user, now)
    for row in valid:
        ledger.tokens.revoke(row.id, now)
    return [replace(token_view(row), revoked_at=now) for row in valid]


def sign_out(ledger: LedgerWriter, id_: str, kind: SignInKind, now: float) -> TokenView | None:
    """Revoke a token, but only if it was made for that kind of sign-in."""
    row = ledger.tokens.get(id_)
    if row is None or row.sign_in != kind:
        return None
    ledger.tokens.revoke(id_, now, "you signed out")
    return replace(token_view(row), revoked_at=now)


def token_view(row: TokenRow) -> TokenView:
    return TokenView(
        id=row.id,
        role=row.role,
        user=row.owner,
        pool=row.pool,
        created_at=row.created_at,
        revoked_at=row.revoked_at,
        expires_at=row.expires_at,
        sign_in=row.sign_in,
    )


def enrol(ledger: LedgerWriter, caller: Caller, enrolment: Enrolment) -> Enrolled:
    """Give a node a new credential of its own.

    A node that enrols again must present the same key as the first time, and stay in the same pool.
    """
    node, key = enrolment.node, digest(enrolment.key)
    if caller.launch not in (None, node):
        raise BadInput(f"this token is for node {caller.launch}, so it cannot enrol node {node}.")
    if before := ledger.tokens.credential(node):
        if not hmac.compare_digest(before.key_digest, key):
            raise BadInput(
                f"node {node} is already enrolled, by an agent with a different directory (--dir)."
            )
        if before.pool != caller.pool:
            raise BadInput(
                f"node {node} is already enrolled in the pool {before.pool}, but this token is for "
                f"the pool {caller.pool}. Next: surefoot token create --role node --pool "
                f"{before.pool}"
            )
    elif not caller.launch and (ledger.nodes.find(node) or ledger.nodes.named(node)):
        raise BadInput(f"node {node} cannot enrol, because another node has that id or name.")
    secret = secrets.token_hex(24)
    ledger.tokens.save_credential(
        node, digest=digest(secret), key_digest=key, token=caller.token, pool=caller.pool
    )
    return Enrolled(f"{_CREDENTIAL}:{node}:{secret}")
