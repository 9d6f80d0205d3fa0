"""Run long reads, such as of a whole ledger or batch, in a thread and on a separate snapshot."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import IO, TypeVar

from surefoot.errors import Unavailable
from surefoot.home import Home
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.job_queries import Reader
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.http.bodies import encode_reply, scratch

T = TypeVar("T")


async def on_snapshot(commits: CommitLoop, at_once: Callable[[], Callable[[Database], T]]) -> T:
    """Run a read in a thread, on a new snapshot of the ledger.

    `at_once` is called first, while the server's memory still matches the snapshot. It returns the
    function to run in the thread.
    """
    database = await asyncio.to_thread(commits.database.snapshot)
    with ExitStack() as opened:
        opened.enter_context(closing(database))
        opened.enter_context(database.transaction())
        database.one("last_id")  # The database takes the snapshot at the transaction's first read.
        work, handed_over = at_once(), opened.pop_all()

    def run() -> T:
        with handed_over:
            return work(database)

    return await asyncio.to_thread(run)


async def written_out(
    home: Home, commits: CommitLoop, write: Callable[[IO[bytes], Database], None]
) -> IO[bytes]:
    """Write a whole reply to a temporary file, and return the file.

    A slow client then does not hold a snapshot open.
    """
    file = scratch(home)
    try:
        await on_snapshot(commits, lambda: partial(write, file))
        file.seek(0)
    except BaseException as error:
        file.close()
        if isinstance(error, OSError):
            raise Unavailable(f"the server cannot hold the reply: {error.strerror}.") from None
        raise
    return file


def write_history(address: str, where: list[str], to: IO[bytes], database: Database) -> None:
    reader = Reader(database)
    for entry in reader.history(reader.resolve(address, where)):
        to.write(encode_reply(entry) + b"\n")
