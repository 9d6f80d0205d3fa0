"""The routes that list users, and give them Unix accounts."""

import asyncio
import os

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.jobs import attempts
from surefoot.core.jobs.missing_accounts import refusal_of
from surefoot.core.tenancy.unix_accounts import set_unix_account
from surefoot.errors import BadInput
from surefoot.protocol.users import AccountCheck, UserChange, UserView
from surefoot.server.auth.admin_log import administer
from surefoot.server.auth.permissions import permissions_of
from surefoot.server.batches.admission import project_for
from surefoot.server.caller import OWNER
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, body_of
from surefoot.server.http.endpoint import ADMINS, Endpoint, caller_of
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.batch import BatchSpec
from surefoot.spec.batch_checks import check_batch
from surefoot.spec.unix_accounts import parse_account_holder, parse_unix_account
from surefoot.storage.local.unix_accounts import find_account


class UserApi:
    """The routes that list users, and choose the accounts under which their jobs run."""

    def __init__(self, view: ReadView, commits: CommitQueue) -> None:
        self._view = view
        self._commits = commits

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET /v1/users", self._list, "List users.", list[UserView], roles=ADMINS),
            Endpoint(
                "POST /v1/users/{user}",
                self._set,
                "Give a user a Unix account, or take it away.",
                UserView,
                body=UserChange,
                roles=ADMINS,
            ),
            Endpoint(
                "POST /v1/account-checks",
                self._check,
                "Say whether you need a Unix account for a submission. This changes nothing.",
                AccountCheck,
                body=BatchSpec,
            ),
        ]

    async def _check(self, request: Request) -> Response:
        spec, caller = await body_of(request, BatchSpec), caller_of(request)
        check_batch(spec)
        project = project_for(spec, permissions_of(request, self._view.ledger))
        spec = replace(spec, context=replace(spec.context, is_foreign=not caller.is_local))
        return as_json(AccountCheck(refusal_of(self._view.state, spec, project, caller.user)))

    async def _list(self, _request: Request) -> Response:
        accounts = self._view.state.unix_accounts
        names = sorted({*accounts, *self._view.ledger.projects.users()})
        return as_json([UserView(name, accounts.get(name)) for name in names])

    async def _set(self, request: Request) -> Response:
        user = parse_account_holder(request.path_params["user"])
        change = await body_of(request, UserChange)
        account = None if change.account is None else parse_unix_account(change.account)
        if account and user != OWNER.user and await asyncio.to_thread(_is_own, account):
            raise BadInput(
                f"the server runs under the account {account}, so a job under that account could "
                "read the ledger and act as an admin. Choose another account."
            )

        def decide(tx: Transaction) -> UserView:
            change_account(tx, user, account)
            return UserView(user, account)

        said = f"{user}: account {account}" if account else f"{user}: no account"
        return as_json(await administer(self._commits, request, "user set", decide, lambda _: said))


def change_account(tx: Transaction, user: str, account: str | None) -> None:
    for attempt in set_unix_account(tx.state, user, account):
        attempts.recall(tx.state, attempt)
    tx.ledger.projects.set_unix_account(user, account)


def _is_own(name: str) -> bool:
    account = find_account(name)
    return account is not None and account.uid == os.geteuid()
