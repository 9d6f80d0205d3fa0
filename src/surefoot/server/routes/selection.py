"""The routes that select batches and jobs across batches, to list them or to act on them."""

import io
from functools import partial

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.ledger.addresses import (
    Scope,
    find_batch,
    resolve,
    whole_batch,
    with_jobs,
    with_numbers,
)
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.redo import RedoPreview, RedoQuery
from surefoot.protocol.selection import (
    ACTIONS_WITH_SELECTORS,
    ActionPreview,
    BatchPreview,
    BatchSelectionQuery,
    SelectedBatches,
    SelectedJob,
    SelectionPage,
    SelectionPageQuery,
    SelectionQuery,
)
from surefoot.protocol.states import Action, JobState
from surefoot.protocol.views import Steer, Steered
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.batches import (
    control_in_slices,
    control_preview,
    previewed_jobs,
    redo_preview,
    retry_upstream,
    selected_lists,
    selected_page,
    selectors,
    skipped_dependants,
)
from surefoot.server.batches.status import StatusService
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.files import old_outputs
from surefoot.server.http.bodies import as_json, decode, query_of, read_body
from surefoot.server.http.endpoint import Endpoint, Lines, caller_of
from surefoot.server.read_view import ReadView
from surefoot.server.reports import input_check
from surefoot.spec.limits import MAX_PREVIEW_BYTES
from surefoot.spec.text import counted, printable
from surefoot.storage.local.digests import Digests


class SelectionApi:
    """The routes behind the selectors. Every search runs in a thread, on a snapshot."""

    def __init__(
        self, home: Home, view: ReadView, commits: CommitQueue, status_service: StatusService
    ) -> None:
        self._home = home
        self._view = view
        self._commits = commits
        self._status_service = status_service

    def endpoints(self) -> list[Endpoint]:
        endpoints = [
            Endpoint(
                "GET /v1/selection/batches",
                self._batches,
                "List the batches that match.",
                SelectedBatches,
                BatchSelectionQuery,
            ),
            Endpoint(
                "GET /v1/selection/jobs",
                self._jobs,
                "List the jobs that match, in any batch.",
                Lines((SelectedJob,)),
                SelectionQuery,
            ),
            Endpoint(
                "GET /v1/redo-preview/{address}",
                self._preview_redo,
                "Say which jobs `redo` would run again, and what would follow.",
                RedoPreview,
                RedoQuery,
            ),
            Endpoint(
                "POST /v1/selection/redo/{address}",
                partial(self._act, Action.REDO),
                "Apply `redo` to the jobs that its preview lists.",
                Steered,
                body=BatchPreview,
            ),
            Endpoint(
                "GET /v1/selection/page",
                self._page,
                "List one page of the jobs that match, newest batch first.",
                SelectionPage,
                SelectionPageQuery,
            ),
        ]
        for action in ACTIONS_WITH_SELECTORS:
            endpoints += (
                Endpoint(
                    f"GET /v1/selection/{action}",
                    partial(self._preview, action),
                    f"Preview which of the jobs that match `{action}` would change.",
                    ActionPreview,
                    SelectionQuery,
                ),
                Endpoint(
                    f"POST /v1/selection/{action}/{{address}}",
                    partial(self._act, action),
                    f"Apply `{action}` to the jobs that one batch's preview lists.",
                    Steered,
                    body=BatchPreview,
                ),
            )
        return endpoints

    async def _batches(self, request: Request) -> Response:
        query, ledger = query_of(request, BatchSelectionQuery), self._view.ledger
        permissions = permissions_of(request, ledger)
        selector = selectors.selector_of(request, query, ledger, permissions)
        states = selectors.states_of(query, selected_lists.STATES_OF_BATCHES, "status")
        selectors.refuse_cause(query, "status")

        def find(snapshot: LedgerReader) -> tuple[list[int], bool]:
            ids, has_more = selected_lists.find_batches(snapshot, selector, states, query.limit)
            if not ids:
                selectors.check_names_exist(snapshot, selector, permissions)
            return ids, has_more

        ids, has_more = await self._view.on_snapshot(find)
        rows = [row for id_ in ids if (row := ledger.batches.get(id_))]
        visible = [row for row in rows if permissions.sees(row.project)]
        return as_json(SelectedBatches(self._status_service.statuses(visible), has_more))

    async def _jobs(self, request: Request) -> Response:
        query, ledger = query_of(request, SelectionQuery), self._view.ledger
        permissions = permissions_of(request, ledger)
        states = selectors.job_states_of(query, list(JobState), "jobs")
        selector = selectors.selector_of(request, query, ledger, permissions)

        def find(snapshot: LedgerReader) -> list[selected_lists.StepMatches]:
            found = selected_lists.find_jobs(snapshot, selector._replace(states=states))
            if not found:
                selectors.check_names_exist(snapshot, selector, permissions)
            return found

        found = await self._view.on_snapshot(find)
        lines = selected_lists.job_lines(self._view, self._status_service, found, states)
        return StreamingResponse(lines, media_type="application/x-ndjson")

    async def _page(self, request: Request) -> Response:
        query, ledger = query_of(request, SelectionPageQuery), self._view.ledger
        permissions = permissions_of(request, ledger)
        states = selectors.job_states_of(query, list(JobState), "jobs")
        selector = selectors.selector_of(request, query, ledger, permissions)

        def find(snapshot: LedgerReader) -> selected_page.Matches:
            found = selected_page.find(snapshot, selector._replace(states=states), query.cursor)
            if not found.pieces:
                selectors.check_names_exist(snapshot, selector, permissions)
            return found

        found = await self._view.on_snapshot(find)
        jobs = selected_page.jobs(ledger, self._status_service, permissions, found, states)
        return as_json(SelectionPage(list(jobs), found.cursor))

    async def _preview(self, action: Action, request: Request) -> Response:
        query, ledger = query_of(request, SelectionQuery), self._view.ledger
        if query.addresses is None and not query.has_selectors:
            raise BadInput(f"{action} needs an address or a selector.")
        permissions = permissions_of(request, ledger)
        selector = selectors.selector_of(request, query, ledger, permissions)
        selector = control_preview.with_states(action, query, selector)

        def find(snapshot: LedgerReader) -> Response:
            preview = ActionPreview(permissions.user, [])
            only_viewed = []
            for batch in control_preview.previews(snapshot, action, query, selector):
                if permissions.controls(batch.project):
                    preview.batches.append(batch)
                else:
                    only_viewed.append(batch)
            if action is Action.RETRY:
                retry_upstream.add_warnings(preview.batches, snapshot, permissions.sees)
            if action is Action.CANCEL:
                skipped_dependants.add_to(preview.batches, snapshot, permissions.sees)
            if only_viewed:
                preview.left_out = _left_out(only_viewed)
            elif not preview.batches:
                selectors.check_names_exist(snapshot, selector, permissions)
            return as_json(preview)

        return await self._view.on_snapshot(find)

    async def _preview_redo(self, request: Request) -> Response:
        query = query_of(request, RedoQuery)

        def find(snapshot: LedgerReader) -> tuple[RedoPreview, list[input_check.Listed]]:
            scope = scope_of(request, snapshot)
            if query.numbers:
                scope = with_numbers(snapshot, scope, query.numbers)
            if query.jobs:
                scope = with_jobs(snapshot, scope, query.jobs.split(","))
            may_steer = permissions_of(request, snapshot).controls(scope.batch.project)
            inputs = []
            if query.check_inputs:
                is_local = caller_of(request).is_local
                inputs = input_check.list_inputs(
                    snapshot, [scope], lambda _: is_local, for_redo=True
                )
            return redo_preview.preview(snapshot, scope, may_steer), inputs

        preview, inputs = await self._view.on_snapshot(find)
        if inputs:
            preview.inputs = await input_check.compare(inputs, Digests(self._home.digests))
        return as_json(preview)

    async def _act(self, action: Action, request: Request) -> Response:
        ledger = self._view.ledger

        def addressed() -> Scope:
            scope = scope_of(request, ledger)
            permissions_of(request, ledger).must_control(scope.batch.project)
            return scope

        batch = addressed().batch.id
        body = io.BytesIO()
        await read_body(request, MAX_PREVIEW_BYTES, body)
        preview = decode(body.getvalue(), BatchPreview, "the preview")
        if addressed().address != str(batch):
            raise BadInput(f"a preview applies to a whole batch, so give the address {batch}.")
        # A preview can list a million separate ranges, which take too long for the event loop.
        scope = await self._view.on_snapshot(
            lambda snapshot: previewed_jobs.scope_to_change(
                snapshot, action, resolve(snapshot, str(batch)), preview
            )
        )

        def find() -> Scope:
            addressed()
            return scope

        narrow = None
        if preview.states:
            narrow = partial(previewed_jobs.still_matching, action, preview)
        key, who = request.headers.get("idempotency-key"), caller_of(request).user

        async def apply(blocked: int = 0) -> int:
            _, changed = await control_in_slices.apply(
                self._commits, action, find, Steer(), key, who, narrow, blocked
            )
            return changed

        if action is Action.RETRY:
            sees = permissions_of(request, ledger).sees
            changed, blocked = await retry_upstream.retry(self._view, scope, sees, apply)
        else:
            changed, blocked = await apply(), []
        status = self._status_service.status(whole_batch(ledger, find_batch(ledger, batch)))
        runs_again = changed and action in (Action.RETRY, Action.REDO)
        warnings = old_outputs.of_newer_batches(ledger, batch) if runs_again else []
        return as_json(Steered(changed, status, warnings + blocked))


def _left_out(batches: list[BatchPreview]) -> str:
    projects = ", ".join(sorted({printable(batch.project) for batch in batches}))
    jobs = counted(sum(batch.jobs for batch in batches), "matching job")
    return f"leaving out {jobs} in {projects}, where you are only a viewer."
