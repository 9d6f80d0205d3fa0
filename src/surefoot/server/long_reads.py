"""Work that reads a whole ledger or batch. It runs in a thread, on a snapshot of its own."""

import asyncio
from contextlib import closing
from itertools import islice
from typing import IO

from surefoot.errors import Unavailable
from surefoot.ledger.auditing import ledger_problems, memory_problems
from surefoot.ledger.database import Database
from surefoot.ledger.reading import Reader
from surefoot.server.commits import CommitLoop
from surefoot.spec.files import File
from surefoot.spec.text import from_bytes, quoted
from surefoot.store.logs import LogStore
from surefoot.store.objects import Objects
from surefoot.wire import codec
from surefoot.wire.views import Audit

_DAMAGE_SHOWN = 100


async def audit(commits: CommitLoop, objects: Objects) -> Audit:
    in_memory = memory_problems(commits.database, commits.state)
    result = await asyncio.to_thread(_audit_snapshot, commits.database.path, commits.logs, objects)
    result.problems += in_memory
    result.ok = not result.problems
    return result


def _audit_snapshot(path: str, logs: LogStore, objects: Objects) -> Audit:
    with closing(Database(path, read_only=True)) as database, database.transaction():
        problems = ledger_problems(database)
        for batch, segment, size in database.rows("log_segments"):
            if problem := logs.problem_with(batch, segment, size):
                problems.append(problem)
        cached = (codec.decode(row["files"], list[File]) for row in database.rows("cached_files"))
        damaged = (
            file
            for files in cached
            for file in files
            if file.digest and not objects.holds(file.digest)
        )
        problems += (
            f"the store's copy of {quoted(file.path)} "
            f"({from_bytes(objects.path_of(file.digest))}) is missing or damaged; "
            "the next run that needs it makes it again"
            for file in islice(damaged, _DAMAGE_SHOWN)
        )
        return Audit(ok=not problems, problems=problems, **database.one("totals"))


async def write_history(commits: CommitLoop, address: str, where: list[str], to: IO[bytes]) -> None:
    """Write it out in full first, so that a slow reader does not hold a snapshot open."""
    await asyncio.to_thread(_write_history, commits.database.path, address, where, to)


def _write_history(path: str, address: str, where: list[str], to: IO[bytes]) -> None:
    with closing(Database(path, read_only=True)) as database, database.transaction():
        reader = Reader(database)
        try:
            for entry in reader.history(reader.resolve(address, where)):
                to.write(codec.encode(entry) + b"\n")
            to.seek(0)
        except OSError as error:
            raise Unavailable(f"the server cannot hold the reply: {error.strerror}.") from None
