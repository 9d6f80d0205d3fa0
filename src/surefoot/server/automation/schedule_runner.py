"""Submit each schedule's batch when it is due."""

import io
import time
from functools import partial

from msgspec.structs import replace

from surefoot.core.model.state import Effects, State
from surefoot.core.scheduling.recurring import Schedule, Verdict
from surefoot.errors import BadInput, Forbidden
from surefoot.ledger.job_queries import Reader
from surefoot.protocol import codec
from surefoot.protocol.states import Action
from surefoot.protocol.views import Steer
from surefoot.server.auth.permissions import Permissions
from surefoot.server.auth.tokens import ANONYMOUS, Caller
from surefoot.server.batches import control, submit
from surefoot.server.batches.submission import Submission
from surefoot.server.commit_loop import CommitLoop
from surefoot.spec.cron import local_time

_PAUSE_AFTER_FAILURE_SECONDS = 10.0


class ScheduleRunner:
    """Checks the schedules after each commit, and runs those that are due."""

    def __init__(self, commits: CommitLoop) -> None:
        self._commits = commits
        self._not_before: dict[int, float] = {}
        """The earliest time to try each schedule again.

        After a failed round, a schedule that may have caused the failure is left out for a while.
        """
        self._posted: list[int] = []
        commits.listeners.append(self)

    def on_committed(self, _effects: Effects) -> None:
        state = self._commits.state
        self._posted = [
            each.id
            for each in state.schedules.values()
            if _is_due(state, each) and self._not_before.get(each.id, 0) < time.monotonic()
        ]
        for id_ in self._posted:
            self._commits.post(partial(self._fire, id_))

    def on_reloaded(self) -> None:
        until = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
        self._not_before |= dict.fromkeys(self._posted, until)

    def _fire(self, id_: int, state: State) -> None:
        self._commits.save()
        if schedule := state.schedules.get(id_):
            fire_if_due(self._commits.reader, state, schedule)


def _is_due(state: State, schedule: Schedule) -> bool:
    return schedule.is_due(state.wall, schedule.progress.last_batch in state.batches)


def fire_if_due(reader: Reader, state: State, schedule: Schedule) -> None:
    if not _is_due(state, schedule):
        return
    progress, previous = schedule.progress, schedule.progress.last_batch
    verdict = schedule.judge(state.wall, previous in state.batches)
    if verdict.outcome == "submitted":
        try:
            progress.last_batch = _submit(reader, state, schedule, verdict.due_at)
            progress.last_submitted_at, message = state.wall, f"batch {progress.last_batch}"
        except (BadInput, Forbidden) as error:
            verdict, message = Verdict("refused", verdict.due_at), str(error)
    elif verdict.outcome == "missed":
        message = "no server was running"
    else:
        message = f"batch {previous} had not ended"
    if schedule.replaces(verdict, state.wall):
        control.steer(reader, Action.CANCEL, reader.resolve(str(previous)), Steer(), None, state)
    schedule.note(verdict, message)
    reader.database.all("save_schedule_progress", id=schedule.id, progress=codec.encode(progress))
    state.effects.events.append(("schedule", schedule.name, verdict.outcome, message))


def _submit(reader: Reader, state: State, schedule: Schedule, due_at: float) -> int:
    database, owner = reader.database, schedule.owner
    role, is_foreign, lines = database.one("schedule_submission", id=schedule.id)
    if is_foreign and not database.one("has_token", owner=owner, role=role, nobody=ANONYMOUS):
        raise Forbidden(f"{owner}, who set it, no longer has a token.")
    Permissions(database, Caller(role, user=owner)).must_submit(schedule.project)
    submission, when = (
        Submission(io.BytesIO(lines), bool(is_foreign)),
        local_time(due_at, schedule.rule.zone),
    )
    variables = submission.spec.context.environment | {"SUREFOOT_SCHEDULED_AT": when.isoformat()}
    context = replace(submission.spec.context, environment=variables)
    submission.spec = replace(
        submission.spec, project=schedule.project, context=context, fingerprint=None
    )
    submission.owner = owner
    batch, _ = submit.submit(reader, submission, f"/schedule/{schedule.id}/{due_at}", state)
    if batch in state.batches:
        state.record(state.batches[batch], "scheduled", f"by {schedule.name}, for {when}")
    return batch
