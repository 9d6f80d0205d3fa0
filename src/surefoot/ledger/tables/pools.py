"""Pools, their launches and their histories."""

from msgspec.structs import asdict

from surefoot.core.model.changes import Changes
from surefoot.core.model.pools import LaunchRecord, LaunchStage, NodeMeasurements, PoolRecord
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.ledger.tables.nodes import NodeRow
from surefoot.protocol import codec
from surefoot.protocol.views import NodeEvent
from surefoot.spec.pools import PoolSpec

_EVENTS_KEPT = 1000


class _PoolRow(Row):
    name: str
    tag: str
    spec: bytes
    revision: int
    launched: int
    failures: int
    failed_up_to: int
    cause: str | None
    failed_node: str | None
    seen: bytes | None
    deleted_at_batch: int | None
    forced: bool


class LaunchRow(NodeRow):
    """A node that a pool has launched, and that its engine may still list."""

    number: int
    revision: int
    stage: LaunchStage


class _PoolEventRow(Row):
    at: float
    event: str
    message: str
    who: str | None


class PoolReads(Tables):
    """Loads pools and launches."""

    def all(self) -> list[PoolRecord]:
        """List the pools, without their launches."""
        return [
            PoolRecord(
                codec.decode(row.spec, PoolSpec),
                row.tag,
                revision=row.revision,
                launched=row.launched,
                failures=row.failures,
                failed_up_to=row.failed_up_to,
                last_failure=row.cause,
                failed_node=row.failed_node,
                measured=codec.decode(row.seen, NodeMeasurements) if row.seen else None,
                deleted_at_batch=row.deleted_at_batch,
                is_forced=row.forced,
                should_poll_engine=True,
            )
            for row in self._database.all(_PoolRow, "pools")
        ]

    def launches(self) -> list[LaunchRow]:
        return self._database.all(LaunchRow, "launches")

    def last_events(self, pool: str, limit: int = _EVENTS_KEPT) -> list[NodeEvent]:
        """List a pool's latest events, oldest first."""
        rows = self._database.all(_PoolEventRow, "pool_events", pool=pool, limit=limit)
        return [NodeEvent(row.at, row.event, row.message, who=row.who) for row in reversed(rows)]


class PoolWrites(PoolReads):
    """Saves pools and launches."""

    def save(self, changes: Changes) -> None:
        """Save the changes to pools and launches. Call this after the nodes have been saved."""
        database = self._database
        database.write("save_pool", [_pool_row(pool) for pool in changes.pools])
        for launch in changes.launches:
            self._save_launch(launch)
        ended = [
            {"node": n.id}
            for n in changes.nodes
            if n.derived.is_launched and n.saved.ended_at is not None
        ]
        database.write("delete_launch_credential", ended)
        database.write("delete_launch_token", ended)
        database.write(
            "insert_pool_event",
            [
                {**asdict(event), "pool": pool.name, "id": id_}
                for pool, id_, event in changes.pool_events
            ],
        )
        for name in {pool.name for pool, _, _ in changes.pool_events}:
            database.run("trim_pool_events", pool=name, kept=_EVENTS_KEPT)
        for pool in changes.removed_pools:
            database.run("trim_pool_events", pool=pool.name, kept=0)
            database.run("delete_pool", pool=pool.name)

    def _save_launch(self, launch: LaunchRecord) -> None:
        if launch.node.id in launch.pool.launches:
            self._database.run(
                "save_launch",
                node=launch.node.id,
                pool=launch.pool.name,
                number=launch.number,
                revision=launch.revision,
                stage=int(launch.stage),
            )
        else:
            self._database.run("delete_launch", node=launch.node.id)

    def save_tag(self, pool: PoolRecord) -> None:
        self._database.run("save_pool_tag", name=pool.name, tag=pool.tag)


def _pool_row(pool: PoolRecord) -> _PoolRow:
    return _PoolRow(
        name=pool.name,
        tag=pool.tag,
        spec=codec.encode(pool.spec),
        revision=pool.revision,
        launched=pool.launched,
        failures=pool.failures,
        failed_up_to=pool.failed_up_to,
        cause=pool.last_failure,
        failed_node=pool.failed_node,
        seen=codec.encode(pool.measured) if pool.measured else None,
        deleted_at_batch=pool.deleted_at_batch,
        forced=pool.is_forced,
    )
