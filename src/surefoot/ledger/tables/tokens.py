"""Tokens, nodes' credentials and browser sessions. Only the digests of their secrets are stored."""

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol.access import SignInKind
from surefoot.protocol.states import Role


class TokenRow(Row):
    """A token for a person, or for enrolling nodes."""

    id: str
    digest: str
    role: Role
    owner: str | None
    pool: str | None
    node: str | None
    """The only node that may use the token, if a pool made it for one launch."""
    created_at: float
    revoked_at: float | None
    expires_at: float | None = None
    sign_in: SignInKind | None = None
    """Where the user signed in, if the token comes from single sign-on."""
    revoked_because: str | None = None


class CredentialRow(Row):
    """A node's own credential, with the details of the token that enrolled the node."""

    digest: str
    key_digest: str
    token: str
    pool: str
    revoked_at: float | None
    launch: str | None


class EnrolmentRow(Row):
    """A node, and the token with which it last enrolled."""

    node: str
    token: str


class SessionRow(Row):
    """A browser's session, or a sign-in link that has not been used yet."""

    token: str | None
    """None for the owner of the server's socket."""
    is_link: bool


class TokenReads(Tables):
    """Looks up tokens, credentials and sessions."""

    def get(self, id_: str) -> TokenRow | None:
        return self._database.first(TokenRow, "token", id=id_)

    def all(self) -> list[TokenRow]:
        """List all tokens except those of pools' launches."""
        return self._database.all(TokenRow, "tokens")

    def user_has_one(self, user: str, role: str, anonymous: str, now: float) -> bool:
        """Return whether `user` has a valid token. A token with no user belongs to `anonymous`."""
        return self._database.exists("has_token", owner=user, role=role, nobody=anonymous, now=now)

    def valid_of(self, user: str, now: float) -> list[TokenRow]:
        """List a user's tokens that are neither revoked nor expired."""
        return self._database.all(TokenRow, "valid_tokens_of_user", owner=user, now=now)

    def credential(self, node: str) -> CredentialRow | None:
        return self._database.first(CredentialRow, "credential", node=node)

    def live_nodes(self) -> dict[str, list[str]]:
        """List the nodes that have not ended, by the id of the token that last enrolled them."""
        nodes: dict[str, list[str]] = {}
        for row in self._database.all(EnrolmentRow, "credentials_of_live_nodes"):
            nodes.setdefault(row.token, []).append(row.node)
        return nodes

    def session(self, digest: str, now: float) -> SessionRow | None:
        return self._database.first(SessionRow, "session", digest=digest, now=now)

    def owner_has_session(self, now: float) -> bool:
        return self._database.exists("owners_session", now=now)


class TokenWrites(TokenReads):
    """Creates and revokes tokens, credentials and sessions."""

    def insert(self, token: TokenRow) -> None:
        self._database.write("insert_token", [token])

    def revoke(self, id_: str, now: float, because: str | None = None) -> TokenRow | None:
        if self.get(id_) is None:
            return None
        self._database.run("revoke_token", id=id_, now=now, because=because)
        return self.get(id_)

    def save_credential(
        self, node: str, *, digest: str, key_digest: str, token: str | None, pool: str
    ) -> None:
        self._database.run(
            "save_credential",
            node=node,
            digest=digest,
            key_digest=key_digest,
            token=token,
            pool=pool,
        )

    def insert_session(self, digest: str, session: SessionRow, expires_at: float) -> None:
        self._database.run(
            "insert_session",
            digest=digest,
            token=session.token,
            is_link=session.is_link,
            expires_at=expires_at,
        )

    def delete_session(self, digest: str, now: float) -> None:
        """Delete one session, and also every session that has expired."""
        self._database.run("delete_sessions", digest=digest, now=now)
