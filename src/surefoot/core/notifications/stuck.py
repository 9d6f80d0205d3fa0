"""Decide whether a batch is stuck: nothing of it runs, and nothing will until somebody acts.

A job that waits behind other work is not stuck, and neither is a job that was paused on purpose.
The causes that count are the obstacles that `status` and `why` report.
"""

from surefoot.core.explain import pools, waiting
from surefoot.core.model.entities import Batch, Lane, Step
from surefoot.core.model.state import State
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import JobState, Reason
from surefoot.protocol.views import Why


def why_stuck(state: State, batch: Batch) -> Why | None:
    """Return the first obstacle of a batch that is stuck right now, or None for any other batch."""
    steps = [step for step in batch.steps if step.unfinished]
    if any(step.derived.assigned or step in state.pending.cache_to_check for step in steps):
        return None
    found: list[Why] = []
    if batch.unpublished:
        if not _has_no_publisher(state, batch):
            return None
        found.append(waiting.why_publishing(str(batch.id), has_publisher=False))
    # The steps of one lane wait for the same reason, and a batch may have thousands of them.
    blocked_lanes: set[Lane] = set()
    for step in steps:
        if step.saved.paused or step.lane in blocked_lanes:
            continue
        obstacles = waiting.obstacles(state, [step], None)
        if not obstacles and _is_about_to_run(state, step):
            return None
        if obstacles and step.lane and step.saved.counts[JobState.READY]:
            blocked_lanes.add(step.lane)
        found += obstacles
    return found[0] if found else None


def _is_about_to_run(state: State, step: Step) -> bool:
    """Return False if the step's unfinished jobs only wait for other jobs."""
    return (
        step.saved.counts[JobState.READY] > 0
        or any(step in lookup.waiting for lookup in state.pending.lookups.values())
        or any(job.status.reason is Reason.RETRY_DELAY for job in step.jobs.values())
    )


def _has_no_publisher(state: State, batch: Batch) -> bool:
    wanted = state.pending.publishers_wanted.get(batch.id)
    if wanted is None:
        return False
    why = pools.why_no_node_yet(state, str(batch.id), Resources(1), wanted)
    return why is None or why.reason not in (Reason.NODES_STARTING, Reason.POOL_FULL)
