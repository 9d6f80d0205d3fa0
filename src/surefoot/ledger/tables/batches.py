"""Batches, their submissions and groups, the batches that they wait for, and their history."""

from collections.abc import Iterable

from surefoot.ledger.drivers.base import Row, queries_named
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.spec.batch import BatchSpec, Context
from surefoot.spec.settings import GroupLimits

_AFTER_EVERY_BATCH = 1 << 53


class BatchRow(Row):
    """A batch. Its state is not stored, because it follows from the counts of its steps."""

    id: int
    name: str
    project: str
    owner: str
    submitted_at: float
    ended_at: float | None
    sequence: int
    """The number of the batch's latest history event."""
    webhook: str | None
    notify: bytes | None
    notified: str
    collected: int | None
    """None unless a client publishes the batch's outputs."""
    idle_since: float | None
    idle_seconds: float
    """The length of the idle periods that are over. See `core/model/running_time.py`."""

    def seconds_run(self, now: float) -> float:
        until = self.idle_since or self.ended_at or now
        return max(0.0, until - self.submitted_at - self.idle_seconds)


class _PeriodRow(Row):
    start: float
    stop: float


class EarlierBatchRow(Row):
    """A batch that another batch must wait for."""

    id: int
    ended_at: float | None
    unsuccessful: int | None


class GroupRow(Row):
    """The limits of a group of steps. The name is empty for the limits of the whole batch."""

    name: str
    max_failures: int | None
    max_parallel: int | None


class HistoryRow(Row):
    """An event in a batch's history, other than the start or the end of an attempt."""

    batch: int
    sequence: int
    at: float
    event: str
    message: str
    step: int | None
    position: int | None
    who: str | None


class SubmittedRow(Row):
    """The batch that a submission made or joined, and the checksum of its request."""

    batch: int
    checksum: str | None
    """None unless a form made the submission."""


class BatchReads(Tables):
    """Looks up batches. A batch that is still arriving, or is being removed, is not found."""

    def get(self, id_: int) -> BatchRow | None:
        return self._database.first(BatchRow, "batch", id=id_)

    def last(self) -> BatchRow | None:
        return self._database.first(BatchRow, "last_batch")

    def last_of(self, owner: str) -> BatchRow | None:
        return self._database.first(BatchRow, "last_batch_of", owner=owner)

    def all(self) -> list[BatchRow]:
        return self._database.all(BatchRow, "all_batches")

    def live(self) -> list[BatchRow]:
        return self._database.all(BatchRow, "live_batches")

    def recent(self, limit: int, project: str | None = None) -> list[BatchRow]:
        """List every live batch and the `limit` newest batches, oldest first."""
        if project is None:
            return self._database.all(BatchRow, "recent_batches", limit=limit)
        return self._database.all(BatchRow, "recent_batches_in", project=project, limit=limit)

    def longest_idle_periods(self, batch: int, limit: int) -> list[tuple[float, float]]:
        rows = self._database.all(_PeriodRow, "longest_idle_periods", batch=batch, limit=limit)
        return sorted((row.start, row.stop) for row in rows)

    def with_documents(
        self, before: int | None, limit: int, project: str | None = None
    ) -> list[BatchRow]:
        """List the batches that a bridge submitted with a task document, newest first."""
        before = before or _AFTER_EVERY_BATCH
        if project is None:
            return self._database.all(BatchRow, "documented_batches", before=before, limit=limit)
        return self._database.all(
            BatchRow, "documented_batches_in", project=project, before=before, limit=limit
        )

    def submitted_by(self, request: str) -> SubmittedRow | None:
        """Return the submission that had this idempotency key."""
        return self._database.first(SubmittedRow, "batch_already_submitted", request=request)

    def with_key(self, project: str | None, key: str | None) -> int | None:
        return self._database.first_value(int, "batch_with_key", project=project, key=key)

    def with_key_of(self, batch: int, project: str) -> int | None:
        """Return the batch in `project` that has the same key as `batch`."""
        return self._database.first_value(int, "batch_with_key_of", batch=batch, project=project)

    def linked_to(self, batch: int) -> list[BatchRow]:
        """List the batches that `batch` waits for or reads, and those that wait for or read it."""
        return self._database.all(BatchRow, "linked_batches", batch=batch)

    def live_with_fingerprint(self, project: str | None, fingerprint: str | None) -> list[int]:
        return self._database.column(
            int, "live_batches_like", project=project, fingerprint=fingerprint
        )

    def context(self, submission: int) -> Context:
        data = self._database.one_value(bytes, "context", submission=submission)
        return codec.decode(data, Context)

    def earlier(self, batch: int) -> list[EarlierBatchRow]:
        return self._database.all(EarlierBatchRow, "earlier_batches", batch=batch)

    def waiting_for(self, batch: int) -> list[BatchRow]:
        """List the unfinished batches that were submitted with `--after` this one."""
        return self._database.all(BatchRow, "batches_waiting_for", batch=batch)

    def groups(self, batch: int) -> list[GroupRow]:
        return self._database.all(GroupRow, "groups", batch=batch)

    def history(self, batch: int) -> list[HistoryRow]:
        return self._database.all(HistoryRow, "history", batch=batch)

    def jobs_changed_by(self, batch: int, request: str | None) -> int | None:
        """Return how many jobs a control request changed, or None if it has not been applied."""
        return self._database.first_value(int, "request_already_done", batch=batch, request=request)


class BatchWrites(BatchReads):
    """Creates batches. Changes that the core makes to a live batch go through `save_state`."""

    def insert(self, spec: BatchSpec, owner: str, now: float) -> int:
        """Insert a batch and return its id. It is hidden, and counts as ended, until `reveal`."""
        self._database.run("count_batch")
        batch = self._database.one_value(int, "last_batch_number")
        self._database.run(
            "insert_batch",
            id=batch,
            name=spec.name,
            project=spec.project or "default",
            owner=owner,
            fingerprint=spec.fingerprint,
            submitted_at=now,
            webhook=spec.webhook,
            documented=spec.context.document is not None,
        )
        self._database.write("insert_batch_after", _pairs(batch, spec.after))
        return batch

    def insert_submission(self, batch: int, context: Context) -> int:
        """Insert a submission and return its id. `finish_submission` gives it its real key."""
        return self._database.insert(
            "insert_submission",
            batch=batch,
            request=f"/unfinished/{batch}",
            context=codec.encode(context),
        )

    def finish_submission(self, submission: int, request: str, checksum: str | None) -> None:
        self._database.run("name_submission", id=submission, request=request, checksum=checksum)

    def reveal(self, batch: int, key: str | None) -> None:
        self._database.run("reveal_batch", id=batch, key=key)

    def touch(self, batch: int, new_id: int) -> None:
        """Record that the batch has changed, so that an older `gc` plan leaves it alone."""
        self._database.run("touch_batch", id=batch, touched=new_id)

    def move(self, batch: int, project: str) -> None:
        """Give a batch, and every row that belongs to it, to another project."""
        for query in queries_named("move_batch_"):
            self._database.run(query, batch=batch, project=project)

    def save_group(self, batch: int, name: str, limits: GroupLimits) -> None:
        self._database.run(
            "save_group",
            batch=batch,
            name=name,
            max_failures=limits.max_failures,
            max_parallel=limits.max_parallel,
        )

    def save_earlier(self, batch: int, earlier: Iterable[int]) -> None:
        """Replace the list of batches that `batch` waits for."""
        self._database.run("delete_batch_after", batch=batch)
        self._database.write("insert_batch_after", _pairs(batch, earlier))

    def add_batches_read(self, batch: int, earlier: Iterable[int]) -> None:
        """Record that the inputs of `batch` include results of the `earlier` batches."""
        self._database.write("insert_batch_reads", _pairs(batch, earlier))

    def wait_for_client(self, batch: int) -> None:
        """Record that a client still has to publish the batch's outputs."""
        self._database.run("await_client", id=batch)

    def mark_published_by_client(self, batch: int) -> None:
        self._database.run("save_collected", id=batch)

    def keep_published_by_client(self, batch: int) -> None:
        """Call this before adding one history entry that brings no new outputs to publish."""
        self._database.run("advance_collected", id=batch)


def _pairs(batch: int, earlier: Iterable[int]) -> list[dict[str, int]]:
    return [{"batch": batch, "earlier": each} for each in dict.fromkeys(earlier)]
