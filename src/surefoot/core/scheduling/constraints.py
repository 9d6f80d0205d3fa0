"""Where one job may run, when that is narrower than where its step may."""

from surefoot.core.model.jobs import Job
from surefoot.core.model.nodes import Constraints, Node
from surefoot.core.model.state import State
from surefoot.protocol.states import PoolState
from surefoot.spec.text import counted


def of_job(state: State, job: Job) -> Constraints:
    site = _steady(state, job.step.site) if job.is_moved else job.step.site
    return site._replace(input_bytes=job.input_bytes) if job.input_bytes else site


def _steady(state: State, site: Constraints) -> Constraints:
    named = state.pools.get(site.pool or "")
    is_preemptible = named is not None and named.spec.move_after is not None
    return site._replace(is_steady=True, pool=None if is_preemptible else site.pool)


def all_shapes(state: State) -> list[Node]:
    """The nodes that there are, and one of each kind that could be launched."""
    pools = (pool for pool in state.pools.values() if pool.state is not PoolState.DELETING)
    return [*state.nodes.values(), *(pool.sample() for pool in pools if pool.spec.scale.max)]


def on_lost(state: State, job: Job, node: Node) -> None:
    """Move a job off preemptible nodes, unless there is nowhere else that it could run."""
    if node.move_after is None or job.losses < node.move_after or job.is_moved:
        return
    site, demand = _steady(state, job.step.site), job.step.demand(job)
    if any(other.suits(demand, site) for other in all_shapes(state)):
        job.is_moved = True
        times = counted(job.losses, "time")
        message = f"to a steady node, since it was lost {times}, last in pool {node.pool}"
        state.record(job.step.batch, "moved", message, job.step, job.position)
