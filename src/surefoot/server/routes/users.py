"""The routes that list users, and give them Unix accounts."""

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.jobs import attempts
from surefoot.core.tenancy.unix_accounts import set_unix_account
from surefoot.errors import BadInput
from surefoot.protocol.users import UserChange, UserView
from surefoot.server.auth.admin_log import administer
from surefoot.server.caller import ANONYMOUS, OWNER
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, body_of
from surefoot.server.http.endpoint import ADMINS, Endpoint
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.settings import parse_name
from surefoot.spec.unix_accounts import parse_unix_account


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
        ]

    async def _list(self, _request: Request) -> Response:
        accounts = self._view.state.unix_accounts
        names = sorted({*accounts, *self._view.ledger.projects.users()})
        return as_json([UserView(name, accounts.get(name)) for name in names])

    async def _set(self, request: Request) -> Response:
        user, change = _user_in(request), await body_of(request, UserChange)
        account = None if change.account is None else parse_unix_account(change.account)

        def decide(tx: Transaction) -> UserView:
            for attempt in set_unix_account(tx.state, user, account):
                attempts.recall(tx.state, attempt)
            tx.ledger.projects.set_unix_account(user, account)
            return UserView(user, account)

        said = f"{user}: account {account}" if account else f"{user}: no account"
        return as_json(await administer(self._commits, request, "user set", decide, lambda _: said))


def _user_in(request: Request) -> str:
    user: str = request.path_params["user"]
    if user == ANONYMOUS:
        raise BadInput(
            f"{ANONYMOUS} stands for every token that has no user, so it cannot have an account. "
            "Next: surefoot token create --role user --user NAME"
        )
    return user if user == OWNER.user else parse_name(user)
