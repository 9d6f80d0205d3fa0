"""Find out what a job's processes are writing."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress


def open_for_writing(pids: Iterable[int]) -> list[bytes]:
    """List the regular files that these processes have open for writing, but not deleted ones."""
    paths = set()
    for pid in pids:
        folder = b"/proc/%d/fd" % pid
        with suppress(OSError):  # The process has gone, or belongs to another user.
            for number in os.listdir(folder):
                link = folder + b"/" + number
                # The mode of the link shows how the file was opened.
                with suppress(OSError):
                    if os.lstat(link).st_mode & stat.S_IWUSR:
                        status = os.stat(link)
                        if stat.S_ISREG(status.st_mode) and status.st_nlink:
                            paths.add(os.readlink(link))
    return sorted(paths)


def shown(path: bytes) -> str:
    return path[-300:].decode(errors="backslashreplace")
