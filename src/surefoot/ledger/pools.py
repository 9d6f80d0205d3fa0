"""Save pools and their launches to the ledger, and load them again."""

from collections.abc import Callable

from surefoot.core.model.nodes import Node
from surefoot.core.model.pools import Launch, Pool, Seen, Stage
from surefoot.core.model.state import Changes, State
from surefoot.ledger.drivers.base import Database, Row
from surefoot.protocol import codec
from surefoot.protocol.states import NodeState
from surefoot.spec.pools import PoolSpec

_EVENTS_KEPT = 1000


def save_pools(database: Database, changes: Changes) -> None:
    """Save the changes to pools and launches. Call this after the nodes have been saved."""
    database.write("save_pool", [_pool(pool) for pool in changes.pools])
    for launch in changes.launches:
        keys = {"node": launch.node.id, "pool": launch.pool.name}
        if launch.node.id in launch.pool.launches:
            numbers = {"number": launch.number, "revision": launch.revision}
            database.all("save_launch", **keys, **numbers, stage=int(launch.stage))
        else:
            database.all("delete_launch", **keys)
    ended = [{"node": n.id} for n in changes.nodes if n.launch and n.ended_at is not None]
    database.write("delete_launch_credential", ended)
    database.write("delete_launch_token", ended)
    database.write(
        "insert_pool_event",
        [
            {"pool": pool.name, "id": id_, "at": e.at, "event": e.event, "message": e.message}
            for pool, id_, e in changes.pool_events
        ],
    )
    for name in {pool.name for pool, _, _ in changes.pool_events}:
        database.all("trim_pool_events", pool=name, kept=_EVENTS_KEPT)
    for pool in changes.removed_pools:
        database.all("trim_pool_events", pool=pool.name, kept=0)
        database.all("delete_pool", pool=pool.name)


def _pool(pool: Pool) -> dict[str, object]:
    return {
        "name": pool.name,
        "tag": pool.tag,
        "spec": codec.encode(pool.spec),
        "revision": pool.revision,
        "launched": pool.launched,
        "failures": pool.failures,
        "failed_up_to": pool.failed_up_to,
        "cause": pool.cause,
        "failed_node": pool.failed_node,
        "seen": pool.seen and codec.encode(pool.seen),
        "deleted_at_batch": pool.deleted_at_batch,
        "forced": pool.is_forced,
    }


def load_pools(database: Database, state: State, node_from: Callable[[Row], Node]) -> None:
    """Load pools and launches into `state`. Call this after the live nodes have been loaded."""
    for row in database.all("pools"):
        state.pools[row["name"]] = Pool(
            codec.decode(row["spec"], PoolSpec),
            row["tag"],
            revision=row["revision"],
            launched=row["launched"],
            failures=row["failures"],
            failed_up_to=row["failed_up_to"],
            cause=row["cause"],
            failed_node=row["failed_node"],
            seen=row["seen"] and codec.decode(row["seen"], Seen),
            deleted_at_batch=row["deleted_at_batch"],
            is_forced=bool(row["forced"]),
            has_news=True,
        )
    if state.pools:
        for row in database.all("launches"):
            pool, node = state.pools[row["pool"]], state.nodes.get(row["id"]) or node_from(row)
            launch = Launch(pool, node, row["number"], row["revision"], Stage(row["stage"]))
            node.launch = pool.launches[node.id] = launch
            node.move_after, launch.is_measured = pool.spec.move_after, True
            if node.ended_at is not None:
                launch.stop_at = 0.0
            elif launch.is_starting:
                node.state, launch.is_measured = NodeState.STARTING, False
    state.reserve_own_node()
