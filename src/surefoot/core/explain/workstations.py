"""Explain a job that waits for a workstation, or that workstations have evicted."""

from collections.abc import Iterable
from math import inf

from surefoot.core.explain.nodes import NODES_SHOWN
from surefoot.core.model.entities import Node
from surefoot.protocol.states import NodeState, Reason
from surefoot.protocol.views import JobView, Why
from surefoot.spec.limits import MAX_EVICTIONS_PER_JOB
from surefoot.spec.text import counted
from surefoot.spec.units import format_seconds


def why_off_duty(subject: str, suitable: Iterable[Node]) -> Why | None:
    """Explain a wait for the `suitable` nodes that are off duty, or return None if none is."""
    waiting_for = [
        (node.id, node.contact.off_duty)
        for node in suitable
        if node.contact.off_duty and node.shown_state is NodeState.OFF_DUTY
    ]
    if not waiting_for:
        return None
    # A node whose idle command is broken comes last, because waiting for that node does not help.
    waiting_for.sort(key=lambda n: (n[1].reason is Reason.IDLE_CHECK_FAILED, n[1].until or inf))
    first, *others = (f"node {id_} is off duty: {why.evidence}" for id_, why in waiting_for)
    message = f"{subject} is waiting for a workstation, and {first}."
    node_id, off_duty = waiting_for[0]
    if off_duty.reason is Reason.IDLE_CHECK_FAILED:
        hint = f"correct the agent's --when-idle command on node {node_id}"
        return Why(Reason.IDLE_CHECK_FAILED, message, others[:NODES_SHOWN], hint)
    return Why(Reason.OFF_DUTY, message, others[:NODES_SHOWN], "surefoot nodes")


def evictions_in_words(job: JobView, counted_evictions: int) -> list[str]:
    """Say how often an unfinished job was evicted, and how near it is to the limit."""
    if not counted_evictions:
        return []
    stopped = [each for each in job.attempts if each.reason in (Reason.EVICTED, Reason.INTERRUPTED)]
    longest = max((each.seconds or 0.0 for each in stopped[-counted_evictions:]), default=0.0)
    return [
        f"it was evicted {counted(counted_evictions, 'time')} without saving a new checkpoint, "
        f"after running for at most {format_seconds(longest)}. Evictions use no retries, but a job "
        f"fails after {MAX_EVICTIONS_PER_JOB} of them"
    ]
