"""The routes for registered workflows.

An admin registers a workflow file as trusted, and the members of its project may then run it. A
client in a separate process plans each run, as if that admin had typed `surefoot run`.
"""

import asyncio
import io
from hashlib import sha256

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput, NotFound
from surefoot.ledger.tables.workflows import FormRunRow, WorkflowRow
from surefoot.protocol import codec
from surefoot.protocol.views import Receipt
from surefoot.protocol.workflows import (
    Filled,
    FormCheck,
    FormField,
    FormMessage,
    FormRun,
    Registration,
    WorkflowQuery,
    WorkflowView,
)
from surefoot.server.auth.admin_log import administer
from surefoot.server.auth.permissions import Permissions, permissions_of, scope_of
from surefoot.server.batches.form_planner import FormPlanner
from surefoot.server.batches.submit import resent_to
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, body_of, decode, query_of, read_body
from surefoot.server.http.endpoint import ADMINS, Endpoint, caller_of
from surefoot.server.read_view import ReadView
from surefoot.server.routes.batches import BatchApi, submission_key
from surefoot.server.transaction import Transaction
from surefoot.spec.limits import MAX_FORM_BYTES
from surefoot.spec.located_tree import Problems
from surefoot.spec.settings import parse_name
from surefoot.spec.text import quoted
from surefoot.spec.user_names import parse_project_name


class WorkflowApi:
    """The routes that register, list, describe, run and delete workflows."""

    def __init__(
        self, view: ReadView, commits: CommitQueue, batches: BatchApi, planner: FormPlanner
    ) -> None:
        self._view = view
        self._commits = commits
        self._batches = batches
        self._planner = planner

    def endpoints(self) -> list[Endpoint]:
        one, view, query = "/v1/workflows/{name}", WorkflowView, WorkflowQuery
        register = "Register a workflow file that is on the server's computer."
        dry_run = "Give the problems and warnings that a run would have. This saves the uploads."
        form_run = "Give the form and the values that made a batch, or null if no form made it."
        delete = "Unregister a workflow."
        return [
            Endpoint("GET /v1/workflows", self._list, "List workflows.", list[WorkflowView]),
            Endpoint(f"GET {one}", self._describe, "Give a workflow's parameters.", view, query),
            Endpoint(f"POST {one}/dry-run", self._dry_run, dry_run, FormCheck, query, Filled),
            Endpoint(f"POST {one}/run", self._run, "Run a workflow.", Receipt, query, Filled),
            Endpoint(f"POST {one}", self._register, register, view, None, Registration, ADMINS),
            Endpoint(f"POST {one}/delete", self._delete, delete, view, query, roles=ADMINS),
            Endpoint("GET /v1/form-runs/{address}", self._form_run, form_run, FormRun | None),
        ]

    def _find(self, request: Request) -> tuple[WorkflowRow, Permissions]:
        name = parse_name(request.path_params["name"])
        project = query_of(request, WorkflowQuery).project
        permissions = permissions_of(request, self._view.ledger)
        rows = [
            row
            for row in self._view.ledger.workflows.named(name)
            if permissions.sees(row.project) and project in (None, row.project)
        ]
        if not rows:
            where = f" in project {quoted(project)}" if project else ""
            raise NotFound(
                f"there is no workflow {quoted(name)}{where}. Next: surefoot workflow list"
            )
        if len(rows) > 1:
            raise BadInput(
                f"several projects have a workflow {quoted(name)}: "
                f"{', '.join(row.project for row in rows)}. Choose one with --project, or with "
                "?project= in the API."
            )
        return rows[0], permissions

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
            view = _workflow_view(row, permissions)
            if before := tx.ledger.workflows.get(new.project, name):
                path = codec.decode(before.registration, Registration).path
                view.replaced = path if path != new.path else None
                # Refreshing a form's environment must not move its outputs.
                keeps_destination = before.keeps_destination and path == new.path
                row = replace(row, keeps_destination=keeps_destination)
            tx.ledger.workflows.save(row)
            return view

        event = "workflow register"
        return as_json(await administer(self._commits, request, event, decide, _in_words))

    async def _delete(self, request: Request) -> Response:
        def decide(tx: Transaction) -> WorkflowView:
            view = _workflow_view(*self._find(request))
            tx.ledger.workflows.delete(view.project, view.name)
            return view

        event = "workflow delete"
        return as_json(await administer(self._commits, request, event, decide, _in_words))

    async def _read_form(self, request: Request) -> tuple[WorkflowRow, Permissions, Filled]:
        if project := query_of(request, WorkflowQuery).project:
            permissions_of(request, self._view.ledger).must_submit(project)
        row, permissions = self._find(request)
        permissions.must_submit(row.project)
        await read_body(request, MAX_FORM_BYTES * 3 // 2, body := io.BytesIO())
        return row, permissions, decode(body.getvalue() or b"{}", Filled, "the request")

    async def _dry_run(self, request: Request) -> Response:
        return as_json(await self._planner.check(*await self._read_form(request)))

    async def _run(self, request: Request) -> Response:
        row, permissions, filled = await self._read_form(request)
        checksum = await asyncio.to_thread(_checksum, row, filled)
        async with self._planner.turn_of(row):
            ledger = self._view.ledger
            if batch := resent_to(ledger, submission_key(request), checksum):
                run = ledger.workflows.run_of(batch)
                warnings = codec.decode(run.warnings, list[FormMessage]) if run else []
                return self._batches.receipt(batch, False, list(map(str, warnings)))
            async with self._planner.submission(row, permissions, filled) as (submission, check):
                submission.checksum = checksum
                return await self._batches.submit(
                    request, submission, list(map(str, check.warnings))
                )

    async def _form_run(self, request: Request) -> Response:
        ledger = self._view.ledger
        run = ledger.workflows.run_of(scope_of(request, ledger).batch.id)
        if run is None:
            return as_json(None)
        exists = ledger.workflows.get(run.project, run.workflow) is not None
        return as_json(_run_view(run, exists, permissions_of(request, ledger)))


def _checksum(row: WorkflowRow, filled: Filled) -> str:
    asked = row.project, row.name, sorted(filled.params.items()), sorted(filled.files.items())
    return sha256(codec.encode(asked)).hexdigest()


def _run_view(run: FormRunRow, form_exists: bool, permissions: Permissions) -> FormRun:
    return FormRun(
        workflow=run.workflow,
        project=run.project,
        params=codec.decode(run.params, dict[str, str]),
        warnings=codec.decode(run.warnings, list[FormMessage]),
        is_registered=form_exists and permissions.sees(run.project),
        may_run=form_exists and permissions.works_in(run.project),
    )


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
    registration = codec.decode(row.registration, Registration)
    return WorkflowView(
        name=row.name,
        project=row.project,
        path=registration.path,
        registered_by=row.registered_by,
        registered_at=row.registered_at,
        may_run=permissions.works_in(row.project),
        shared_outputs=registration.shared_outputs,
    )


def _in_words(view: WorkflowView) -> str:
    instead = f", in place of {view.replaced}" if view.replaced else ""
    return f"{view.name} in {view.project}: {view.path}{instead}"
