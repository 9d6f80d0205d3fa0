"""Submit each schedule's batch when it is due."""

import io
import time
from functools import partial

from msgspec.structs import replace

from surefoot.core.model.changes import Effects
from surefoot.core.model.schedules import Schedule
from surefoot.core.model.state import State
from surefoot.core.scheduling import recurring
from surefoot.core.scheduling.recurring import ScheduleDecision
from surefoot.errors import BadInput, Forbidden
from surefoot.ledger.addresses import resolve
from surefoot.protocol.states import Action
from surefoot.protocol.views import Steer
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches import control, submit
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.caller import ANONYMOUS, Caller
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.endpoint import PEOPLE
from surefoot.server.transaction import Transaction
from surefoot.spec.cron import local_time
from surefoot.spec.modes import SubmitterMode

_PAUSE_AFTER_FAILURE_SECONDS = 10.0


class ScheduleRunner:
    """Checks the schedules after each commit, and runs those that are due."""

    def __init__(self, commits: CommitQueue) -> None:
        self._commits = commits
        self._not_before: dict[int, float] = {}
        """The earliest time to try each schedule again.

        After a failed round, a schedule that may have caused the failure is left out for a while.
        """
        self._posted: list[int] = []

    def on_committed(self, _effects: Effects, state: State) -> None:
        self._posted = [
            each.id
            for each in state.schedules.values()
            if _is_due(state, each) and self._not_before.get(each.id, 0) < time.monotonic()
        ]
        for id_ in self._posted:
            self._commits.post(partial(_run_by_id, id_))

    def on_reloaded(self) -> None:
        until = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
        self._not_before |= dict.fromkeys(self._posted, until)


def _run_by_id(id_: int, tx: Transaction) -> None:
    tx.save()
    if schedule := tx.state.schedules.get(id_):
        run_if_due(tx, schedule)


def _is_due(state: State, schedule: Schedule) -> bool:
    return recurring.is_due(schedule, state.wall, schedule.progress.last_batch in state.batches)


def run_if_due(tx: Transaction, schedule: Schedule) -> None:
    state = tx.state
    if not _is_due(state, schedule):
        return
    progress, previous = schedule.progress, schedule.progress.last_batch
    decision = recurring.decide(schedule, state.wall, previous in state.batches)
    if decision.outcome == "submitted":
        try:
            progress.last_batch = _submit(tx, schedule, decision.due_at)
            progress.last_submitted_at, message = state.wall, f"batch {progress.last_batch}"
        except (BadInput, Forbidden) as error:
            decision, message = ScheduleDecision("refused", decision.due_at), str(error)
    elif decision.outcome == "missed":
        message = "no server was running"
    else:
        message = f"batch {previous} had not ended"
    if recurring.replaces_last_batch(schedule, decision, state.wall):
        scope = resolve(tx.ledger, str(previous))
        control.apply(tx, Action.CANCEL, scope, Steer(), None, _actor(schedule))
    recurring.record(schedule, decision, message)
    tx.ledger.schedules.save_progress(schedule)
    state.effects.events.append(("schedule", schedule.name, decision.outcome, message))


def _submit(tx: Transaction, schedule: Schedule, due_at: float) -> int:
    state, ledger, owner = tx.state, tx.ledger, schedule.owner
    saved = ledger.schedules.submission(schedule.id)
    is_remote = saved.submitter is SubmitterMode.REMOTE
    role = _present_role(tx, owner, saved.role) if is_remote else saved.role
    Permissions(ledger, Caller(role, user=owner)).must_submit(schedule.project)
    submission = Submission(io.BytesIO(saved.lines), saved.submitter)
    when = local_time(due_at, schedule.rule.zone)
    variables = submission.spec.context.environment | {"SUREFOOT_SCHEDULED_AT": when.isoformat()}
    context = replace(submission.spec.context, environment=variables)
    submission.spec = replace(
        submission.spec, project=schedule.project, context=context, fingerprint=None
    )
    submission.owner = owner
    batch, _ = submit.submit(tx, submission, f"/schedule/{schedule.id}/{due_at}")
    if batch in state.batches:
        message = f"by {schedule.name}, for {when}"
        state.record(state.batches[batch], "scheduled", message, who=_actor(schedule))
    return batch


def _present_role(tx: Transaction, owner: str, role_when_set: str) -> str:
    """Return the role with which a schedule submits, or raise if its owner has lost all access."""
    # Tokens without a user belong to different people, so only the same role stands for the owner.
    roles = (role_when_set,) if owner == ANONYMOUS else (role_when_set, *PEOPLE)
    for role in roles:
        if tx.ledger.tokens.user_has_one(owner, role, ANONYMOUS, tx.state.wall):
            return role
    # A user of single sign-on needs no token, as long as the provider confirms the user.
    identity = tx.ledger.identities.get(owner)
    if identity and identity.role:
        return identity.role
    raise Forbidden(f"{owner}, who set the schedule, no longer has a token.")


def _actor(schedule: Schedule) -> str:
    return f"schedule {schedule.name} of {schedule.owner}"
