"""Find out what a job's processes are writing."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from surefoot.node.keeper.linux import is_alive, read_proc


def open_for_writing(pids: Iterable[int], only_to_append: bool = False) -> list[bytes]:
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
                        is_file = stat.S_ISREG(status.st_mode) and status.st_nlink
                        if is_file and (not only_to_append or _appends(pid, int(number))):
                            paths.add(os.readlink(link))
    return sorted(paths)


def _appends(pid: int, descriptor: int) -> bool:
    flags = read_proc(f"{pid}/fdinfo/{descriptor}").partition(b"flags:")[2].split()
    return bool(flags and int(flags[0], 8) & os.O_APPEND)


def bytes_written(pids: Iterable[int]) -> int | None:
    """Add up what these processes, and the children that they have waited for, have written.

    Return None if any of the counts cannot be read.
    """
    total = 0
    for pid in pids:
        words = read_proc(f"{pid}/io").split()
        counts = dict(zip(words[::2], words[1::2], strict=False))
        if b"wchar:" in counts:
            # Only `write_bytes` includes writes through mmap.
            total += max(int(counts[b"wchar:"]), int(counts.get(b"write_bytes:", 0)))
        elif is_alive(pid):
            return None
    return total


def shown(path: bytes) -> str:
    return path[-300:].decode(errors="backslashreplace")
