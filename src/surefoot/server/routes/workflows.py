"""The routes for registered workflows.

An admin registers a workflow file as trusted, and the members of its project may then run it. A
client in a separate process plans each run, as if that admin had typed `surefoot run`.
"""

import asyncio
import io
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import IO

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput, NotFound, Unavailable
from surefoot.home import Home
from surefoot.ledger.tables.workflows import WorkflowRow
from surefoot.protocol import codec
from surefoot.protocol.views import Receipt
from surefoot.protocol.workflows import Filled, FormField, PlanRequest, Registration, WorkflowView
from surefoot.server.auth.admin_log import administer
from surefoot.server.auth.permissions import Permissions, permissions_of
from surefoot.server.batches.admission import Admission
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, body_of, decode, read_body, scratch
from surefoot.server.http.endpoint import ADMINS, Endpoint, caller_of
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.limits import MAX_FORM_BYTES
from surefoot.spec.located_tree import Problems
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.settings import parse_name
from surefoot.spec.text import from_bytes, quoted
from surefoot.spec.user_names import parse_project_name

_PLANNED_AT_ONCE = 2


class WorkflowApi:
    """The routes that register, list, describe, run and delete workflows."""

    def __init__(
        self,
        home: Home,
        view: ReadView,
        commits: CommitQueue,
        admission: Admission,
        submit: Callable[[Request, Submission, list[str]], Awaitable[Response]],
        planner_command: Sequence[str],
    ) -> None:
        self._home = home
        self._view = view
        self._commits = commits
        self._admission = admission
        self._submit = submit
        self._planner_command = planner_command
        self._planners = asyncio.Semaphore(_PLANNED_AT_ONCE)

    def endpoints(self) -> list[Endpoint]:
        one, view = "/v1/workflows/{name}", WorkflowView
        register = "Register a workflow file that is on the server's computer."
        return [
            Endpoint("GET /v1/workflows", self._list, "List workflows.", list[WorkflowView]),
            Endpoint(f"GET {one}", self._describe, "Give a workflow's parameters.", view),
            Endpoint(f"POST {one}/run", self._run, "Run a workflow.", Receipt, body=Filled),
            Endpoint(f"POST {one}", self._register, register, view, None, Registration, ADMINS),
            Endpoint(
                f"POST {one}/delete", self._delete, "Unregister a workflow.", view, roles=ADMINS
            ),
        ]

    def _find(self, request: Request) -> tuple[WorkflowRow, Permissions]:
        name = parse_name(request.path_params["name"])
        permissions = permissions_of(request, self._view.ledger)
        row = self._view.ledger.workflows.get(name)
        if not row or not permissions.sees(row.project):
            raise NotFound(f"there is no workflow {quoted(name)}. Next: surefoot workflow list")
        return row, permissions

    async def _list(self, request: Request) -> Response:
        permissions = permissions_of(request, self._view.ledger)
        rows = self._view.ledger.workflows.all()
        return as_json(
            [_workflow_view(row, permissions) for row in rows if permissions.sees(row.project)]
        )

    async def _describe(self, request: Request) -> Response:
        view = _workflow_view(*self._find(request))
        view.params = await asyncio.to_thread(_fields, view.path)
        return as_json(view)

    async def _register(self, request: Request) -> Response:
        name, new = parse_name(request.path_params["name"]), await body_of(request, Registration)
        if not caller_of(request).is_local:
            raise BadInput(
                "a workflow can be registered only on the server's computer, "
                "because its file must be there."
            )
        parse_project_name(new.project)
        await asyncio.to_thread(_fields, new.path)
        permissions = permissions_of(request, self._view.ledger)

        def decide(tx: Transaction) -> WorkflowView:
            row = WorkflowRow(name, new.project, codec.encode(new), permissions.user, tx.state.wall)
            tx.ledger.workflows.save(row)
            return _workflow_view(row, permissions)

        event = "workflow register"
        return as_json(await administer(self._commits, request, event, decide, _in_words))

    async def _delete(self, request: Request) -> Response:
        def decide(tx: Transaction) -> WorkflowView:
            view = _workflow_view(*self._find(request))
            tx.ledger.workflows.delete(view.name)
            return view

        event = "workflow delete"
        return as_json(await administer(self._commits, request, event, decide, _in_words))

    async def _run(self, request: Request) -> Response:
        row, permissions = self._find(request)
        permissions.must_submit(row.project)
        await read_body(request, MAX_FORM_BYTES * 3 // 2, body := io.BytesIO())
        filled = decode(body.getvalue() or b"{}", Filled, "the request")
        asked = PlanRequest(
            codec.decode(row.registration, Registration), filled, permissions.is_admin
        )
        with scratch(self._home) as file:
            async with self._planners:
                warnings = await self._plan(asked, file)
            submission = await asyncio.to_thread(Submission, file, SubmitterMode.LOCAL)
            self._admission.check_destinations(submission.spec)
            submission.owner = permissions.user
            return await self._submit(request, submission, warnings)

    async def _plan(self, asked: PlanRequest, to: IO[bytes]) -> list[str]:
        """Plan the workflow in a subprocess. Write the submission to `to`; return the warnings."""
        planner = await asyncio.create_subprocess_exec(
            *self._planner_command,
            self._home.path,
            str(to.fileno()),
            pass_fds=[to.fileno()],
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            warnings, said = await planner.communicate(codec.encode(asked))
        finally:
            with suppress(ProcessLookupError):
                planner.kill()
        if planner.returncode:
            kind = BadInput if planner.returncode == BadInput.exit_status else Unavailable
            raise kind(from_bytes(said).strip() or "the workflow could not be planned.")
        to.seek(0)
        return codec.decode(warnings, list[str])


def _fields(path: str) -> list[FormField]:
    # These imports are deferred, because most servers never read a workflow file.
    from surefoot.spec.workflow.reader import declared_params
    from surefoot.spec.yaml_file import load_yaml

    problems = Problems()
    params = declared_params(load_yaml(path, problems), problems).values()
    problems.raise_any()
    return [
        FormField(
            name=each.name,
            type=each.type,
            default=each.default,
            min=each.least,
            max=each.most,
            choices=list(each.choices),
            help=each.help,
        )
        for each in params
    ]


def _workflow_view(row: WorkflowRow, permissions: Permissions) -> WorkflowView:
    return WorkflowView(
        name=row.name,
        project=row.project,
        path=codec.decode(row.registration, Registration).path,
        registered_by=row.registered_by,
        registered_at=row.registered_at,
        may_run=permissions.works_in(row.project),
    )


def _in_words(view: WorkflowView) -> str:
    return f"{view.name} in {view.project}: {view.path}"
