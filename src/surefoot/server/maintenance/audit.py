"""Audit the ledger, the server's memory and the store, and repair derived data."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from surefoot.ledger import references
from surefoot.ledger.audit import AuditFinding, findings, memory_problems
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.repair import repair
from surefoot.protocol.views import Audit
from surefoot.server.auth.secrets import Vault
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.snapshots import on_snapshot
from surefoot.spec.text import quoted
from surefoot.storage.store import Store

_DAMAGE_SHOWN = 100
_Found = tuple[list[AuditFinding], dict[str, int]]


async def audit(commits: CommitLoop, store: Store, vault: Vault, may_repair: bool) -> Audit:
    """Run an audit and, if `may_repair`, repair what it finds.

    Each check lists only its first findings, so audit and repair are repeated for as long as they
    fix something.
    """

    def at_once() -> Callable[[Database], _Found]:
        in_memory = memory_problems(commits.database, commits.state)
        in_memory += filter(None, [vault.problem(commits.database)])
        return partial(_look, store, [*map(AuditFinding, in_memory)])

    found, totals = await on_snapshot(commits, at_once)
    repaired: dict[str, None] = {}
    while may_repair and found and not found[0].is_of_file:
        state = commits.state
        commits.rewrite(partial(repair, commits.database, found, state.wall, state.next_id()))
        before, (found, totals) = found, await on_snapshot(commits, at_once)
        left = {each.text for each in found}
        if not (
            mended := [e.text for e in before if e.text not in left and e.text not in repaired]
        ):
            break
        repaired |= dict.fromkeys(mended)
    problems = [each.text for each in found]
    return Audit(ok=not problems, problems=problems, repaired=[*repaired], **totals)


def _look(store: Store, in_memory: list[AuditFinding], database: Database) -> _Found:
    found = findings(database)
    try:
        missing = list(islice(_in_store(database, store), _DAMAGE_SHOWN))
        # No ledger has signed this store, so it may be absent or the wrong one. Do not mark its
        # files as lost.
        if missing and not store.other_ledgers(""):
            missing = [AuditFinding(f"the store {store.name} is not there, or is not the same one")]
        found += missing
    except ConnectionError as error:
        found.append(AuditFinding(f"the store {store.name} cannot be reached: {error.strerror}"))
    return found + in_memory, dict(database.one("totals"))


def _in_store(database: Database, store: Store) -> Iterator[AuditFinding]:
    for holder, paths, is_wanted in references.holdings(database):
        if is_wanted and paths:
            for digest in store.object_store.missing(list(paths)):
                if not references.tombstones(database, [digest]):
                    cure = "makes" if holder.kind == "result" else "sends"
                    yield AuditFinding(
                        f"the store's copy of {quoted(paths[digest])} "
                        f"({store.object_store.place_of(digest)}) "
                        f"is missing or damaged; the next run that needs it {cure} it again",
                        lost=digest,
                    )
    for batch, segment, size in database.rows("log_segments"):
        if problem := store.logs.problem_with(batch, segment, size):
            yield AuditFinding(problem, lost_log=(batch, segment))
