"""Do I/O on the store for a request, in threads that no other work needs."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from surefoot.errors import Unavailable
from surefoot.server.http.endpoint import RetryLater

T = TypeVar("T")
# A bucket that does not answer holds a thread for minutes, and must not hold those of other routes.
_store_threads = ThreadPoolExecutor(32, "store")


async def in_thread(work: Callable[[], T]) -> T:
    """Do I/O on the store, and turn its failure into a reply."""
    try:
        return await asyncio.get_running_loop().run_in_executor(_store_threads, work)
    except OSError as error:
        raise store_failure(error) from None


def store_failure(error: OSError) -> Unavailable:
    if isinstance(error, ConnectionError):
        return RetryLater(f"the server cannot reach the store's bucket: {error.strerror}.")
    return Unavailable(f"the store failed on the server: {error.strerror}.")


async def blocks_in_thread(blocks: Generator[bytes, None, None]) -> AsyncGenerator[bytes, None]:
    """Read each block in a thread when it is asked for, and close `blocks` at the end."""
    while True:
        read = _store_threads.submit(next, blocks, b"")
        try:
            if not (block := await asyncio.wrap_future(read)):
                return
            yield block
        except BaseException:
            # A generator cannot be closed while a thread is running it.
            read.add_done_callback(lambda _: blocks.close())
            raise
