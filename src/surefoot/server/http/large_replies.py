"""Build a reply that may be too large for memory, such as a whole batch's history."""

from collections.abc import Callable
from functools import partial
from typing import IO

from surefoot.errors import Unavailable
from surefoot.home import Home
from surefoot.ledger.reader import LedgerReader
from surefoot.server.http.bodies import scratch
from surefoot.server.read_view import ReadView


async def written_to_file(
    home: Home, view: ReadView, write: Callable[[IO[bytes], LedgerReader], None]
) -> IO[bytes]:
    """Write a whole reply from a snapshot to a temporary file, and return the file.

    A slow client then does not hold the snapshot open.
    """
    file = scratch(home)
    try:
        await view.on_snapshot(partial(write, file))
        file.seek(0)
    except BaseException as error:
        file.close()
        if isinstance(error, OSError):
            raise Unavailable(
                f"the server cannot write the reply to a temporary file: {error.strerror}."
            ) from None
        raise
    return file
