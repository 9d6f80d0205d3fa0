"""The queue of results that wait to be published, and what was last published at each path."""

from collections.abc import Iterable, Iterator, Mapping

from surefoot.core.files.publishing import PublishedOutput
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds
from surefoot.ledger.tables.declared_files import output_key
from surefoot.protocol import codec
from surefoot.protocol.states import Miss
from surefoot.spec.text import from_bytes, to_bytes


class ToPublishRow(Row):
    """A job's result, with its place in the order in which results are published."""

    publish_order: int
    step: int
    position: int
    result: int
    is_intermediate: bool
    """True if the result was cached, and later steps read it from the store."""
    not_before_ns: int


class UnpublishedRow(ToPublishRow):
    """A result that has not been published yet, with its encoded list of files."""

    files: bytes
    miss: Miss | None
    """None if the job took the result from the cache."""
    ran_as_submitter: bool


class PublishedRow(Row):
    """The result that was last published at one declared path."""

    path: bytes
    """The output's key, from `output_key`."""
    root: int
    """The number of bytes in `path` that come before the declared part."""
    result: int
    batch: int
    not_before_ns: int
    etags: bytes | None
    is_withheld: bool


class NewerOutputRow(Row):
    """A job's output, at whose path the later batch `batch` has published."""

    step: int
    position: int
    path: bytes
    root: int
    batch: int


class ReplacedRow(Row):
    """The first of `count` outputs that a batch will publish over a newer batch's outputs."""

    path: bytes
    root: int
    batch: int
    count: int


class PublishingReads(Tables):
    """Looks up what still has to be published, and what has been."""

    def unpublished(self, batch: int, limit: int) -> list[UnpublishedRow]:
        """List the results that are next to be published, in commit order."""
        return self._database.all(UnpublishedRow, "unpublished_results", batch=batch, limit=limit)

    def unpublished_positions(self, step: int) -> list[int]:
        return self._database.column(int, "unpublished_positions", step=step)

    def count_unpublished(self, step: int, positions: range) -> int:
        return self._database.one_value(int, "count_unpublished", **bounds(step, positions))

    def has_failed(self, step: int, positions: range) -> bool:
        """Return whether any of the jobs failed because its outputs could not be published."""
        return self._database.exists("failed_to_publish", **bounds(step, positions))

    def results_after(self, batch: int, publish_order: int, limit: int) -> list[ToPublishRow]:
        """List current results in commit order, whether or not they have been published."""
        return self._database.all(
            ToPublishRow, "results_after", batch=batch, publish_order=publish_order, limit=limit
        )

    def at(self, key: bytes) -> PublishedRow | None:
        return self._database.first(PublishedRow, "published", path=key)

    def any_between(self, low: bytes, high: bytes) -> bool:
        return self._database.exists("first_published", low=low, high=high)

    def records(self, root: str, outputs: Iterable[str]) -> dict[str, PublishedOutput]:
        """Look up what was last published at each of these output paths under `root`.

        Paths that have no record are left out.
        """
        by_key = {output_key(root, output): output for output in outputs}
        return {
            by_key[row.path]: PublishedOutput(
                from_bytes(row.path[row.root :]),
                row.result,
                row.batch,
                row.not_before_ns,
                codec.decode(row.etags, dict[str, str]) if row.etags else {},
                row.is_withheld,
            )
            for row in self._database.among(PublishedRow, "published_among", by_key)
        }

    def newer_outputs_to_replace(self, batch: int) -> ReplacedRow | None:
        return self._database.first(ReplacedRow, "published_by_newer", batch=batch)

    def newer_outputs(self, batch: int) -> Iterator[NewerOutputRow]:
        return self._database.stream(NewerOutputRow, "outputs_published_by_newer", batch=batch)


class PublishingWrites(PublishingReads):
    """Records what has been published."""

    def save_records(self, root: str, records: Mapping[str, PublishedOutput]) -> None:
        root_length = len(to_bytes(root))
        rows = [
            {
                "path": output_key(root, output),
                "root": root_length,
                "result": record.result,
                "batch": record.batch,
                "not_before_ns": record.not_before_ns,
                "etags": codec.encode(record.etags) if record.etags else None,
                "is_withheld": record.is_withheld,
            }
            for output, record in records.items()
        ]
        self._database.write("save_published", rows)

    def save_cids(self, publish_order: int, cids: Mapping[str, str]) -> None:
        self._database.run("save_cids", publish_order=publish_order, cids=codec.encode(cids))

    def remove_from_queue(self, publish_order: int) -> bool:
        """Return False if the job was reopened while its outputs were being published."""
        return self._database.changed("remove_from_publish_queue", publish_order=publish_order) > 0
