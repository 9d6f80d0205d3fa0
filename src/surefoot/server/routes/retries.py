"""The routes for when a plain retry is not enough: its upstream failed, or its inputs changed."""

import os
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from itertools import islice

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.tables.workflows import FormRunRow
from surefoot.protocol import codec
from surefoot.protocol.queries import AddressQuery
from surefoot.protocol.retries import RepeatRequest, RetryPreview
from surefoot.protocol.states import Action
from surefoot.protocol.views import Receipt, Steer, Steered
from surefoot.protocol.workflows import Registration
from surefoot.server.auth.permissions import Permissions, permissions_of, scope_of
from surefoot.server.batches import control_in_slices, retry_upstream
from surefoot.server.batches.client_process import ask_client
from surefoot.server.batches.status import StatusService
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.files import old_outputs
from surefoot.server.http.bodies import as_json
from surefoot.server.http.endpoint import Endpoint, caller_of
from surefoot.server.read_view import ReadView
from surefoot.server.reports import input_check
from surefoot.server.routes.batches import submission_key
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.text import from_bytes, shell_word, to_bytes
from surefoot.storage.local.digests import Digests

_FAILURES_LISTED = 20


class RetryApi:
    """The routes that preview a retry, retry jobs with their upstream, and run a batch again."""

    def __init__(
        self,
        home: Home,
        view: ReadView,
        commits: CommitQueue,
        status_service: StatusService,
        repeat_command: Sequence[str],
    ) -> None:
        self._home = home
        self._view = view
        self._commits = commits
        self._status_service = status_service
        self._repeat_command = repeat_command

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "GET /v1/retry-preview/{address}",
                self._preview,
                "Say which jobs a retry could not run, and which inputs have changed.",
                RetryPreview,
                AddressQuery,
            ),
            Endpoint(
                "POST /v1/retry-upstream/{address}",
                self._retry_upstream,
                "Retry jobs, and the unsuccessful jobs and batches that they need.",
                Steered,
                AddressQuery,
            ),
            Endpoint(
                "POST /v1/run-again/{address}",
                self._run_again,
                "Submit a batch's work again as a new batch, with its files as they are now.",
                Receipt,
            ),
        ]

    async def _preview(self, request: Request) -> Response:
        scope = scope_of(request, self._view.ledger)
        permissions = permissions_of(request, self._view.ledger)

        form = _form_to_run(self._view.ledger, scope, permissions)
        # Another user's values, and above all an admin's, may name files that this user's cannot.
        is_own_form = form and (permissions.is_admin or scope.batch.owner == permissions.user)

        def may_read(step: StoredStep) -> bool:
            return caller_of(request).is_local or bool(is_own_form and step.batch == scope.batch.id)

        def read(ledger: LedgerReader) -> tuple[RetryPreview, list[input_check.Listed]]:
            upstream = retry_upstream.upstream_of(scope, ledger)
            failures = retry_upstream.failures(ledger, upstream, permissions.sees)
            scopes = [*upstream.causes, scope]
            unsuccessful = job_queries.status(ledger, scope, 0).counts.unsuccessful
            preview = RetryPreview(
                jobs=max(0, unsuccessful - upstream.blocked),
                blocked=upstream.blocked,
                upstream=list(islice(failures, _FAILURES_LISTED)),
                may_retry_upstream=all(permissions.controls(s.batch.project) for s in scopes),
            )
            seen = [each for each in scopes if permissions.sees(each.batch.project)]
            return preview, input_check.list_inputs(ledger, seen, may_read)

        preview, inputs = await self._view.on_snapshot(read)
        if form:
            preview.form = f"{form.project}/{form.workflow}"
            inputs += input_check.uploads(form)
        preview.inputs = await input_check.compare(inputs, Digests(self._home.digests))
        if repeat := self._repeat_request(request, scope):
            assert repeat.context.command_line
            words = map(shell_word, repeat.context.command_line.arguments)
            preview.may_run_again, preview.command = True, " ".join(["surefoot run", *words])
        return as_json(preview)

    async def _retry_upstream(self, request: Request) -> Response:
        ledger = self._view.ledger

        def controlled(scope: Scope) -> Scope:
            permissions = permissions_of(request, ledger)
            permissions.must_control(permissions.batch(scope.batch.id).project)
            return scope

        scope = controlled(scope_of(request, ledger))
        upstream = await self._view.on_snapshot(partial(retry_upstream.upstream_of, scope))
        scopes = [controlled(each) for each in (*upstream.causes, scope)]
        key = request.headers.get("idempotency-key") or os.urandom(16).hex()
        changed, warnings = 0, []
        for each in retry_upstream.one_for_each_batch(scopes):
            find, who = partial(controlled, each), caller_of(request).user
            _, more = await control_in_slices.apply(
                self._commits, Action.RETRY, find, Steer(), key, who
            )
            changed += more
            if more:
                warnings += old_outputs.of_newer_batches(ledger, each.batch.id)
        status = self._status_service.status(scope_of(request, ledger, scope.address))
        return as_json(Steered(changed, status, warnings))

    def _repeat_request(self, request: Request, scope: Scope) -> RepeatRequest | None:
        """Only the owner may repeat a command, because it runs with the owner's rights."""
        ledger = self._view.ledger
        step = input_check.only_submission(ledger, scope) if caller_of(request).is_local else None
        if not step or step.context.submitter is SubmitterMode.REMOTE:
            return None
        if not step.context.command_line:
            return None
        earlier = [row.id for row in ledger.batches.earlier(scope.batch.id)]
        key = sha256(to_bytes(f"{scope.batch.id}/{submission_key(request)}")).hexdigest()
        return RepeatRequest(step.context, scope.batch.project, earlier, key)

    async def _run_again(self, request: Request) -> Response:
        scope = scope_of(request, self._view.ledger)
        permissions_of(request, self._view.ledger).must_submit(scope.batch.project)
        if scope.address != str(scope.batch.id):
            raise BadInput(f"only a whole batch can run again. Give the address {scope.batch.id}.")
        repeat = self._repeat_request(request, scope)
        if repeat is None:
            raise BadInput(
                f"the server cannot submit batch {scope.batch.id} again for you. Submit the work "
                "in the way in which it was first submitted."
            )
        return as_json(await ask_client([*self._repeat_command, self._home.path], repeat, Receipt))


def _form_to_run(ledger: LedgerReader, scope: Scope, permissions: Permissions) -> FormRunRow | None:
    """Find the form that made all of a batch, if the caller could run the same file from it now."""
    run = ledger.workflows.run_of(scope.batch.id)
    row = ledger.workflows.get(run.project, run.workflow) if run else None
    if not (run and row and permissions.works_in(run.project)):
        return None
    is_same_file = codec.decode(row.registration, Registration).path == from_bytes(run.path)
    is_whole = input_check.only_submission(ledger, scope) is not None
    return run if is_same_file and is_whole else None
