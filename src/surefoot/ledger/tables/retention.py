"""The queries with which `gc` finds and removes what is no longer needed.

`gc` plans on a snapshot while work goes on. So a write takes `planned_at`, the last id that the
snapshot had, and checks that what it removes has not been used since then.
"""

from collections.abc import Iterable, Iterator

from surefoot.core.files.cache_key import CacheKeyParts
from surefoot.ledger.drivers.base import Row, queries_named
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.protocol.states import Reason
from surefoot.spec.files import File


class BatchAgeRow(Row):
    """What `gc` must know about a batch to decide whether to keep it."""

    id: int
    submitted_at: float
    ended_at: float | None
    hidden: bool
    """True if the batch is still arriving, or is being removed."""
    awaits_client: bool | None
    awaits_delivery: bool
    jobs: int | None
    unsuccessful: int | None


class OldNodeRow(Row):
    """A node that ended long enough ago to be removed."""

    id: str
    ended_at: float
    reason: Reason | None


class BatchNeedRow(Row):
    """A batch that waits for an earlier batch, or reads that batch's results."""

    batch: int
    earlier: int


class ObjectUseRow(Row):
    """A batch that uses a stored object. Batch 0 stands for a schedule or a recent upload."""

    digest: str
    batch: int


class NodeUseRow(Row):
    """A node on which a batch has had an attempt."""

    node: str
    batch: int


class AttemptBatchRow(Row):
    """An attempt's id, and the batch that it belongs to."""

    id: int
    batch: int


class _ResultContentsRow(Row):
    files: bytes
    recipe: bytes


class RetentionReads(Tables):
    """Finds what `gc` may remove."""

    def batch_ages(self) -> list[BatchAgeRow]:
        """List every batch, hidden or not, newest first."""
        return self._database.all(BatchAgeRow, "aging_batches")

    def batch_needs(self) -> list[BatchNeedRow]:
        return self._database.all(BatchNeedRow, "batch_needs")

    def object_uses(self, uploaded_after: int) -> Iterator[ObjectUseRow]:
        """Yield every use of a stored object, sorted by digest."""
        return self._database.stream(ObjectUseRow, "object_users", sent_after=uploaded_after)

    def results_of_batch(self, batch: int) -> list[tuple[list[File], CacheKeyParts]]:
        return [
            (codec.decode(row.files, list[File]), codec.decode(row.recipe, CacheKeyParts))
            for row in self._database.stream(_ResultContentsRow, "results_of_batch", batch=batch)
        ]

    def unsuccessful_attempts(self) -> Iterator[AttemptBatchRow]:
        return self._database.stream(AttemptBatchRow, "unsuccessful_attempts")

    def nodes_ended_before(self, time: float) -> list[OldNodeRow]:
        return self._database.all(OldNodeRow, "aging_nodes", before=time)

    def node_uses(self) -> Iterator[NodeUseRow]:
        return self._database.stream(NodeUseRow, "nodes_of_batches")

    def unused_results(self) -> list[int]:
        return self._database.column(int, "unused_results")

    def unreferenced_tombstones(self) -> list[str]:
        return self._database.column(str, "spent_tombstones")

    def has_live_url(self, image_prefix: str) -> bool:
        """Return whether a node has looked up anything other than an image for a live batch."""
        first = image_prefix.encode()
        after = first[:-1] + bytes([first[-1] + 1])
        return self._database.exists("live_url", first_image=first, after_images=after)

    def is_object_used_since(self, digest: str, planned_at: int, uploaded_after: int) -> bool:
        return self._database.exists(
            "object_wanted_since", digest=digest, planned_at=planned_at, sent_after=uploaded_after
        )


class RetentionWrites(RetentionReads):
    """Removes rows for `gc`."""

    def hide_batch(self, batch: int, planned_at: int) -> bool:
        """Hide a batch, so that its rows can be deleted. Return False if it is in use."""
        return self._database.changed("hide_batch", batch=batch, planned_at=planned_at) > 0

    def mark_logs_deleted(self, batch: int, planned_at: int) -> bool:
        """Record that a batch's logs may be gone. Return False if the batch is in use."""
        return self._database.changed("drop_logs", batch=batch, planned_at=planned_at) > 0

    def delete_batch_rows(self, batch: int, limit: int, first_table: int) -> int | None:
        """Delete about `limit` rows of a hidden batch.

        Return the `first_table` for the next call, or None if no row is left. Begin with 0.
        """
        return self._delete_some("purge_", limit, first_table, batch=batch)

    def delete_old_records(
        self, before: float, uploaded_after: int, limit: int, first_table: int
    ) -> int | None:
        """Like `delete_batch_rows`, for old uploads, events, and revoked or expired tokens."""
        return self._delete_some(
            "expire_", limit, first_table, records_before=before, sent_after=uploaded_after
        )

    def _delete_some(self, prefix: str, limit: int, first: int, **parameters: object) -> int | None:
        for at, query in enumerate(queries_named(prefix)[first:], first):
            limit -= self._database.changed(query, limit=limit, **parameters)
            if limit <= 0:
                return at
        return None

    def delete_nodes(self, nodes: Iterable[str]) -> None:
        self._delete_by_id("forget_node_", nodes)

    def delete_results_if_unused(self, results: Iterable[int]) -> None:
        unused = (each for each in results if not self._database.exists("result_in_use", id=each))
        self._delete_by_id("forget_result_", unused)

    def _delete_by_id(self, prefix: str, ids: Iterable[object]) -> None:
        rows = [{"id": each} for each in ids]
        for query in queries_named(prefix):
            self._database.write(query, rows)

    def delete_tombstones_if_unused(self, digests: Iterable[str], oldest_attempt: int) -> None:
        """Delete tombstones that nothing refers to, and that are older than every live attempt."""
        rows = [{"digest": each, "oldest_attempt": oldest_attempt} for each in digests]
        self._database.write("delete_spent_tombstone", rows)
