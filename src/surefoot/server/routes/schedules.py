"""The routes about recurring batches."""

import io
from collections.abc import Callable
from functools import partial

from msgspec.structs import astuple
from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.model.schedules import Schedule
from surefoot.core.scheduling import recurring
from surefoot.errors import BadInput, NotFound, TooLarge
from surefoot.ledger.tables.objects import Holder
from surefoot.ledger.tables.schedules import ScheduledSubmissionRow
from surefoot.ledger.writer import LedgerWriter
from surefoot.protocol.projects import ProjectQuery
from surefoot.protocol.schedules import Recurrence, ScheduleProgress, ScheduleView
from surefoot.server.auth.admin_log import administer
from surefoot.server.auth.permissions import permissions_of
from surefoot.server.batches import submit
from surefoot.server.batches.admission import Admission
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, query_of, read_body
from surefoot.server.http.endpoint import Endpoint, Lines, caller_of
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec import limits
from surefoot.spec.batch import BatchSpec, Part
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.settings import parse_name
from surefoot.spec.text import quoted


class ScheduleApi:
    """The routes that list, set, pause, resume and delete schedules."""

    def __init__(self, view: ReadView, commits: CommitQueue, admission: Admission) -> None:
        self._view = view
        self._commits = commits
        self._admission = admission

    def endpoints(self) -> list[Endpoint]:
        changes = (("pause", _pause), ("resume", _resume), ("delete", delete_schedule))
        return [
            Endpoint("GET /v1/schedules", self._list, "List schedules.", list[ScheduleView]),
            Endpoint(
                "POST /v1/schedules/{name}",
                self._set,
                "Make or replace a schedule. The body is a submission.",
                ScheduleView,
                Recurrence,
                Lines((BatchSpec, Part)),
            ),
            *(
                Endpoint(
                    f"POST /v1/schedules/{{name}}/{action}",
                    partial(self._change, action, change),
                    f"Do what `surefoot schedule {action}` does.",
                    ScheduleView,
                    ProjectQuery,
                )
                for action, change in changes
            ),
        ]

    async def _list(self, request: Request) -> Response:
        permissions, schedules = (
            permissions_of(request, self._view.ledger),
            self._view.state.schedules,
        )
        return as_json(
            [_schedule_view(each) for each in schedules.values() if permissions.sees(each.project)]
        )

    async def _set(self, request: Request) -> Response:
        name, rule = parse_name(request.path_params["name"]), query_of(request, Recurrence)
        caller = caller_of(request)
        await read_body(request, limits.MAX_SCHEDULE_BYTES, lines := io.BytesIO())
        submission = await self._admission.read(request, lines)
        spec, project = submission.spec, submission.project
        given = {"--after": spec.after, "--key": spec.key, "--into": spec.into is not None}
        if flags := [flag for flag, value in given.items() if value]:
            raise BadInput(f"{' and '.join(flags)} cannot be used with a schedule.")

        def decide(tx: Transaction) -> ScheduleView:
            state = tx.state
            own = {each.name: each for each in state.schedules.values() if each.project == project}
            if name not in own and len(own) >= limits.MAX_SCHEDULES_PER_PROJECT:
                raise TooLarge(f"project {project} has {len(own)} schedules, which is the limit.")
            submit.check(tx, submission)
            submit.check_inputs(submission, submission.parts())
            before = own.get(name)
            schedule = Schedule(
                before.id if before else state.next_id(),
                project,
                name,
                submission.owner,
                rule,
                ScheduleProgress(None),
            )
            _resume(tx, schedule)
            if before:
                schedule.progress.last_batch = before.progress.last_batch
            state.schedules[schedule.id] = schedule
            _save(tx.ledger, schedule, submission, caller.role, lines.getvalue())
            return _schedule_view(schedule)

        return as_json(await administer(self._commits, request, "schedule set", decide, _in_words))

    async def _change(
        self, action: str, change: Callable[[Transaction, Schedule], None], request: Request
    ) -> Response:
        permissions, name = (
            permissions_of(request, self._view.ledger),
            request.path_params["name"],
        )
        project = query_of(request, ProjectQuery).project or permissions.default_project()
        permissions.must_work_in(project)

        def decide(tx: Transaction) -> ScheduleView:
            for schedule in tx.state.schedules.values():
                if (schedule.project, schedule.name) == (project, name):
                    change(tx, schedule)
                    tx.ledger.schedules.save_progress(schedule)
                    return _schedule_view(schedule)
            raise NotFound(
                f"project {quoted(project)} has no schedule {quoted(name)}. "
                "Next: surefoot schedule list"
            )

        event = f"schedule {action}"
        return as_json(await administer(self._commits, request, event, decide, _in_words))


def _save(
    ledger: LedgerWriter, schedule: Schedule, submission: Submission, role: str, lines: bytes
) -> None:
    inputs = list(submission.stored_inputs(submission.parts()))
    is_remote = submission.spec.context.submitter is SubmitterMode.REMOTE
    saved = ScheduledSubmissionRow(role, is_remote, lines)
    ledger.schedules.save(schedule, saved, inputs)
    holder = Holder("schedule", schedule.id, schedule.project)
    ledger.objects.replace_references(holder, (file.digest for file in inputs))


def _pause(_tx: Transaction, schedule: Schedule) -> None:
    schedule.progress.next_at = None


def _resume(tx: Transaction, schedule: Schedule) -> None:
    """Set the schedule's next time from now. Times during the pause do not count as missed."""
    progress = schedule.progress
    if progress.next_at is None:
        progress.next_at = recurring.next_time(
            schedule, max(tx.state.wall, progress.last_due_at or 0)
        )
    if progress.next_at is None:
        raise BadInput(f"{quoted(schedule.rule.cron)} matches no time in the future.")


def delete_schedule(tx: Transaction, schedule: Schedule) -> None:
    del tx.state.schedules[schedule.id]
    tx.ledger.objects.delete_references("schedule", schedule.id)
    tx.ledger.schedules.delete(schedule.id)


def _schedule_view(schedule: Schedule) -> ScheduleView:
    progress = ScheduleProgress(*astuple(schedule.progress))
    return ScheduleView(schedule.project, schedule.name, schedule.owner, schedule.rule, progress)


def _in_words(view: ScheduleView) -> str:
    return f"{view.name} in {view.project}"
