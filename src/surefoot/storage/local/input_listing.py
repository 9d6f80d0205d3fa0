"""List the contents of an input, as a job that reads the input would see them."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator

from surefoot.spec.text import from_bytes, to_bytes

# Publishing briefly creates temporary files with these names beside an output.
_DRAFT = re.compile(rb"\.surefoot-\d+(-\d+-old)?")


def walk_input(
    root: str, top: str, is_left_out: Callable[[str], object] = lambda _: False
) -> Iterator[tuple[str, os.stat_result]]:
    """List a file, or a directory and then its contents in order. Symlinks are followed.

    Paths are relative to `root`, unless `top` is absolute. The same holds for the path in an
    OSError.
    """
    todo: list[tuple[str, tuple[tuple[int, int], ...]]] = [(top, ())]
    while todo:
        path, above = todo.pop()
        whole = to_bytes(os.path.join(root, path))
        try:
            status = os.stat(whole)
            names = os.listdir(whole) if stat.S_ISDIR(status.st_mode) else []
        except OSError as error:
            is_broken = error.errno == errno.ENOENT and os.path.islink(whole)
            cause = "it is a broken symlink" if is_broken else error.strerror
            raise OSError(error.errno, cause, path) from None
        identity = status.st_dev, status.st_ino
        if identity in above:
            raise OSError(errno.ELOOP, "it is a symlink loop", path)
        yield path, status
        names = [name for name in names if not _DRAFT.fullmatch(name)]
        inside = (f"{path}/{from_bytes(name)}" for name in sorted(names, reverse=True))
        todo += ((each, (*above, identity)) for each in inside if not is_left_out(each))
