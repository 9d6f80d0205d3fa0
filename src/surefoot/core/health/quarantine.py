"""Find the nodes that fail good jobs, quarantine them, and refund the retries that they used.

A failure is blamed on a node only if the same job then succeeds on another node, and that other
node seldom fails the step's jobs. So a batch of bad jobs does not quarantine any node.
"""

from collections.abc import Iterator

from surefoot.core.health import pool_health
from surefoot.core.model.entities import Attempt, Job, Node, Strike
from surefoot.core.model.nodes import Constraints
from surefoot.core.model.state import State
from surefoot.core.model.steps import Tally
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import NodeState, Reason
from surefoot.spec.text import counted

_STRIKES = 3
_MOST_STRIKES_KEPT = 10_000
_HOLD_SECONDS = 300.0
"""How long a retry waits for another node before it goes back to a node that keeps failing."""
REPORTED = (Reason.CHECK_FAILED, Reason.SCRATCH_FULL)
BLAMABLE = {
    *(Reason.EXIT_CODE, Reason.SIGNAL, Reason.TIMEOUT, Reason.IDLE_TIMEOUT, Reason.START_FAILED),
    *(Reason.COMMAND_NOT_FOUND, Reason.OUTPUT_MISSING, Reason.OUTPUT_INVALID, Reason.DISK_FULL),
}


def on_success(state: State, attempt: Attempt) -> None:
    node, job, step = attempt.node, attempt.job, attempt.job.step
    if node.hints.strikes:
        node.hints.strikes.clear()
    if not step.hints.tallies:
        return
    tally = step.hints.tallies.setdefault(node.id, Tally())
    tally.successes += 1
    if 2 * tally.failures <= tally.successes:
        for suspect in _suspects_for(job):
            suspect.hints.strikes[step.id, job.position].succeeded_on = node.id
            confirmed = [strike for strike in suspect.hints.strikes.values() if strike.succeeded_on]
            if (
                len(confirmed) >= _STRIKES
                and not suspect.traits.is_local
                and not suspect.saved.reason
            ):
                evidence = (
                    f"{counted(len(confirmed), 'job')} failed on this node and then succeeded "
                    f"elsewhere, for example on node {confirmed[0].succeeded_on}"
                )
                impose(state, suspect, Reason.FAILS_JOBS, evidence)


def on_failure(state: State, attempt: Attempt) -> None:
    node, job, step = attempt.node, attempt.job, attempt.job.step
    key, others = (step.id, job.position), [each for each in _suspects_for(job) if each is not node]
    step.hints.tallies.setdefault(node.id, Tally()).failures += 1
    # A job that has failed on two nodes is not evidence against either of them.
    if set(job.failed_on) - {node}:
        for each in (*others, node):
            each.hints.strikes.pop(key, None)
    elif key in node.hints.strikes:
        node.hints.strikes[key].failures += 1
    elif len(node.hints.strikes) < _MOST_STRIKES_KEPT:
        node.hints.strikes[key] = Strike(step, job.position)
        if len(node.hints.strikes) <= _STRIKES:
            node.hints.suspect_since = state.now
    if node not in job.failed_on:
        job.failed_on += (node,)


def _suspects_for(job: Job) -> Iterator[Node]:
    key = job.step.id, job.position
    return (
        node for node in job.failed_on if key in node.hints.strikes and node.saved.ended_at is None
    )


def avoiding_suspects(job: Job, constraints: Constraints) -> Constraints | None:
    """Return constraints that avoid the nodes that failed this job and have had no success since.

    Return None if there are no such nodes.
    """
    avoid = tuple(node.id for node in _suspects_for(job))
    return constraints._replace(avoided_nodes=avoid) if avoid else None


def should_wait(state: State, job: Job, demand: Resources, constraints: Constraints) -> bool:
    """Return whether a retry should wait for room on another node.

    While it waits, the rest of its step waits too.
    """
    is_suspect = any(
        len(node.hints.strikes) >= _STRIKES and state.now - node.hints.suspect_since < _HOLD_SECONDS
        for node in _suspects_for(job)
    )
    return is_suspect and any(
        len(node.hints.strikes) < _STRIKES
        and not (node.is_out_of_service or node.contact.off_duty)
        and node.suits(demand, constraints)
        for node in state.nodes.values()
        if node.saved.state is not NodeState.UNREACHABLE
    )


def refund_in_words(node: Node, failures: int) -> str:
    return (
        f"{counted(failures, 'failure')} on node {node.id} will not count against retries, because "
        "that node is quarantined"
    )


def impose(state: State, node: Node, reason: Reason, evidence: str, output: str = "") -> None:
    if node.saved.reason:
        return
    node.saved.reason, node.saved.evidence = reason, evidence
    state.record_node(node, NodeState.QUARANTINED, evidence, output=output or None)
    state.pending.nodes_to_refund.append(node)
    if launch := state.launch_of(node):
        launch.needed_at = state.now
        state.record_pool(launch.pool, NodeState.QUARANTINED, f"node {node.id}: {evidence}")
        pool_health.on_failed(state, launch, evidence)


def lift(state: State, node: Node, cause: str, who: str | None = None) -> None:
    if node.saved.reason:
        node.saved.reason = node.saved.evidence = None
        node.hints.strikes.clear()
        state.record_node(node, "resumed", cause, who=who)
        if launch := state.launch_of(node):
            launch.pool.avoided_until.pop(launch.host or "", None)
