"""The routes behind `surefoot login`, `logout` and `user bind`."""

import io

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput
from surefoot.protocol.access import TokenView
from surefoot.protocol.logins import DeviceLogin, LoginPoll, LoginProgress, NameBinding, NewBinding
from surefoot.server.auth import tokens
from surefoot.server.auth.admin_log import administer
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, body_of, decode, read_body
from surefoot.server.http.endpoint import ADMINS, ANYONE, Endpoint, caller_of
from surefoot.server.sign_on import users
from surefoot.server.sign_on.flows import SingleSignOn
from surefoot.server.transaction import Transaction
from surefoot.spec.user_names import parse_user_name

_MAX_POLL_BYTES = 8192


class LoginApi:
    """The routes that sign a terminal in and out, and bind a name to a person."""

    def __init__(self, commits: CommitQueue, sign_on: SingleSignOn | None) -> None:
        self._commits = commits
        self._configured = sign_on

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "POST /v1/login",
                self._begin,
                "Begin a sign-in at the identity provider, with the device flow.",
                DeviceLogin,
                roles=ANYONE,
            ),
            Endpoint(
                "POST /v1/login/poll",
                self._poll,
                "Get a token, if the user has confirmed the sign-in.",
                LoginProgress,
                body=LoginPoll,
                roles=ANYONE,
            ),
            Endpoint(
                "POST /v1/logout",
                self._logout,
                "Revoke the caller's own token, if it came from a sign-in.",
                TokenView,
            ),
            Endpoint(
                "POST /v1/users/{user}/bind",
                self._bind,
                "Give a user's name to a person at the identity provider.",
                NameBinding,
                body=NewBinding,
                roles=ADMINS,
            ),
        ]

    def _sign_on(self) -> SingleSignOn:
        if self._configured is None:
            raise BadInput(
                "this server has no single sign-on, because its config.yaml has no oidc. Use a "
                "token from an admin instead, in SUREFOOT_TOKEN."
            )
        return self._configured

    async def _begin(self, _request: Request) -> Response:
        return as_json(await self._sign_on().begin_on_device())

    async def _poll(self, request: Request) -> Response:
        sign_on = self._sign_on()
        await read_body(request, _MAX_POLL_BYTES, body := io.BytesIO())
        poll = decode(body.getvalue(), LoginPoll, "the request")
        return as_json(await sign_on.poll_device(poll.device_code))

    async def _logout(self, request: Request) -> Response:
        id_ = caller_of(request).token or ""

        def decide(tx: Transaction) -> TokenView:
            if revoked := tokens.sign_out(tx.ledger, id_, "login", tx.state.wall):
                return revoked
            raise BadInput("that token did not come from surefoot login. An admin can revoke it.")

        return as_json(
            await administer(
                self._commits, request, "sign out", decide, lambda _: f"login, token {id_}"
            )
        )

    async def _bind(self, request: Request) -> Response:
        config, name = self._sign_on().config, parse_user_name(request.path_params["user"])
        subject = (await body_of(request, NewBinding)).subject
        bound = await administer(
            self._commits,
            request,
            "user bind",
            lambda tx: users.bind(tx, config, name, subject),
            lambda _: f"{name} to the subject {subject}",
        )
        return as_json(bound)
