"""Decide what nodes of an earlier release may do, and when an old keeper is replaced."""

from surefoot.core.jobs import attempts
from surefoot.core.model.entities import Attempt, Step
from surefoot.core.model.state import State
from surefoot.protocol.capabilities import Capability
from surefoot.protocol.link import JobFiles
from surefoot.spec import url_access
from surefoot.spec.limits import MAX_COPIED_BYTES

NEWER_SCHEMES = ("gs://", "az://")
"""The starts of the URLs that release 0.1 cannot open."""


def needed_for(files: JobFiles, secrets: tuple[str, ...]) -> tuple[str, ...]:
    """List the capabilities that an agent needs to stage these files in a job's own directory."""
    needed = []
    relative = (file for file in files.inputs if not file.path.startswith("/"))
    # Release 0.1 stages such inputs as symlinks, which can give a job a wrong result.
    if files.placements or any(file.in_place or file.size > MAX_COPIED_BYTES for file in relative):
        needed.append(Capability.REAL_INPUTS.value)
    urls = [file.url for file in files.inputs if file.url]
    if urls and (url_access.names_among(secrets) or any(u.startswith(NEWER_SCHEMES) for u in urls)):
        needed.append(Capability.CLOUD_BUCKETS.value)
    return tuple(needed)


def require(state: State, step: Step, capabilities: tuple[str, ...]) -> None:
    """Keep a step's jobs and lookups off the nodes that lack any of these capabilities."""
    if not set(capabilities) <= set(step.hints.capabilities):
        step.hints.capabilities = tuple(sorted({*step.hints.capabilities, *capabilities}))
        state.queue.add(step)


def take_back_if_unable(state: State, attempt: Attempt, files: JobFiles) -> bool:
    """Take back an attempt that needs a capability that its node lacks, and return True if so.

    The whole step is then kept off nodes that lack the capability. This cannot be checked earlier,
    because a job's files are known only when the job is handed out. The new constraint is not
    saved, because learning it again costs only one more attempt that is taken back.
    """
    step, has = attempt.job.step, attempt.node.traits.capabilities
    # An agent that has the later of the two capabilities also has the earlier one.
    if Capability.CLOUD_BUCKETS in has or not step.defined.workdir.is_own:
        return False
    needed = needed_for(files, step.settings.secrets)
    if set(needed) <= set(has):
        return False
    require(state, step, needed)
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
