"""The routes for the server's own status and for tokens."""

import asyncio
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.model.entities import Batch
from surefoot.core.nodes import lifecycle
from surefoot.errors import NotFound
from surefoot.protocol.access import (
    NewToken,
    RevocationQuery,
    RevokedUser,
    TokenView,
    UserRevocation,
)
from surefoot.protocol.states import Role
from surefoot.protocol.views import ServerStatus
from surefoot.server.auth import tokens
from surefoot.server.auth.admin_log import administer
from surefoot.server.checks.sandbox import open_home_warning
from surefoot.server.checks.subject import Subject
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http import tls
from surefoot.server.http.bodies import as_json, body_of, query_of
from surefoot.server.http.endpoint import ADMINS, Endpoint
from surefoot.server.nodes.connections import NodeConnections
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.text import counted, quoted
from surefoot.spec.units import format_seconds


def server_endpoints(status: Callable[[], ServerStatus], end: Callable[[], None]) -> list[Endpoint]:
    """Return the routes to inspect and stop the server. A standby has them too."""

    async def look(_request: Request) -> Response:
        return as_json(status())

    async def stop(_request: Request) -> Response:
        end()
        return as_json(status())

    return [
        Endpoint("GET /v1/server", look, "Return the server's status.", ServerStatus),
        Endpoint("POST /v1/server/stop", stop, "Stop the server.", ServerStatus, roles=ADMINS),
    ]


class AdminApi:
    """The routes that list, create and revoke tokens."""

    def __init__(
        self,
        view: ReadView,
        commits: CommitQueue,
        links: NodeConnections,
        has_own_certificate: bool,
        subject_of_checks: Callable[[], Subject],
    ) -> None:
        self._view = view
        self._commits = commits
        self._links = links
        self._has_own_certificate = has_own_certificate
        self._subject_of_checks = subject_of_checks

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET /v1/tokens", self._tokens, "List tokens.", list[TokenView], roles=ADMINS),
            Endpoint(
                "POST /v1/tokens",
                self._create,
                "Make a token.",
                TokenView,
                body=NewToken,
                roles=ADMINS,
            ),
            Endpoint(
                "POST /v1/tokens/{id}/revoke",
                self._revoke,
                "Revoke a token, end its nodes and requeue their jobs.",
                TokenView,
                RevocationQuery,
                roles=ADMINS,
            ),
            Endpoint(
                "POST /v1/tokens/revoke",
                self._revoke_user,
                "Revoke all of a user's tokens, and so end the user's browser sessions.",
                RevokedUser,
                body=UserRevocation,
                roles=ADMINS,
            ),
        ]

    async def _tokens(self, _request: Request) -> Response:
        return as_json(tokens.list_tokens(self._view.ledger))

    async def _create(self, request: Request) -> Response:
        new = await body_of(request, NewToken)

        def decide(tx: Transaction) -> TokenView:
            own = self._has_own_certificate and tls.own_certificate(tx.ledger)
            return tokens.create_token(
                tx.ledger, new, tls.fingerprint(own) if own else None, tx.state.wall
            )

        view = await administer(self._commits, request, "token create", decide, _in_words)
        if view.role in (Role.USER, Role.OPERATOR):
            view.warning = await asyncio.to_thread(open_home_warning, self._subject_of_checks())
        return as_json(view)

    async def _revoke(self, request: Request) -> Response:
        id_, if_unused = request.path_params["id"], query_of(request, RevocationQuery).if_unused

        def decide(tx: Transaction) -> TokenView:
            tx.save()  # A node may have joined or ended earlier in this round.
            revoked = tokens.revoke_token(tx.ledger, id_, tx.state.wall, if_unused)
            for node in revoked.nodes:
                lifecycle.on_token_revoked(tx.state, tx.state.nodes[node], revoked.id)
            self._links.disconnect_token(tx, revoked.id)
            return revoked

        return as_json(await administer(self._commits, request, "token revoke", decide, _in_words))

    async def _revoke_user(self, request: Request) -> Response:
        user = (await body_of(request, UserRevocation)).user

        def decide(tx: Transaction) -> RevokedUser:
            state, has_identity = tx.state, tx.ledger.identities.get(user) is not None
            revoked = tokens.revoke_tokens_of(tx.ledger, user, state.wall)
            if not revoked and not has_identity:
                raise NotFound(f"{quoted(user)} has no valid token. Next: surefoot token list")
            tx.ledger.identities.sign_out(user)
            schedules = (each for each in state.schedules.values() if each.owner == user)
            batches = (each for each in state.batches.values() if _has_work_of(each, user))
            return RevokedUser(
                user=user,
                tokens=revoked,
                schedules=[f"{each.project}/{each.name}" for each in schedules],
                live_batches=[each.id for each in batches],
                has_identity=has_identity,
            )

        def in_words(done: RevokedUser) -> str:
            return f"{counted(len(done.tokens), 'token')} of {user}"

        return as_json(await administer(self._commits, request, "token revoke", decide, in_words))


def _has_work_of(batch: Batch, user: str) -> bool:
    has_added = any(step.submitter == user and step.unfinished for step in batch.steps)
    return batch.account.user == user or has_added


def _in_words(token: TokenView) -> str:
    words = " ".join(filter(None, (token.id, token.role, token.user, token.pool)))
    if token.expires_at is None or token.revoked_at is not None:
        return words
    return f"{words}, valid for {format_seconds(token.expires_at - token.created_at)}"
