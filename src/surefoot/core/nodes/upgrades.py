"""Decide what nodes of an earlier release may do, and when an old keeper is replaced."""

from surefoot.core.jobs import attempts
from surefoot.core.model.entities import Attempt
from surefoot.core.model.state import State
from surefoot.protocol.capabilities import Capability
from surefoot.protocol.link import JobFiles
from surefoot.spec.limits import MAX_COPIED_BYTES


def needed_for(files: JobFiles) -> tuple[str, ...]:
    """List the capabilities that an agent needs to stage these files in a job's own directory."""
    relative = (file for file in files.inputs if not file.path.startswith("/"))
    # Release 0.1 stages such inputs as symlinks, which can give a job a wrong result.
    if files.placements or any(file.in_place or file.size > MAX_COPIED_BYTES for file in relative):
        return (Capability.REAL_INPUTS.value,)
    return ()


def take_back_if_unable(state: State, attempt: Attempt, files: JobFiles) -> bool:
    """Take back an attempt that needs a capability that its node lacks, and return True if so.

    The whole step is then kept off nodes that lack the capability. This cannot be checked earlier,
    because a job's files are known only when the job is handed out. The new constraint is not
    saved, because learning it again costs only one more attempt that is taken back.
    """
    step, has = attempt.job.step, attempt.node.traits.capabilities
    if (
        Capability.REAL_INPUTS in has
        or not step.defined.workdir.is_own
        or not (needed := needed_for(files))
    ):
        return False
    step.hints.capabilities = needed
    attempts.on_released(state, attempt)
    state.queue.add(step)
    return True


def retire_old_keepers(state: State) -> None:
    """Close each keeper that is older than its agent, once its jobs from before the upgrade end.

    Until then the keeper also takes new jobs, so that one long job does not leave its machine idle.
    The agent starts a new keeper when the old keeper has exited.
    """
    for node in state.nodes.values():
        if (
            node.traits.has_old_keeper
            and node.accepts_jobs
            and node.contact.connection_id is not None
        ):
            # Ids increase with time, and `connection_id` was assigned when the new agent connected.
            node.derived.closing = all(
                attempt > node.contact.connection_id for attempt in node.attempts
            )
            if node.derived.closing:
                state.record_node(
                    node, "leaving", "its keeper is being replaced by a newer version"
                )
