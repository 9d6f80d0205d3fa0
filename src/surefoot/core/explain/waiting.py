"""Explain the state of unfinished jobs, from the reasons that placement recorded."""

from collections import Counter
from collections.abc import Sequence

from surefoot.core.explain import pools
from surefoot.core.explain.quotas import is_out_of_reach, why_held
from surefoot.core.model.jobs import CHECKING, UPSTREAM, Attempt, BlockedReason, Job, Step
from surefoot.core.model.nodes import Constraints, Node
from surefoot.core.model.state import State
from surefoot.core.scheduling.constraints import constraints_of_job
from surefoot.protocol.capabilities import FIRST_VERSION, NEEDED_FOR
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import JobState, NodeState, Reason
from surefoot.protocol.views import Why
from surefoot.spec import urls
from surefoot.spec.text import counted, quoted
from surefoot.spec.units import format_bytes, format_cpus, format_seconds

_NO_NODE = (Reason.NO_NODE_FITS, Reason.NO_NODES)
_OBSTACLES = (
    *_NO_NODE,
    Reason.NODE_IMPAIRED,
    Reason.POOL_PAUSED,
    Reason.ENGINE_ERROR,
    Reason.BUDGET,
)
_NODES_SHOWN = _OBSTACLES_SHOWN = 5


def obstacles(state: State, steps: list[Step], publishing: Why | None) -> list[Why]:
    """List the reasons for waiting that will not go away unless somebody acts."""
    waiting = [step for step in steps if step.counts[JobState.READY]]
    whys = [_why_queued(state, step, step.address) for step in waiting]
    held = [w for s, w in zip(waiting, whys, strict=True) if is_out_of_reach(state, s)]
    asking = (
        why_asking(state, step, step.address)
        for step in steps[:_OBSTACLES_SHOWN]
        if state.questions
    )
    whys += filter(None, asking)
    whys += [publishing] if publishing else []
    return [why for why in whys if why.reason in _OBSTACLES or why in held][:_OBSTACLES_SHOWN]


def why_step(state: State, step: Step, subject: str) -> Why:
    """Explain a step by a job that is not running, or by a running job if all are running."""
    if step.counts[JobState.READY] > 0 and not step.cancelled:
        return _why_queued(state, step, subject)
    job = min(
        step.jobs.values(),
        key=lambda job: (job.status in (UPSTREAM, CHECKING), job.attempt is not None),
    )
    return why_job(state, step, job, subject)


def why_publishing(subject: str, has_publisher: bool, needs: Sequence[str] = ()) -> Why:
    """Explain why outputs have not been published yet.

    `needs` lists the capabilities that a node must have to publish these outputs.
    """
    if not has_publisher:
        message = (
            f"{subject} has outputs to publish, but no connected node is able to publish them."
        )
        evidence = [f"an agent must be newer than {FIRST_VERSION} {NEEDED_FOR[n]}" for n in needs]
        return Why(Reason.NO_NODES, message, evidence, f"surefoot get {subject}")
    message = f"{subject} has succeeded, and its outputs are being published."
    return Why(Reason.PUBLISHING, message, [], f"surefoot wait {subject}")


def why_job(state: State, step: Step, job: Job | None, subject: str) -> Why:
    if job and job.attempt:
        return _why_assigned(state, job.attempt, subject)
    if job and job.status.reason is Reason.RETRY_DELAY and not step.paused:
        return Why(
            Reason.RETRY_DELAY,
            f"{subject} is waiting to be retried in {format_seconds(job.ready_at - state.now)}.",
            [f"it has used {job.failures} of {step.settings.retries} retries"],
            f"surefoot history {subject}",
        )
    if job and (job.is_moved or job.input_bytes) and not step.paused:
        constraints, demand = constraints_of_job(state, job), step.demand(job)
        has_node = any(n.takes_work and n.suits(demand, constraints) for n in state.nodes.values())
        wait = BlockedReason(
            Reason.NODES_BUSY if has_node else Reason.NO_NODE_FITS, demand, constraints=constraints
        )
        why = _why_queued(state, step, subject, wait)
        if job.is_moved:
            lost = f"the job was lost {counted(job.losses, 'time')}"
            why.evidence.insert(0, f"{lost}, so it now needs a node that is not preemptible")
        return why
    return _why_queued(state, step, subject)


def why_node(node: Node) -> Why:
    if node.reason:
        message = f"node {node.id} is {node.shown_state}."
        has_story = node.state not in (NodeState.STOPPED, NodeState.LOST)
        hint = f"surefoot node logs {node.id}" if has_story else None
        return Why(node.reason, message, [node.evidence or ""], hint)
    if node.impaired_by:
        return Why(
            Reason.NODE_IMPAIRED, f"node {node.id} {node.impaired_by}.", [], "surefoot doctor"
        )
    reasons = {
        NodeState.READY: Reason.RUNNING,
        NodeState.UNREACHABLE: Reason.NO_CONTACT,
        NodeState.DRAINING: Reason.DRAINING,
    }
    reason = reasons.get(node.shown_state, Reason.STARTING)
    message, evidence = f"node {node.id} is {node.shown_state}.", [_node_in_words(node)]
    if node.launch and node.launch.retiring:
        evidence.append(f"it is being shut down, because {node.launch.retiring}")
    return Why(reason, message, evidence, _next_for(node))


def _next_for(node: Node) -> str:
    return f"surefoot node {'resume' if node.draining or node.reason else 'logs'} {node.id}"


def _why_assigned(state: State, attempt: Attempt, subject: str) -> Why:
    node = attempt.node
    evidence = [f"attempt {attempt.number} has {attempt.demand}", _node_in_words(node)]
    if node.state is NodeState.UNREACHABLE:
        left = format_seconds(max(0, state.node_lost_after_seconds - node.silent_seconds))
        message = (
            f"{subject} is on {node.id}, which is unreachable. The node will be marked as lost in "
            f"{left} unless it reconnects."
        )
        return Why(Reason.NO_CONTACT, message, evidence, f"surefoot node logs {node.id}")
    if attempt.is_storing:
        message = f"{subject} has exited on {node.id}, and its outputs are being stored."
        if node.impaired_by:
            evidence.append(f"node {node.id} {node.impaired_by}")
        return Why(Reason.RUNNING, message, evidence, f"surefoot wait {subject}")
    if attempt.stop:
        grace = format_seconds(attempt.job.step.settings.grace_seconds)
        message = f"{subject} is stopping: its processes get SIGTERM, then SIGKILL after {grace}."
        return Why(Reason.STOPPING, message, evidence, f"surefoot wait {subject}")
    if attempt.started_at is not None:
        elapsed = format_seconds(state.wall - attempt.started_at)
        message = f"{subject} has been running on {node.id} for {elapsed}."
        if node.impaired_by:
            evidence.append(f"node {node.id} {node.impaired_by}")
        return Why(Reason.RUNNING, message, evidence, f"surefoot logs -f {subject}")
    if node.impaired_by:
        return _why_impaired(node, subject)
    return Why(Reason.STARTING, f"{subject} is next in line on {node.id}.", evidence)


def _why_queued(state: State, step: Step, subject: str, wait: BlockedReason | None = None) -> Why:
    if step.paused:
        return Why(Reason.PAUSED, f"{subject} is paused.", [], f"surefoot resume {step.address}")
    nodes = list(state.nodes.values())
    evidence = [_node_in_words(node) for node in nodes[:_NODES_SHOWN]]
    reason, demand, behind, group, constraints, limit = (
        wait or step.wait or BlockedReason(Reason.STARTING, step.demand())
    )
    constraints = constraints or step.constraints
    if reason in _NO_NODE and state.pools:
        return _why_no_pool(state, step, subject, demand, constraints)
    if reason is Reason.NODES_BUSY or behind:
        evidence += pools.why_not_more(state, demand, constraints)
    wait = BlockedReason(reason, demand, behind, group, constraints, limit)
    if why := why_held(state, step, wait):
        why.message = f"{subject} is waiting: {why.message}."
        if reason is not Reason.BUDGET:
            why.evidence += evidence
        return why
    if reason not in _OBSTACLES and nodes and all(node.impaired_by for node in nodes):
        return _why_impaired(nodes[0], subject)
    hint: str | None = "surefoot nodes"
    if reason is Reason.MAX_PARALLEL:
        full = group or step
        most = (group.limits if group else step.settings).max_parallel
        running = counted(full.assigned, "job")
        cause = f"{full.address} has {running} running, and max_parallel is {most}"
        hint = f"surefoot set {full.address} --max-parallel {2 * (most or 0)}"
    elif reason is Reason.NO_NODES:
        cause, hint = "no node is taking work", "surefoot nodes" if nodes else "surefoot doctor"
        if not nodes and (last := state.last_node_to_end):
            evidence.append(f"the last node, {last.id}, is {last.shown_state}: {last.evidence}")
            hint = f"surefoot node logs {last.id}"
    elif reason is Reason.NO_NODE_FITS and (lack := _lack(state, constraints)):
        cause = lack
        if constraints.input_bytes:
            hint = "free some space on a node, or start an agent with a larger disk under its --dir"
        if constraints.capabilities:
            hint = "upgrade Surefoot on a node, and start its agent again"
        if idle := next(
            (n for n in nodes if not n.takes_work and not n.unmet_constraint(constraints)), None
        ):
            cause += f". Node {idle.id} would be suitable, but it is {idle.shown_state}"
            hint = _next_for(idle)
    elif reason is Reason.NO_NODE_FITS:
        cause, flags = _misfit(
            demand, [n for n in nodes if n.takes_work and not n.unmet_constraint(constraints)]
        )
        hint = f"surefoot set {step.address} {flags}"
    elif behind:
        cause = f"it needs {demand}, and {behind.address} is ahead of it in the queue"
        priority = max(behind.settings.priority, step.settings.priority) + 1
        hint = f"surefoot set {step.address} --priority {priority}"
    elif constraints.avoid:
        cause = (
            f"node {constraints.avoid[0]} keeps failing jobs, so this retry will start when "
            "another node has room"
        )
    elif reason is Reason.NODES_BUSY:
        cause = f"it needs {demand}, and will start when running jobs have freed that much"
    else:
        cause, hint = "its jobs are next in line on their nodes", None
    return Why(reason, f"{subject} is waiting: {cause}.", evidence, hint)


def _why_no_pool(
    state: State, step: Step, subject: str, demand: Resources, constraints: Constraints
) -> Why:
    if why := pools.why_no_node_yet(state, subject, demand, constraints):
        return why
    evidence = pools.misfits(state, demand, constraints)
    others = [node for node in state.nodes.values() if not node.launch][:_NODES_SHOWN]
    for node in others:
        lack = node.unmet_constraint(constraints)
        evidence.append(
            f"it needs {lack}, which rules out node {node.id}" if lack else _node_in_words(node)
        )
    first = evidence.pop(0) if evidence else f"it needs {demand}"
    message = f"{subject} is waiting, because no node and no pool can run it: {first}."
    hint = (
        "surefoot pool list"
        if pools.visible(state)
        else f"surefoot set {step.address} --pool local"
    )
    return Why(Reason.NO_NODE_FITS, message, evidence, hint)


def _lack(state: State, constraints: Constraints) -> str | None:
    """Describe the unmet constraints, or return None if a node that takes work meets them all."""
    unmet = Counter(
        node.unmet_constraint(constraints) for node in state.nodes.values() if node.takes_work
    )
    if None in unmet:
        return None
    counts = (f"{what}, which rules out {counted(count, 'node')}" for what, count in unmet.items())
    return f"it needs {'. It also needs '.join(counts)}" if unmet else "no node is taking work"


def why_asking(state: State, step: Step, subject: str) -> Why | None:
    for question in state.questions.values():
        if step in question.waiting:
            target = quoted(urls.shown(question.target), 200)
            message = f"{subject} is waiting for a node to look up {target}"
            constraints = question.step.constraints
            if lack := _lack(state, constraints):
                if why := pools.why_no_node_yet(state, subject, Resources(1), constraints):
                    return why
                return Why(Reason.NO_NODE_FITS, f"{message}: {lack}.", [], "surefoot nodes")
            return Why(Reason.CHECKING, f"{message}.")
    return None


def _misfit(demand: Resources, nodes: list[Node]) -> tuple[str, str]:
    """Describe why a job is too large for every node, and suggest flags that would make it fit.

    The description has both what the job needs and the most that any node has.
    """
    most = Resources(*map(max, zip(*(node.capacity.amounts() for node in nodes), strict=True)))
    short = [at for at, need in enumerate(demand.amounts()) if need > most.amounts()[at]]
    if not short:
        return f"it needs {demand}, and no single node has all of that", "--cpus 1"
    flags = (
        f"--cpus {format_cpus(most.millicpus)}",
        f"--memory {format_bytes(most.memory_bytes * 19 // 20)}",
        f"--gpus {most.gpus}",
        f"--disk {format_bytes(most.disk_bytes * 19 // 20)}",
    )
    needs = " and ".join(demand.in_words()[at] for at in short)
    has = " and ".join(most.in_words()[at] for at in short)
    which = "the only node" if len(nodes) == 1 else f"the largest of {counted(len(nodes), 'node')}"
    return f"it needs {needs}, and {which} has {has}", " ".join(flags[at] for at in short)


def _why_impaired(node: Node, subject: str) -> Why:
    message = f"{subject} is waiting: node {node.id} {node.impaired_by}."
    return Why(Reason.NODE_IMPAIRED, message, [_node_in_words(node)], "surefoot doctor")


def _node_in_words(node: Node) -> str:
    if node.launch and node.launch.is_starting:
        return pools.starting_in_words(node.launch)
    is_cut_off = node.state is NodeState.UNREACHABLE and node.cut_off_by
    shown = f"{node.shown_state} ({node.cut_off_by})" if is_cut_off else node.shown_state
    return f"node {node.id} is {shown} and has {node.capacity}; in use: {node.in_use()}"
