"""Say whether a pool will replace a node that is drained.

The answer holds both before and after the drain, because it never counts the node itself.
"""

from surefoot.core.model.entities import Node
from surefoot.core.model.pools import LaunchRecord
from surefoot.core.model.state import State
from surefoot.protocol.states import PoolState
from surefoot.spec.text import counted


def when_drained(state: State, node: Node) -> str | None:
    """Return None for a node that no pool launched, and for a node that has ended."""
    launch = state.launch_of(node)
    if launch is None or node.saved.ended_at is not None:
        return None
    return (
        f"pool {launch.pool.name} will shut this node down after its jobs have ended. "
        f"{_replacement(launch)}"
    )


def _replacement(launch: LaunchRecord) -> str:
    pool, scale = launch.pool, launch.pool.spec.scale
    others = [each for each in pool.live() if each is not launch and each.is_serving]
    if pool.state is PoolState.DELETING:
        return "The node will not be replaced, because the pool is being deleted"
    if len(others) >= scale.max:
        return f"The node will not be replaced, because the pool's max is {scale.max}"
    if pool.state is PoolState.PAUSED:
        return "The node will not be replaced while the pool is paused"
    if pool.engine_error:
        return "The node will not be replaced while the pool cannot use its engine"
    is_full = len(pool.launches) >= scale.max
    wait = f". The pool's max is {scale.max}, so a node must stop first" if is_full else ""
    if len(others) < scale.min:
        return f"The node will be replaced, to keep the pool's min of {scale.min}{wait}"
    if starting := sum(each.is_starting for each in others):
        return f"The pool is already starting {counted(starting, 'new node')}"
    return f"The node will be replaced if jobs need another node{wait}"
