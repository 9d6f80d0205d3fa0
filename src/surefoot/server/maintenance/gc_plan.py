"""Work out what `gc` may remove, from a snapshot of the ledger and a listing of the store."""

from collections.abc import Container, Iterator
from itertools import groupby
from math import inf
from typing import NamedTuple

import msgspec

from surefoot.core.files.gc_retention import (
    BatchAge,
    BatchRetention,
    EvictionPlan,
    StoredItem,
    split_by_use,
)
from surefoot.core.nodes import namesakes
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.retention import BatchAgeRow, OldNodeRow
from surefoot.protocol.states import Reason
from surefoot.server.files.input_resolver import IMAGE
from surefoot.spec.text import counted
from surefoot.spec.units import format_bytes
from surefoot.storage.store import Store

FILE, LOG, DIRECTORY = "file", "log", "directory"
_UPLOAD_KEPT_SECONDS = 24 * 3600
# A file that nothing refers to may be a new output whose result is not committed yet.
_ORPHAN_KEPT_SECONDS = 3600
# Without its record, a lost node that comes back would look like a new node.
_LOST_NODE_KEPT_SECONDS = 7 * 86400


class Policy(NamedTuple):
    """The settings of one `gc` pass: how long to keep things, and how large the store may be."""

    history_seconds: float
    record_seconds: float
    """How long admin records are kept. A flag on a single `gc` command does not shorten it."""
    max_store_bytes: float = inf
    intermediates: bool = False
    is_thorough: bool = True
    """If false, the store is listed only when a batch has expired or the store has a cap."""
    missing_links: bool = False


class Moment(NamedTuple):
    """The time, the last id and the batches still being submitted, as of the plan's snapshot."""

    wall: float
    last_id: int
    arriving: Container[int]

    @property
    def uploaded_after(self) -> int:
        return int((self.wall - _UPLOAD_KEPT_SECONDS) * 1e6)


class GcPlan(msgspec.Struct):
    """The batches, nodes and stored items that one `gc` pass intends to remove."""

    moment: Moment
    batches: list[BatchAgeRow]
    """The expired batches. They are newest first, because a batch keeps earlier batches alive."""
    nodes: list[OldNodeRow]
    oldest_kept: BatchAgeRow | None
    items: list[StoredItem] = []
    intermediates: set[str] = set()
    orphans: set[str] = set()
    store_bytes_left: int = 0
    warnings: list[str] = []


def has_live_url(ledger: LedgerReader) -> bool:
    """Return whether a live batch has a URL as an input.

    The server's own node keeps its downloads in the store, where no reference protects them.
    """
    return ledger.retention.has_live_url(IMAGE)


def plan(store: Store, policy: Policy, moment: Moment, ledger: LedgerReader) -> GcPlan:
    rows, before = ledger.retention.batch_ages(), moment.wall - policy.history_seconds
    ages = [
        BatchAge(
            row.id,
            None if row.id in moment.arriving else row.ended_at,
            bool(row.awaits_client),
            row.awaits_delivery,
        )
        for row in rows
        if not row.hidden or row.id in moment.arriving
    ]
    needs = ((row.batch, row.earlier) for row in ledger.retention.batch_needs())
    lives = BatchRetention(ages, needs, before)
    kept = [row for row in rows if row.id in lives.kept]
    expired = [row for row in rows if row.id not in lives.kept]
    found = GcPlan(
        moment, expired, _nodes(ledger, lives, before, moment), kept[-1] if kept else None
    )
    if not (policy.is_thorough or expired or policy.max_store_bytes < inf):
        return found
    if others := store.other_ledgers((ledger.settings.get("id") or b"").decode()):
        found.warnings.append(
            "nothing was removed from the store, because another ledger has used it. If that "
            f"ledger will never be used again, delete {others[0]}"
        )
        return found

    choice = EvictionPlan(lives, policy.intermediates or policy.max_store_bytes < inf)
    _offer_files(ledger, store, choice, found, policy)
    for item, is_pinned in _logs_and_directories(ledger, store, lives, moment):
        choice.offer(item, is_pinned)
    if policy.intermediates or choice.total_bytes > policy.max_store_bytes:
        choice.intermediates = found.intermediates = _intermediates(ledger, kept, lives)
        choice.evict(-1 if policy.intermediates else policy.max_store_bytes, True)
        choice.evict(policy.max_store_bytes, False)
    found.items, found.store_bytes_left = choice.chosen, choice.total_bytes
    if choice.total_bytes > policy.max_store_bytes:
        found.warnings.append(
            f"the store is over its cap of {format_bytes(int(policy.max_store_bytes))}. The "
            "remaining files are needed by unfinished batches, schedules, recent uploads, "
            "published symlinks, or outputs that are not yet published"
        )
    return found


def _nodes(
    ledger: LedgerReader, lives: BatchRetention, before: float, moment: Moment
) -> list[OldNodeRow]:
    may_return_from = moment.wall - _LOST_NODE_KEPT_SECONDS
    old = [
        row
        for row in ledger.retention.nodes_ended_before(before)
        if row.reason != Reason.NO_CONTACT or row.ended_at < may_return_from
    ]
    users = ledger.retention.node_uses() if old else ()
    named = {use.node for use in users if use.batch in lives.kept}
    for name in ledger.nodes.names_of_drained():
        named |= namesakes.deciding_drains(ledger.nodes.named(name))
    return [row for row in old if row.id not in named]


def _offer_files(
    ledger: LedgerReader, store: Store, choice: EvictionPlan, found: GcPlan, policy: Policy
) -> None:
    """Offer each stored file to `choice` for eviction, and pin the files that must stay.

    The store's listing and the ledger's rows are both sorted by digest, so they are merged in one
    pass.
    """
    moment, symlinks = found.moment, store.local.symlinks
    linked: set[str] = set()
    missing: set[str] = set()
    for note in symlinks.notes():
        (missing if symlinks.is_missing(note) else linked).add(note.digest)
    missing = set() if policy.missing_links else missing - linked
    missing_bytes = 0
    keeps_orphans = has_live_url(ledger) and not store.bucket
    rows = groupby(ledger.retention.object_uses(moment.uploaded_after), lambda row: row.digest)
    users = ((digest, [use.batch for use in uses]) for digest, uses in rows)
    used: tuple[str, list[int]] = "", []
    for digest, size, changed_at in store.object_store.inventory():
        while used[0] < digest:
            used = next(users, ("~", []))
        batches = used[1] if used[0] == digest else []
        is_pinned = 0 in batches or digest in linked or digest in missing
        missing_bytes += size if digest in missing else 0
        if not batches:
            found.orphans.add(digest)
            is_pinned |= keeps_orphans or changed_at > moment.wall - _ORPHAN_KEPT_SECONDS
        choice.offer(StoredItem(FILE, digest, size, choice.retention.last_user(batches)), is_pinned)
    if missing and policy.is_thorough:
        found.warnings.append(
            f"the store keeps {counted(len(missing), 'file')} ({format_bytes(missing_bytes)}) for "
            "published symlinks that have been moved or deleted. If they were all deleted: "
            "surefoot gc --missing-links"
        )


def _logs_and_directories(
    ledger: LedgerReader, store: Store, lives: BatchRetention, moment: Moment
) -> Iterator[tuple[StoredItem, bool]]:
    """Yield each log segment and work directory, with whether it is pinned.

    Anything made after the snapshot has a higher id, and is pinned.
    """
    for batch, segment, size in store.logs.inventory():
        item = StoredItem(LOG, f"{batch}/{segment}", size, lives.last_user([batch]))
        yield item, segment > moment.last_id
    last_batch, left = ledger.settings.counters().last_batch, store.local.leftovers()
    wanted = {each.attempt for each in left if each.attempt}
    rows = ledger.retention.unsuccessful_attempts() if wanted else ()
    batches = {row.id: row.batch for row in rows if row.id in wanted}
    for each in left:
        batch = each.batch or batches.get(each.attempt, 0)
        # A live batch's directory may be changing, so its size is not measured.
        is_live = batch in lives.busy
        item = StoredItem(
            DIRECTORY, each.name, 0 if is_live else each.size(), lives.last_user([batch])
        )
        yield item, each.attempt > moment.last_id or each.batch > last_batch


def _intermediates(
    ledger: LedgerReader, kept: list[BatchAgeRow], lives: BatchRetention
) -> set[str]:
    inner: set[str] = set()
    final: set[str] = set()
    for batch in (row for row in kept if row.id not in lives.busy):
        read, rest = split_by_use(ledger.retention.results_of_batch(batch.id))
        # The files that a failed job read are kept, because a retry will read them again.
        (final if batch.unsuccessful else inner).update(read)
        final |= rest
        inputs = ledger.objects.references_of("input", batch.id)
        final.update(row.digest for row in inputs)
    return inner - final
