"""Decide which batches, and which contents of the store, `gc` may remove."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

import msgspec

from surefoot.core.files.cache_key import CacheKeyParts
from surefoot.core.model.entities import Step
from surefoot.spec import paths
from surefoot.spec.files import File


class BatchAge(NamedTuple):
    """The facts about a batch that decide how long it is kept."""

    batch: int
    ended_at: float | None
    """None while the batch is live or is still being submitted."""
    awaits_client: bool = False
    """True if the client has yet to publish the outputs, so the store has the only copy."""
    awaits_delivery: bool = False


class BatchRetention:
    """Work out which batches are kept, and when each batch was last used.

    A batch also counts as used when a later batch reads its results.
    """

    def __init__(
        self, newest_first: Sequence[BatchAge], needs: Iterable[tuple[int, int]], before: float
    ) -> None:
        self.used_at = {a.batch: inf if a.ended_at is None else a.ended_at for a in newest_first}
        own = dict(self.used_at)
        self.kept = {a.batch for a in newest_first if own[a.batch] >= before or a.awaits_delivery}
        for later, earlier in sorted(needs, reverse=True):
            if later in self.kept and earlier in own:
                self.kept.add(earlier)
                self.used_at[earlier] = max(self.used_at[earlier], own[later])
        self.busy = {batch for batch, at in self.used_at.items() if at == inf}
        self.busy |= {a.batch for a in newest_first if a.awaits_client and a.batch in self.kept}

    def last_user(self, batches: Iterable[int]) -> int | None:
        kept = (batch for batch in batches if batch in self.kept)
        return max(kept, key=lambda b: (b in self.busy, self.used_at[b], b), default=None)


class StoredItem(NamedTuple):
    """One item in the store: a file (by digest), a log segment (by id) or a directory."""

    kind: str
    name: str
    size: int
    batch: int | None
    """The last batch to use the item, among the batches that are kept."""


class EvictionPlan(msgspec.Struct):
    """Choose the items to remove from the store.

    Items are offered one at a time, and the plan remembers only the items that it could choose.
    """

    retention: BatchRetention
    may_evict: bool
    total_bytes: int = 0
    chosen: list[StoredItem] = []
    intermediates: set[str] = set()
    _idle: defaultdict[int, list[StoredItem]] = msgspec.field(
        default_factory=lambda: defaultdict(list)
    )

    def offer(self, item: StoredItem, is_pinned: bool = False) -> None:
        if item.batch is None and not is_pinned:
            self.chosen.append(item)
            return
        self.total_bytes += item.size
        if (
            self.may_evict
            and item.batch
            and not is_pinned
            and item.batch not in self.retention.busy
        ):
            self._idle[item.batch].append(item)

    def evict(self, most_bytes: float, only_intermediates: bool) -> None:
        """Choose items to remove until the store is no larger than `most_bytes`.

        The least recently used batch goes first. Within a batch the largest item goes first, so
        that as few items as possible are removed.
        """
        for batch in sorted(self._idle, key=lambda each: (self.retention.used_at[each], each)):
            left = []
            for item in sorted(self._idle[batch], key=lambda each: -each.size):
                is_wanted = not only_intermediates or item.name in self.intermediates
                if is_wanted and self.total_bytes > most_bytes:
                    self.chosen.append(item)
                    self.total_bytes -= item.size
                else:
                    left.append(item)
            self._idle[batch] = left


def split_by_use(results: Sequence[tuple[list[File], CacheKeyParts]]) -> tuple[set[str], set[str]]:
    """Split the digests of a batch's outputs into intermediate and final outputs.

    An output is intermediate if another result of the batch has it as an input.
    """
    read = {path.rstrip("/") for _, parts in results for path in parts.inputs}
    inner: set[str] = set()
    final: set[str] = set()
    for file in (file for files, _ in results for file in files if file.digest):
        is_read = file.path in read or not read.isdisjoint(paths.parents(file.path))
        (inner if is_read else final).add(file.digest)
    return inner, final


def is_intermediate(step: Step) -> bool:
    """Return whether later steps read this step's outputs, and all read them from the store."""
    consumers = (each.consumer.defined for each in step.dependants)
    readers = [consumer for consumer in consumers if consumer.has_file_checks]
    return bool(readers) and all(reader.workdir.is_own for reader in readers)
