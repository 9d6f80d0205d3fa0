"""Find the nodes that fail good jobs, quarantine them, and refund the retries that they used.

A failure is blamed on a node only if the same job then succeeds on another node, and that other
node seldom fails the step's jobs. So a batch of bad jobs does not quarantine any node.
"""

from collections.abc import Iterator

from surefoot.core.model.jobs import Attempt, Job, Tally
from surefoot.core.model.nodes import Constraints, Node, Strike
from surefoot.core.model.state import State
from surefoot.core.pools import health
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
    if node.strikes:
        node.strikes.clear()
    if not step.tallies:
        return
    tally = step.tallies.setdefault(node, Tally())
    tally.successes += 1
    if 2 * tally.failures <= tally.successes:
        for suspect in _struck_by(job):
            suspect.strikes[step.id, job.position].cured_on = node.id
            cured = [strike for strike in suspect.strikes.values() if strike.cured_on]
            if len(cured) >= _STRIKES and not suspect.traits.is_local and not suspect.reason:
                evidence = (
                    f"{counted(len(cured), 'job')} failed on this node and then succeeded "
                    f"elsewhere, for example on node {cured[0].cured_on}"
                )
                impose(state, suspect, Reason.FAILS_JOBS, evidence)


def on_failure(state: State, attempt: Attempt) -> None:
    node, job, step = attempt.node, attempt.job, attempt.job.step
    key, others = (step.id, job.position), [each for each in _struck_by(job) if each is not node]
    step.tallies.setdefault(node, Tally()).failures += 1
    # A job that has failed on two nodes is not evidence against either of them.
    if set(job.failed_on) - {node}:
        for each in (*others, node):
            each.strikes.pop(key, None)
    elif key in node.strikes:
        node.strikes[key].failures += 1
    elif len(node.strikes) < _MOST_STRIKES_KEPT:
        node.strikes[key] = Strike(step, job.position)
        if len(node.strikes) <= _STRIKES:
            node.suspect_since = state.now
    if node not in job.failed_on:
        job.failed_on += (node,)


def _struck_by(job: Job) -> Iterator[Node]:
    key = job.step.id, job.position
    return (node for node in job.failed_on if key in node.strikes and node.ended_at is None)


def elsewhere(job: Job, constraints: Constraints) -> Constraints | None:
    """Return constraints that avoid the nodes that failed this job and have had no success since.

    Return None if there are no such nodes.
    """
    avoid = tuple(node.id for node in _struck_by(job))
    return constraints._replace(avoid=avoid) if avoid else None


def should_wait(state: State, job: Job, demand: Resources, constraints: Constraints) -> bool:
    """Return whether a retry should wait for room on another node.

    While it waits, the rest of its step waits too.
    """
    is_suspect = any(
        len(node.strikes) >= _STRIKES and state.now - node.suspect_since < _HOLD_SECONDS
        for node in _struck_by(job)
    )
    return is_suspect and any(
        len(node.strikes) < _STRIKES and not node.is_held_back and node.suits(demand, constraints)
        for node in state.nodes.values()
        if node.state is not NodeState.UNREACHABLE
    )


def refund_in_words(node: Node, failures: int) -> str:
    return (
        f"{counted(failures, 'failure')} on node {node.id} will not count against retries, because "
        "that node is quarantined"
    )


def impose(state: State, node: Node, reason: Reason, evidence: str, output: str = "") -> None:
    if node.reason:
        return
    node.reason, node.evidence = reason, evidence
    state.record_node(node, NodeState.QUARANTINED, evidence, output=output or None)
    state.quarantined.append(node)
    if launch := node.launch:
        launch.needed_at = state.now
        state.record_pool(launch.pool, NodeState.QUARANTINED, f"node {node.id}: {evidence}")
        health.on_failed(state, launch, evidence)


def lift(state: State, node: Node, cause: str) -> None:
    if node.reason:
        node.reason = node.evidence = None
        node.strikes.clear()
        state.record_node(node, "resumed", cause)
        if node.launch:
            node.launch.pool.avoided_until.pop(node.launch.host or "", None)
