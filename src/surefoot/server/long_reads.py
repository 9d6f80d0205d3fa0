"""Work that reads a whole ledger or batch. It runs in a thread, on a snapshot of its own."""

import asyncio
from contextlib import closing
from typing import IO

from surefoot.errors import Unavailable
from surefoot.ledger.auditing import ledger_problems, memory_problems
from surefoot.ledger.database import Database
from surefoot.ledger.reading import Reader
from surefoot.server.commits import CommitLoop
from surefoot.store.logs import LogStore
from surefoot.wire import codec
from surefoot.wire.views import Audit


async def audit(commits: CommitLoop) -> Audit:
    in_memory = memory_problems(commits.database, commits.state)
    result = await asyncio.to_thread(_audit_snapshot, commits.database.path, commits.logs)
    result.problems += in_memory
    result.ok = not result.problems
    return result


def _audit_snapshot(path: str, logs: LogStore) -> Audit:
    with closing(Database(path, read_only=True)) as database, database.transaction():
        problems = ledger_problems(database)
        for batch, segment, size in database.rows("log_segments"):
            if problem := logs.problem_with(batch, segment, size):
                problems.append(problem)
        return Audit(ok=not problems, problems=problems, **database.one("totals"))


async def write_history(commits: CommitLoop, address: str, to: IO[bytes]) -> None:
    """Write it out in full first, so that a slow reader does not hold a snapshot open."""
    await asyncio.to_thread(_write_history, commits.database.path, address, to)


def _write_history(path: str, address: str, to: IO[bytes]) -> None:
    with closing(Database(path, read_only=True)) as database, database.transaction():
        reader = Reader(database)
        try:
            for entry in reader.history(reader.resolve(address)):
                to.write(codec.encode(entry) + b"\n")
            to.seek(0)
        except OSError as error:
            raise Unavailable(f"the server cannot hold the reply: {error.strerror}.") from None
