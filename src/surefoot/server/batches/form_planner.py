"""Turn a completed form into a submission, with the help of a client in a separate process."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import IO

from msgspec.structs import replace

from surefoot.core.files.form_outputs import (
    EarlierRun,
    is_held_by_another_run,
    must_use_own_folder,
    preferred_place,
)
from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.ledger.tables.workflows import FormRunRow, WorkflowRow
from surefoot.protocol import codec
from surefoot.protocol.workflows import (
    Filled,
    FormCheck,
    OutputPlace,
    PlanReply,
    PlanRequest,
    Registration,
)
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches.admission import Admission
from surefoot.server.batches.client_process import ask_client
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.http.bodies import scratch
from surefoot.server.read_view import ReadView
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.text import to_bytes

_PLANNED_AT_ONCE = 2


class FormPlanner:
    """Plans runs and dry runs of registered workflows."""

    def __init__(
        self, home: Home, view: ReadView, admission: Admission, command: Sequence[str]
    ) -> None:
        self._home = home
        self._view = view
        self._admission = admission
        self._command = command
        self._planners = asyncio.Semaphore(_PLANNED_AT_ONCE)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def turn_of(self, workflow: WorkflowRow) -> asyncio.Lock:
        """Return the lock to hold from planning a run until the run is submitted.

        Otherwise two runs of one file could both find that nobody publishes to their destination.
        """
        return self._turns[codec.decode(workflow.registration, Registration).path]

    async def check(self, workflow: WorkflowRow, user: Permissions, filled: Filled) -> FormCheck:
        asked = _request(workflow, user, filled, is_dry_run=True)
        with scratch(self._home) as file:
            return await self._plan(workflow, asked, file)

    @asynccontextmanager
    async def submission(
        self, workflow: WorkflowRow, user: Permissions, filled: Filled
    ) -> AsyncIterator[tuple[Submission, FormCheck]]:
        """Plan a run. The submission is in a temporary file, which lasts as long as the block."""
        asked = _request(workflow, user, filled, is_dry_run=False)
        with scratch(self._home) as file:
            check = await self._plan(workflow, asked, file)
            if check.problems:
                raise BadInput("\n".join(map(str, check.problems)))
            submission = await asyncio.to_thread(Submission, file, SubmitterMode.LOCAL)
            spec = submission.spec
            self._admission.check_destinations(spec)
            # No client waits for this batch, so no client can publish its outputs.
            spec = replace(spec, context=replace(spec.context, client_publishes=False))
            if not asked.registration.shared_outputs:
                # A run must not attach to another member's batch that does the same work.
                of_user = sha256(codec.encode([user.user, check.checksum])).hexdigest()
                spec = replace(spec, fingerprint=of_user)
            submission.spec, submission.owner = spec, user.user
            submission.form_run = FormRunRow(
                0,
                workflow.project,
                workflow.name,
                to_bytes(asked.registration.path),
                to_bytes(spec.context.destination),
                codec.encode(check.params),
                codec.encode(check.warnings),
            )
            yield submission, check

    async def _plan(self, workflow: WorkflowRow, asked: PlanRequest, to: IO[bytes]) -> FormCheck:
        reply = await self._ask_client(asked, to)
        if self._must_plan_again_in_own_folder(workflow, asked, reply):
            to.truncate()
            again = replace(asked, filled=Filled(reply.check.params), place=OutputPlace.OWN)
            reply = await self._ask_client(again, to)
        return reply.check

    def _must_plan_again_in_own_folder(
        self, workflow: WorkflowRow, asked: PlanRequest, reply: PlanReply
    ) -> bool:
        destination, runs = reply.check.destination, self._view.ledger.workflows
        if asked.registration.shared_outputs or not destination or destination == reply.own_folder:
            return False
        path, earlier = to_bytes(asked.registration.path), None
        if last := runs.last_run_at(path, to_bytes(destination)):
            earlier = EarlierRun(
                is_same_user=last.owner == asked.user,
                has_same_values=codec.decode(last.params, dict[str, str]) == reply.check.params,
                is_live=last.ended_at is None,
            )
        if workflow.keeps_destination:
            return is_held_by_another_run(earlier)
        has_used_own_folder = runs.last_run_at(path, to_bytes(reply.own_folder)) is not None
        return must_use_own_folder(earlier, has_used_own_folder)

    async def _ask_client(self, asked: PlanRequest, to: IO[bytes]) -> PlanReply:
        command = [*self._command, self._home.path, str(to.fileno())]
        async with self._planners:
            reply = await ask_client(command, asked, PlanReply, pass_fds=[to.fileno()])
        to.seek(0)
        return reply


def _request(
    workflow: WorkflowRow, user: Permissions, filled: Filled, is_dry_run: bool
) -> PlanRequest:
    registration = codec.decode(workflow.registration, Registration)
    is_own = workflow.registered_by == user.user or workflow.project == f"~{user.user}"
    return PlanRequest(
        name=workflow.name,
        registration=registration,
        filled=filled,
        user=user.user,
        is_trusted=user.is_admin,
        place=preferred_place(registration.shared_outputs or workflow.keeps_destination, is_own),
        is_dry_run=is_dry_run,
    )
