"""Work that reads a whole ledger or batch. It runs in a thread, on a snapshot of its own."""

import asyncio
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import IO

from surefoot.errors import Unavailable
from surefoot.ledger.auditing import ledger_problems, memory_problems
from surefoot.ledger.database import Database
from surefoot.ledger.reading import Reader
from surefoot.server.commits import CommitLoop
from surefoot.spec.files import File
from surefoot.spec.text import quoted
from surefoot.store.opening import Store
from surefoot.wire import codec
from surefoot.wire.views import Audit

_DAMAGE_SHOWN = 100


async def audit(commits: CommitLoop, store: Store) -> Audit:
    in_memory = memory_problems(commits.database, commits.state)
    result = await asyncio.to_thread(_audit_snapshot, commits.database, store)
    result.problems += in_memory
    result.ok = not result.problems
    return result


def _audit_snapshot(ledger: Database, store: Store) -> Audit:
    with closing(ledger.snapshot()) as database, database.transaction():
        problems = ledger_problems(database)
        try:
            problems += islice(_store_problems(database, store), _DAMAGE_SHOWN)
        except ConnectionError as error:
            problems.append(f"the store {store.name} cannot be reached: {error.strerror}")
        return Audit(ok=not problems, problems=problems, **database.one("totals"))


def _store_problems(database: Database, store: Store) -> Iterator[str]:
    for batch, segment, size in database.rows("log_segments"):
        if problem := store.logs.problem_with(batch, segment, size):
            yield problem
    for row in database.rows("cached_files"):
        paths = {f.digest: f.path for f in codec.decode(row["files"], list[File]) if f.digest}
        for digest in store.shelf.missing(list(paths)):
            yield (
                f"the store's copy of {quoted(paths[digest])} ({store.shelf.place_of(digest)}) is "
                "missing or damaged; the next run that needs it makes it again"
            )


async def write_history(commits: CommitLoop, address: str, where: list[str], to: IO[bytes]) -> None:
    """Write it out in full first, so that a slow reader does not hold a snapshot open."""
    await asyncio.to_thread(_write_history, commits.database, address, where, to)


def _write_history(ledger: Database, address: str, where: list[str], to: IO[bytes]) -> None:
    with closing(ledger.snapshot()) as database, database.transaction():
        reader = Reader(database)
        try:
            for entry in reader.history(reader.resolve(address, where)):
                to.write(codec.encode(entry) + b"\n")
            to.seek(0)
        except OSError as error:
            raise Unavailable(f"the server cannot hold the reply: {error.strerror}.") from None
