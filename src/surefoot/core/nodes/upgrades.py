"""Decide what nodes of an earlier release may do, and when an old keeper is replaced."""

from surefoot.core.jobs import attempts
from surefoot.core.model.jobs import Attempt
from surefoot.core.model.state import State
from surefoot.protocol.capabilities import Capability
from surefoot.protocol.link import JobFiles
from surefoot.spec.limits import MAX_COPIED_BYTES


def needed_for(files: JobFiles) -> tuple[str, ...]:
    """List what an agent must be capable of, to give a job with its own directory these files."""
    relative = (file for file in files.inputs if not file.path.startswith("/"))
    # Release 0.1 gives a symlink for these, and a job can get a wrong result from that.
    if files.placements or any(file.in_place or file.size > MAX_COPIED_BYTES for file in relative):
        return (Capability.REAL_INPUTS.value,)
    return ()


def take_back_if_unable(state: State, attempt: Attempt, files: JobFiles) -> bool:
    """Keep a step off nodes like this one, if this job of it needs more than the node can do.

    A job's files are known only as it is handed out. What is learned here is not saved, because it
    costs one more refusal to learn it again.
    """
    step, has = attempt.job.step, attempt.node.traits.capabilities
    if (
        Capability.REAL_INPUTS in has
        or not step.has_own_workdir
        or not (needed := needed_for(files))
    ):
        return False
    step.fixed_constraints = step.fixed_constraints._replace(capabilities=needed)
    attempts.on_released(state, attempt)
    state.queue.add(step)
    return True


def retire_old_keepers(state: State) -> None:
    """Close a keeper that is older than its agent, once the jobs that it had at the upgrade end.

    Until then it takes new jobs too, so that one long job does not leave its machine idle. Its
    agent starts a new keeper when it has exited.
    """
    for node in state.nodes.values():
        if node.traits.has_old_keeper and node.takes_work and node.connection_id is not None:
            # Ids rise with time, and the token was given out when the new agent linked.
            node.closing = all(attempt > node.connection_id for attempt in node.attempts)
            if node.closing:
                state.record_node(node, "leaving", "its keeper is to be replaced by a newer one")
