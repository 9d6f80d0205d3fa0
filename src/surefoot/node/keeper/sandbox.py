"""Have bubblewrap build a sandbox, and start a job inside it.

bubblewrap does not start the job. It reports a signal and an exit code alike, and it would be given
the job's variables, such as LD_PRELOAD, while it is still outside the sandbox. So it runs only a
placeholder, and the job joins the placeholder's namespaces, as with `docker exec`. The job is then
the keeper's own child, and is measured, signalled and reaped like any other.
"""

import ctypes
import fcntl
import marshal
import os
import re
import signal
import socket
from contextlib import suppress
from typing import NoReturn

from surefoot.node.keeper import linux
from surefoot.node.keeper.protocol import KeeperOrder, Sandbox
from surefoot.node.keeper.spawn import SHORTAGES, CannotStart, Confinement, Spawner

# The first process adopts and reaps the job's orphans. `cat` shows that the sandbox is ready, and
# ends if the keeper dies. It is started again if the job kills it.
_PLACEHOLDER = (b"/bin/sh", b"-c", b"while cat; [ $? -gt 128 ]; do :; done")
_PLACEHOLDER_PROCESSES = 2
_PLACEHOLDER_VARIABLES = {b"PATH": b"/usr/bin:/bin:/run/current-system/sw/bin"}
_READY = b"\0"
_BUILD_SECONDS = 30.0
_NS_GET_USERNS = 0xB701
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
_CAPABILITY_VERSION = 0x20080522
_TO_CHANGE_ACCOUNT = 0b11100001  # CAP_CHOWN, CAP_KILL, CAP_SETGID and CAP_SETUID
_BIND = 4096
_REMOUNT_READ_ONLY = _BIND | 1 | 2 | 32  # MS_RDONLY, MS_NOSUID and MS_REMOUNT
_DEVICES = (b"null", b"zero", b"full", b"random", b"urandom", b"tty")
BLAMES_A_PATH = re.compile(rb"No such file|not found|Read-only file system|nonexistent")
HINT = (
    "the job ran in a sandbox, which hides some of the node's paths and makes others read-only. "
    "The node's operator can add a path with --sandbox-read or --sandbox-write"
)
_libc = ctypes.CDLL(None, use_errno=True)


class RunningSandbox:
    """A sandbox's namespaces, which last for as long as its first process does."""

    def __init__(self, sandbox: Sandbox) -> None:
        """Start to build the sandbox. This raises as `Spawner.spawn` does."""
        self._sandbox = sandbox
        self._first_pid = 0
        self._link, theirs = socket.socketpair()
        try:
            with theirs:
                self._link.send(_READY)
                self._bubblewrap = os.posix_spawn(
                    sandbox.argv[0],
                    [*sandbox.argv, b"--as-pid-1", b"--info-fd", b"3", b"--", *_PLACEHOLDER],
                    _PLACEHOLDER_VARIABLES,
                    file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), n) for n in range(4)],
                    setpgroup=0,
                )
        except OSError as error:
            self._link.close()
            if error.errno in SHORTAGES:
                raise
            raise _failed(f"cannot run {os.fsdecode(sandbox.argv[0])}: {error.strerror}") from None
        self.awaited_pid: int | None = self._bubblewrap
        """The keeper's child that exits only after every process in the sandbox has."""

    def wait_until_built(self) -> None:
        said = b""
        self._link.settimeout(_BUILD_SECONDS)
        try:
            with suppress(ConnectionError):
                while not said.endswith(_READY) and (more := self._link.recv(4096)):
                    said += more
        except TimeoutError:
            os.killpg(self._bubblewrap, signal.SIGKILL)
            raise _failed(f"bubblewrap had not finished after {_BUILD_SECONDS:g}s") from None
        if not (said.endswith(_READY) and (found := re.search(rb'"child-pid": *(\d+)', said))):
            message = re.sub(rb"(?s)\A\{.*?\}", b"", said).strip().decode(errors="replace")
            raise _failed(message or "bubblewrap was killed")
        self._first_pid = int(found[1])

    def spawn(self, spawner: Spawner, order: KeeperOrder, confinement: Confinement) -> int:
        """Do as `Spawner.spawn` does, but in a helper process that has joined the sandbox.

        The helper is forked while bubblewrap is still at work. When it exits, the keeper adopts the
        job.
        """
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0) as pipe:
            try:
                if (helper := os.fork()) == 0:
                    self._be_helper(spawner, order, confinement, writer)
            finally:
                os.close(writer)
            said = pipe.read()
        os.waitpid(helper, 0)
        if not said and confinement.group and confinement.group.oom_kills():
            raise CannotStart("out_of_memory", "the job reached its memory limit as it started")
        if not said:
            raise _failed("the process that starts the job was killed")
        self._first_pid, pid, code, reason, evidence = marshal.loads(said)
        if code:
            raise OSError(code, os.strerror(code))
        if reason:
            raise CannotStart(reason, evidence)
        return int(pid)

    def _be_helper(
        self, spawner: Spawner, order: KeeperOrder, confinement: Confinement, writer: int
    ) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            try:
                # Cgroups are read-only inside, so the job inherits its own from the helper.
                if confinement.group:
                    confinement.group.join()
                if confinement.cpus:
                    confinement.cpus.enter()
                if not self._first_pid:
                    self.wait_until_built()
                self._check_mounts()
                self._join()
                inside = order._replace(directory=self._sandbox.directory, returns=None)
                outcome = (
                    spawner.spawn(inside, confinement._replace(group=None, cpus=None)),
                    0,
                    "",
                    "",
                )
            except CannotStart as error:
                outcome = 0, 0, error.reason, error.evidence
            except OSError as error:
                outcome = 0, error.errno or 1, "", ""
            except ValueError as error:
                outcome = 0, 0, "start_failed", str(error)
            os.write(writer, marshal.dumps((self._first_pid, *outcome)))
        finally:
            os._exit(0)

    def _check_mounts(self) -> None:
        """Make sure that no symlink was slipped into a path after the agent had approved it."""
        root = b"/proc/%d/root" % self._first_pid
        for source, target, is_read_only in self._sandbox.checked_mounts:
            if not _is_mounted(source, root + target, is_read_only):
                raise _failed(f'"{os.fsdecode(source)}" was moved or replaced as the job started')

    def _join(self) -> None:
        try:
            mounts, *others, user = (
                os.open(f"/proc/{self._first_pid}/ns/{kind}", os.O_RDONLY)
                for kind in ("mnt", "pid", "ipc", "user")
            )
            own_user = os.stat("/proc/self/ns/user")
            # Without root, bubblewrap builds the sandbox in one user namespace, and then moves to
            # a second one, from which the mounts cannot be undone.
            builder = fcntl.ioctl(mounts, _NS_GET_USERNS)
            if not os.path.samestat(os.fstat(builder), own_user):
                _check(_libc.setns(builder, 0))
            for namespace in (mounts, *others):
                _check(_libc.setns(namespace, 0))
            if os.geteuid() == 0:
                # These are the machine's own device files, whose modes their owner could change.
                for name in _DEVICES:
                    _libc.mount(None, b"/dev/" + name, None, _REMOUNT_READ_ONLY, None)
                os.dup2(os.open(os.devnull, os.O_RDWR), 0)  # The keeper's is not read-only.
            for path in self._sandbox.covered_files:
                if _libc.mount(b"/dev/null", path, None, _BIND, None) and os.path.exists(path):
                    _check(-1)
            if not os.path.samestat(os.fstat(user), os.fstat(builder)):
                _check(_libc.setns(user, 0))
            _drop_privileges()
        except OSError as error:
            raise _failed(f"cannot join its namespaces: {error.strerror}") from None

    def has_leftovers(self) -> bool:
        """Return whether processes of the job remain, once its main process has been reaped."""
        if not self.awaited_pid:
            return False
        try:
            names = os.listdir(f"/proc/{self._first_pid}/root/proc")
        except OSError:
            return True
        return sum(map(str.isdigit, names)) != _PLACEHOLDER_PROCESSES

    def close(self) -> None:
        """Kill the first process. The kernel then kills every other process inside."""
        if self.awaited_pid and self._first_pid and self._link.fileno() >= 0:
            linux.send(self._first_pid, signal.SIGKILL)
        self._link.close()

    def on_reaped(self) -> None:
        """Note that `awaited_pid` has exited. If that was bubblewrap, its child may live on."""
        is_adopted = self.awaited_pid != self._first_pid and linux.is_child(self._first_pid)
        self.awaited_pid = self._first_pid if is_adopted else None


def with_hint(evidence: str | None) -> str | None:
    """Mention the sandbox if a call's exception is about a path."""
    if evidence and BLAMES_A_PATH.search(evidence.encode(errors="replace")):
        return f"{evidence}\n{HINT}"
    return evidence


def _failed(cause: str) -> CannotStart:
    return CannotStart("start_failed", f"the job's sandbox could not be built: {cause}")


def _is_mounted(source: bytes, target: bytes, is_read_only: bool) -> bool:
    descriptors = []
    try:
        descriptors.append(wanted := os.open(source, os.O_PATH))
        descriptors.append(found := os.open(target, os.O_PATH))
        flags = os.fstatvfs(wanted).f_flag ^ os.fstatvfs(found).f_flag
        return (
            os.readlink(b"/proc/self/fd/%d" % wanted) == source
            and os.path.sameopenfile(wanted, found)
            and (is_read_only or not flags & os.ST_RDONLY)
        )
    except OSError:
        return False
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _drop_privileges() -> None:
    """Make sure that the next program gets no capability, even as root or from a setuid file.

    Until then this process can still change its user, for a job that runs as its submitter.
    """
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _check(_libc.prctl(_PR_CAPBSET_DROP, 0, 0, 0, 0))
    capability = 1
    while _libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
        capability += 1
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _check(_libc.capget(header, sets))
    kept = sets[0] & _TO_CHANGE_ACCOUNT
    _check(_libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
