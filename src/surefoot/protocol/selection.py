"""The query and the replies with which batches and jobs are selected across batches.

`docs/queue.md` defines what each selector means.
"""

from collections import Counter
from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.protocol.queries import AddressQuery
from surefoot.protocol.states import Action, JobState
from surefoot.protocol.views import JobView, Status

ACTIONS_WITH_SELECTORS = (Action.CANCEL, Action.PAUSE, Action.RESUME, Action.RETRY, Action.REQUEUE)
_Name = Annotated[str, Meta(min_length=1, max_length=1000)]
_Time = Annotated[float, Meta(ge=-1e12, le=1e12)]
_Number = Annotated[int, Meta(ge=0, le=1 << 53)]


class SelectionQuery(AddressQuery):
    """The selectors. A job or a batch must match all of those that are given."""

    addresses: str | None = None
    """A comma-separated list. Without it, every batch that the caller may see is searched."""
    user: _Name | None = None
    project: _Name | None = None
    name: _Name | None = None
    """A pattern for the whole name of a batch, with `*`, `?` and `[...]`."""
    node: _Name | None = None
    """A node's id, or the name of one or more nodes."""
    state: _Name | None = None
    """A comma-separated list of states."""
    cause: _Name | None = None
    """The `id` of a cause in a status. Only the list of jobs and `retry` take this selector."""
    since: _Time | None = None
    """Seconds since 1970, like `before`."""
    before: _Time | None = None

    @property
    def reaches_across_batches(self) -> bool:
        """Whether there is any selector other than addresses, `where` and `state`."""
        given = (self.user, self.project, self.name, self.node, self.since, self.before)
        return any(each is not None for each in (*given, self.cause))

    @property
    def has_selectors(self) -> bool:
        return self.reaches_across_batches or self.state is not None


class BatchSelectionQuery(SelectionQuery):
    """The selectors, and the largest number of ended batches to list."""

    limit: _Number = 20


class SelectedBatches(msgspec.Struct):
    """Every unfinished batch that matches, and the newest ended ones, oldest first."""

    batches: list[Status]
    has_more: bool
    """True if the limit left out older batches that match."""


class SelectedJob(JobView, kw_only=True):
    """A job, with the facts that tell it apart from the jobs of other batches."""

    user: str
    project: str
    batch_name: str
    at: float
    """When the job ended or started, or else when its batch was submitted."""
    cause: str | None
    """Why the job did not succeed, in words."""
    error: str | None = None
    """The error message of a failed job, as far as the jobs with the same cause share it."""


class QueuedJob(SelectedJob, kw_only=True):
    """A job, with the facts that decide which actions the caller can apply to it."""

    may_steer: bool
    is_paused: bool
    """True if the job is unfinished, and its step is paused."""


class SelectionPageQuery(SelectionQuery):
    """The selectors, and the cursor from the previous page."""

    cursor: str = ""


class SelectionPage(msgspec.Struct):
    """One page of the jobs that match. The jobs of the newest batch come first."""

    jobs: list[QueuedJob]
    cursor: str | None


class StepPreview(msgspec.Struct, kw_only=True):
    """The jobs of one step that an action applies to."""

    name: str
    user: str
    jobs: int
    examples: list[str]
    """The addresses of the first few jobs."""
    positions: list[tuple[_Number, _Number]]
    """Each pair is a start and a stop. The first job of a step has the position 0."""


class JobsOfUser(msgspec.Struct):
    """A number of jobs that one user submitted."""

    user: str | None
    """None stands for the users of projects that the caller may not see."""
    jobs: int


class BatchPreview(msgspec.Struct, kw_only=True):
    """What an action would do to one batch. Send it back to do that, and nothing more."""

    id: int
    name: str
    project: str
    submitted_at: float
    jobs: int
    steps: list[StepPreview]
    states: list[JobState] = []
    """If there are any, the action leaves alone a job that is no longer in one of these states."""
    node: _Name | None = None
    """If there is one, the action leaves alone a job that is no longer on this node."""
    cause: _Name | None = None
    """If there is one, the action leaves alone a job that no longer has this cause."""
    is_whole_batch: bool = False
    """True if a cancel counts as that of the batch, so that its `always` steps still run."""
    warnings: list[str] = []
    would_skip: list[JobsOfUser] = []
    """For a cancel, the other jobs that depend on these, in this batch and in later batches."""


class ActionPreview(msgspec.Struct):
    """What an action would do, for each batch that it would change."""

    caller: str
    batches: list[BatchPreview]
    left_out: str | None = None
    """A sentence about the matching jobs that the caller may see, but may not change."""

    def jobs_by_user(self) -> Counter[str]:
        """Count the jobs that the action would change, by the user who submitted them."""
        counts: Counter[str] = Counter()
        for batch in self.batches:
            for step in batch.steps:
                counts[step.user] += step.jobs
        return +counts

    def skipped_by_user(self) -> Counter[str]:
        """Count the jobs that would be skipped, because they depend on the cancelled jobs."""
        counts: Counter[str] = Counter()
        for batch in self.batches:
            for each in batch.would_skip:
                counts[each.user or "in other projects"] += each.jobs
        return counts

    def in_order_for(self, action: Action) -> list[BatchPreview]:
        """List the batches in the order in which to apply `action` to them."""
        # A cancel or a pause starts with the newest batch. Otherwise a later batch would start in
        # the room that an earlier one has left, or be skipped because it waits for the earlier one.
        is_newest_first = action in (Action.CANCEL, Action.PAUSE)
        return sorted(self.batches, key=lambda batch: batch.id, reverse=is_newest_first)


def verb_of(action: Action) -> str:
    return "stop and requeue" if action is Action.REQUEUE else action.value
