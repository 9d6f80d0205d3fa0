"""Let one thread limit where symlinks may lead it, for the files that it reads.

A path can be checked before it is opened, but a running job can swap a symlink into it between the
two. So the check is made on the open file.
"""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from surefoot.spec.text import from_bytes
from surefoot.storage.local.hidden_proc import path_of

_may_lead_to: ContextVar[Callable[[str], bool] | None] = ContextVar("may_lead_to", default=None)


@contextmanager
def symlinks_only_to(is_allowed: Callable[[str], bool]) -> Iterator[None]:
    """Limit `digests.reading`. A path with no symlink is not limited, so check that beforehand."""
    before = _may_lead_to.set(is_allowed)
    try:
        yield
    finally:
        _may_lead_to.reset(before)


def check_opened(descriptor: int, path: bytes) -> None:
    if is_allowed := _may_lead_to.get():
        real = path_of(descriptor).removesuffix(b" (deleted)")
        if real != os.path.normpath(path) and not is_allowed(from_bytes(real)):
            raise PermissionError(errno.EACCES, "a symlink leads out of the job's sandbox", path)
