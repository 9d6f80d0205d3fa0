"""Read a file that is being uploaded."""

import os
from collections.abc import Iterator

from surefoot.errors import BadInput
from surefoot.spec.text import quoted
from surefoot.storage.local.digests import BLOCK_BYTES


def blocks_of(path: bytes, start: int, stop: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(start)
        while left := stop - file.tell():
            if not (block := file.read(min(BLOCK_BYTES, left))):
                raise changed_error(path)
            yield block


def changed_error(path: bytes) -> BadInput:
    return BadInput(f"{quoted(os.fsdecode(path), 300)} changed while it was being uploaded.")
