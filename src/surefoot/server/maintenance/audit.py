"""Audit the ledger, the server's memory and the store, and repair derived data."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from msgspec.structs import asdict

from surefoot.core.model.state import State
from surefoot.ledger.audit import AuditFinding, findings, holdings, memory_problems
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.repair import repair
from surefoot.ledger.tables.audit import TotalsRow
from surefoot.ledger.writer import LedgerWriter
from surefoot.protocol.views import Audit
from surefoot.server.auth.secrets import Vault
from surefoot.server.read_view import ReadView
from surefoot.spec.text import quoted
from surefoot.storage.store import Store

_DAMAGE_SHOWN = 100
_Found = tuple[list[AuditFinding], TotalsRow]
Rewrite = Callable[[Callable[[LedgerWriter], None]], None]
"""A function that changes the ledger in a transaction of its own, and reloads the state."""


async def audit(
    view: ReadView, store: Store, vault: Vault, rewrite: Rewrite | None = None
) -> Audit:
    """Run an audit and, if `rewrite` is given, repair what it finds.

    Each check lists only its first findings, so audit and repair are repeated for as long as they
    fix something.
    """

    def check_memory(state: State) -> Callable[[LedgerReader], _Found]:
        in_memory = memory_problems(view.ledger, state)
        in_memory += filter(None, [vault.problem(view.ledger)])
        return partial(_check_snapshot, store, [*map(AuditFinding, in_memory)])

    found, totals = await view.on_snapshot_with_state(check_memory)
    repaired: dict[str, None] = {}
    while rewrite and found and not found[0].is_file_damage:
        rewrite(partial(repair, found, view.state.wall, view.state.next_id()))
        before, (found, totals) = found, await view.on_snapshot_with_state(check_memory)
        left = {each.text for each in found}
        if not (
            mended := [e.text for e in before if e.text not in left and e.text not in repaired]
        ):
            break
        repaired |= dict.fromkeys(mended)
    problems = [each.text for each in found]
    return Audit(ok=not problems, problems=problems, repaired=[*repaired], **asdict(totals))


def _check_snapshot(store: Store, in_memory: list[AuditFinding], ledger: LedgerReader) -> _Found:
    found = findings(ledger)
    try:
        missing = list(islice(_in_store(ledger, store), _DAMAGE_SHOWN))
        # No ledger has signed this store, so it may be absent or the wrong one. Do not mark its
        # files as lost.
        if missing and not store.other_ledgers(""):
            missing = [
                AuditFinding(
                    f"the store {store.name} does not exist, or is not this ledger's store"
                )
            ]
        found += missing
    except ConnectionError as error:
        found.append(AuditFinding(f"the store {store.name} cannot be reached: {error.strerror}"))
    return found + in_memory, ledger.audit.totals()


def _in_store(ledger: LedgerReader, store: Store) -> Iterator[AuditFinding]:
    for holder, paths, is_wanted in holdings(ledger):
        if is_wanted and paths:
            for digest in store.object_store.missing(list(paths)):
                if not ledger.objects.tombstones([digest]):
                    cure = "makes" if holder.kind == "result" else "uploads"
                    yield AuditFinding(
                        f"the store's copy of {quoted(paths[digest])} "
                        f"({store.object_store.place_of(digest)}) "
                        f"is missing or damaged; the next run that needs it {cure} it again",
                        lost=digest,
                    )
    for row in ledger.audit.log_segments():
        if problem := store.logs.problem_with(row.batch, row.segment, row.size):
            yield AuditFinding(problem, lost_log=(row.batch, row.segment))
