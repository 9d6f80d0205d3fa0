"""Give a process bind mounts that only it and its children see. This needs no privilege.

The keeper uses this module, so it imports only the standard library. When it is run as a program,
it tests whether mounting works.
"""

import errno
import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache

Mount = tuple[bytes, bytes, bool]
"""A source, the path at which it appears, and whether it is read-only there."""

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 32, 4096, 16384, 1 << 19
_PR_SET_NO_NEW_PRIVS, _ID_MASK = 38, 0xFFFFFFFF
# A user namespace may not clear these flags. They have the same values in statvfs and in mount.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


@cache
def are_allowed(for_accounts: bool = False) -> bool:
    """Return whether this user may make bind mounts.

    A real mount is tried, because some systems allow the namespace but refuse the mount.
    """
    import subprocess

    command = [sys.executable, "-I", "-S", __file__, "as-root" if for_accounts else "as-anyone"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def enter_namespace_for(uid: int, gid: int, groups: Sequence[int], mounts: Iterable[Mount]) -> None:
    """Make mounts as root, for a process that is about to give up root and become an account.

    The kernel follows the paths with the account's rights, so a symlink that was swapped in leads
    nowhere new. Setuid programs stop working, because the account chose what they would see.
    """
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.chdir("/")  # Otherwise /proc/self/cwd would lead past the closed directories above it.
    os.setgroups(groups)
    libc.setfsgid(gid)
    libc.setfsuid(uid)
    try:
        # These calls report no errors, but an id of -1 makes them return the present id.
        if (libc.setfsuid(-1) & _ID_MASK, libc.setfsgid(-1) & _ID_MASK) != (uid, gid):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        enter_namespace(mounts, may_use_user_namespace=False)
    finally:
        libc.setfsuid(0)


def enter_namespace(mounts: Iterable[Mount], may_use_user_namespace: bool = True) -> None:
    """Move this process into a new mount namespace, and make `mounts` there.

    Call this in a process with one thread, just before it starts a job. It may raise OSError.
    """
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int, path: bytes | None = None) -> None:
        if result != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)

    def mount(source: bytes | None, target: bytes, flags: int) -> None:
        check(libc.mount(source, target, None, ctypes.c_ulong(flags), None), source or target)

    user, group = os.geteuid(), os.getegid()
    # Try without a user namespace first. Root does not need one, and would lose privileges in it.
    if not may_use_user_namespace:
        check(libc.unshare(_CLONE_NEWNS))
    elif libc.unshare(_CLONE_NEWNS) != 0:
        check(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    # Later mounts on the host, such as automount's, still appear in this namespace. Mounts that are
    # made here never appear on the host.
    mount(None, b"/", _MS_REC | _MS_SLAVE)
    for source, target, is_read_only in mounts:
        mount(source, target, _MS_BIND | _MS_REC)
        if is_read_only:
            locked = os.statvfs(target).f_flag & _LOCKED_FLAGS
            mount(None, target, _MS_BIND | _MS_REMOUNT | _MS_RDONLY | locked)


if __name__ == "__main__":
    enter_namespace(
        [(os.fsencode(__file__), os.fsencode(__file__), True)], sys.argv[1] != "as-root"
    )
