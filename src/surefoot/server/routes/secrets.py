"""The routes for secrets. No route ever returns a secret's value."""

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput, NotFound
from surefoot.ledger.tables.secrets import SecretRow
from surefoot.protocol.projects import NewSecret, ProjectQuery, SecretView
from surefoot.server.auth.admin_log import administer
from surefoot.server.auth.permissions import Permissions, permissions_of
from surefoot.server.auth.secrets import Vault
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, body_of, query_of
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec import limits, webhooks
from surefoot.spec.settings import parse_secret_name
from surefoot.spec.user_names import parse_project_name


class SecretApi:
    """The routes that list, set and delete a project's secrets."""

    def __init__(self, view: ReadView, commits: CommitQueue, vault: Vault) -> None:
        self._view = view
        self._commits = commits
        self._vault = vault

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "GET /v1/secrets",
                self._list,
                "List the names of your projects' secrets.",
                list[SecretView],
            ),
            Endpoint(
                "POST /v1/secrets/{name}",
                self._set,
                "Set a secret.",
                SecretView,
                ProjectQuery,
                NewSecret,
            ),
            Endpoint(
                "POST /v1/secrets/{name}/delete",
                self._delete,
                "Delete a secret.",
                SecretView,
                ProjectQuery,
            ),
        ]

    def _place(self, request: Request) -> tuple[Permissions, str, str]:
        permissions = permissions_of(request, self._view.ledger)
        project = query_of(request, ProjectQuery).project or permissions.default_project()
        parse_project_name(project)
        permissions.must_work_in(project)
        return permissions, project, parse_secret_name(request.path_params["name"])

    async def _list(self, request: Request) -> Response:
        permissions, rows = (
            permissions_of(request, self._view.ledger),
            self._view.ledger.secrets.all(),
        )
        return as_json([_secret_view(row) for row in rows if permissions.belongs_to(row.project)])

    async def _set(self, request: Request) -> Response:
        (permissions, project, name), value = (
            self._place(request),
            (await body_of(request, NewSecret)).value,
        )
        if not limits.MIN_SECRET_BYTES <= len(value) <= limits.MAX_SECRET_BYTES:
            raise BadInput(
                f"a secret must be {limits.MIN_SECRET_BYTES} to {limits.MAX_SECRET_BYTES:,} bytes. "
                f"This one is {len(value):,}."
            )
        if b"\0" in value:
            raise BadInput("this secret has a NUL byte, which an environment variable cannot hold.")
        if name == webhooks.KEY_NAME:
            webhooks.signing_key(value)

        def decide(tx: Transaction) -> SecretView:
            secret = SecretRow(project, name, permissions.user, tx.state.wall)
            tx.ledger.secrets.save(secret, self._vault.encrypt(tx.ledger, project, name, value))
            return _secret_view(secret)

        return as_json(await administer(self._commits, request, "secret set", decide, _in_words))

    async def _delete(self, request: Request) -> Response:
        _, project, name = self._place(request)

        def decide(tx: Transaction) -> SecretView:
            if row := tx.ledger.secrets.delete(project, name):
                return _secret_view(row)
            raise NotFound(f"project {project} has no secret {name}. Next: surefoot secret list")

        return as_json(await administer(self._commits, request, "secret delete", decide, _in_words))


def _secret_view(row: SecretRow) -> SecretView:
    return SecretView(row.project, row.name, row.set_by, row.set_at)


def _in_words(view: SecretView) -> str:
    return f"{view.name} in {view.project}"
