"""Turn the filters of the Queue page into selectors, to list the jobs or to act on them."""

from collections.abc import Sequence

import msgspec

from surefoot.core.jobs.useful_actions import FOR_WHOLE_STEPS, STATES_CHANGED
from surefoot.errors import BadInput
from surefoot.protocol.selection import QueuedJob, SelectionQuery
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, Action, JobState
from surefoot.spec.moments import parse_moment
from surefoot.spec.text import quoted

_NAMED_STATES: dict[str, Sequence[JobState]] = {
    "": UNFINISHED,
    "unsuccessful": UNSUCCESSFUL,
    "any": tuple(JobState),
}


class QueueFilters(msgspec.Struct):
    """The filters as the reader typed them. An empty `state` means the unfinished jobs."""

    user: str = ""
    project: str = ""
    name: str = ""
    node: str = ""
    state: str = ""
    since: str = ""
    older_than: str = ""

    def states(self) -> Sequence[JobState]:
        if self.state in _NAMED_STATES:
            return _NAMED_STATES[self.state]
        try:
            return [JobState(each) for each in self.state.split(",")]
        except ValueError:
            raise BadInput(f"{quoted(self.state)} is not the state of a job.") from None

    def to_list(self, now: float) -> SelectionQuery:
        """Return the selectors of the jobs that the page lists."""
        since = _moment("Since", self.since, now)
        before = _moment("Older than", self.older_than, now)
        if since is not None and before is not None and since >= before:
            raise BadInput('no time is both later than "Since" and earlier than "Older than".')
        return SelectionQuery(
            user=self.user.strip() or None,
            project=self.project.strip() or None,
            name=self.name or None,
            node=self.node.strip() or None,
            state=",".join(self.states()),
            since=since,
            before=before,
        )

    def allow(self, action: Action) -> bool:
        """Return whether `action` can be applied to exactly the jobs that match."""
        if action in FOR_WHOLE_STEPS:
            selects_single_jobs = self.node.strip() or self.since or self.older_than
            return self._has_every_unfinished_state() and not selects_single_jobs
        return any(state in STATES_CHANGED[action] for state in self.states())

    def to_change(self, action: Action, now: float) -> SelectionQuery:
        """Return the selectors with which to apply `action` to the jobs that match."""
        if not self.allow(action):
            raise BadInput(f"{action} cannot be applied to the jobs that these filters select.")
        query = self.to_list(now)
        query.name = query.name or "*"  # The API refuses an action that has no selector.
        if STATES_CHANGED[action] == UNFINISHED and self._has_every_unfinished_state():
            query.state = None  # Act on whole steps, so that a cancelled batch still cleans up.
        elif action is Action.RETRY and self.state == "any":
            query.state = JobState.FAILED  # Nobody asked to undo what was cancelled or skipped.
        else:
            query.state = ",".join(each for each in self.states() if each in STATES_CHANGED[action])
        return query

    def can_change(self, action: Action, job: QueuedJob) -> bool:
        """Return whether applying `action` to all the jobs that match would change `job`."""
        if action in FOR_WHOLE_STEPS and job.is_paused != (action is Action.RESUME):
            return False
        if action is Action.RETRY and self.state == "any" and job.state is not JobState.FAILED:
            return False
        return self.allow(action) and job.may_steer and job.state in STATES_CHANGED[action]

    def _has_every_unfinished_state(self) -> bool:
        return set(UNFINISHED) <= set(self.states())


def _moment(field: str, text: str, now: float) -> float | None:
    try:
        return parse_moment(text, now) if text.strip() else None
    except BadInput as error:
        raise BadInput(f"{field}: {error}") from None
