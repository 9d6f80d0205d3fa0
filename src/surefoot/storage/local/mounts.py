"""Give a process bind mounts that only it and its children see. This needs no privilege.

The keeper uses it, so it imports only the standard library. Run as a program, it tries a mount.
"""

import os
import sys
from collections.abc import Iterable
from functools import cache

Mount = tuple[bytes, bytes, bool]
"""A source, the path at which it appears, and whether it is read-only there."""

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 32, 4096, 16384, 1 << 19
# A user namespace may not drop these flags. statvfs and mount give them the same numbers.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


@cache
def are_allowed() -> bool:
    """Say whether this user may mount. Some systems grant the namespace and refuse the mount."""
    import subprocess

    probe = subprocess.run(
        [sys.executable, "-I", "-S", __file__], stdin=subprocess.DEVNULL, capture_output=True
    )
    return probe.returncode == 0


def enter_namespace(mounts: Iterable[Mount]) -> None:
    """Call this in a process with one thread, just before it starts a job. It may raise OSError."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int, path: bytes | None = None) -> None:
        if result != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)

    def mount(source: bytes | None, target: bytes, flags: int) -> None:
        check(libc.mount(source, target, None, ctypes.c_ulong(flags), None), source or target)

    user, group = os.geteuid(), os.getegid()
    if libc.unshare(_CLONE_NEWNS) != 0:  # Root needs no user namespace, and would lose rights.
        check(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    # Mounts that the machine makes later, as automount does, still come in. These never go out.
    mount(None, b"/", _MS_REC | _MS_SLAVE)
    for source, target, is_read_only in mounts:
        mount(source, target, _MS_BIND | _MS_REC)
        if is_read_only:
            locked = os.statvfs(target).f_flag & _LOCKED_FLAGS
            mount(None, target, _MS_BIND | _MS_REMOUNT | _MS_RDONLY | locked)


if __name__ == "__main__":
    enter_namespace([(os.fsencode(__file__), os.fsencode(__file__), True)])
