"""Choose the id of a publication that a client makes. The id names its temporary files.

Repeating a publication with the same id removes what an interrupted one left, so the id must be the
same the next time. But two commands that run at once must never have the same id. Each command
therefore locks the first free *slot* in its home, and the id comes from that slot.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from itertools import count

from surefoot.errors import Unavailable
from surefoot.home import Home
from surefoot.storage.local.locks import lock

_SEED_BYTES = 16


@contextmanager
def publication_id(home: Home, root: str, outputs: Sequence[str]) -> Iterator[int]:
    with ExitStack() as held:
        try:
            seed = _seed_of_free_slot(home, held)
        except (OSError, Unavailable):  # A download must work without a usable home.
            seed = os.urandom(_SEED_BYTES)
        # Some network file systems have locks that other hosts do not see.
        named = ascii((seed, os.uname().nodename, root, *outputs))
        yield int.from_bytes(sha256(named.encode()).digest()[:7])


def _seed_of_free_slot(home: Home, held: ExitStack) -> bytes:
    home.create()
    os.makedirs(home.published, exist_ok=True)
    slots = count()
    while True:
        path = os.path.join(home.published, f"slot-{next(slots)}")
        file = held.enter_context(open(path, "a+b", buffering=0))  # noqa: SIM115
        if lock(file, path):
            if not os.fstat(file.fileno()).st_size:
                file.write(os.urandom(_SEED_BYTES))
            return os.pread(file.fileno(), _SEED_BYTES, 0)
