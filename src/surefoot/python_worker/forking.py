"""Run a call in a fork of the worker, so that the call behaves as if it had a new Python."""

import atexit
import ctypes
import fcntl
import gc
import marshal
import mmap
import os
import stat
import struct
import sys
import time
from collections.abc import Callable

from . import protocol
from .protocol import Outcome, Request

_PR_SET_CHILD_SUBREAPER = 36
_HEADER = struct.Struct("BI")
"""What a fork has left for the worker in their shared memory, and its size."""
_NOTHING, _RAN, _WITH_IMPORTS, _HANDED_BACK = range(4)
Call = Callable[[Request], tuple[Outcome, list[str]]]
_libc = ctypes.CDLL(None)
_flush_c_streams = _libc.fflush
_is_own_fork = False


def _import_with_cheaper_forks() -> None:
    """Import `threading` and `logging` so that their handlers pass over this module's forks.

    The handlers clean up after other threads, which a worker that forks never has. They touch so
    many pages that they would be a third of the cost of a short call.
    """
    register = os.register_at_fork

    def register_for_other_forks(**handlers: Callable[[], object]) -> None:
        register(**{when: _unless_own_fork(handler) for when, handler in handlers.items()})

    os.register_at_fork = register_for_other_forks  # type: ignore[assignment]
    try:
        import logging  # noqa: F401 (It imports `threading`.)
    finally:
        os.register_at_fork = register


def _unless_own_fork(handler: Callable[[], object]) -> Callable[[], object]:
    return lambda: _is_own_fork or handler()


def _fork() -> int:
    global _is_own_fork
    _is_own_fork = True
    try:
        return os.fork()
    finally:
        _is_own_fork = False


_import_with_cheaper_forks()
import threading  # noqa: E402


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (This runs in each fork, where every page that it touches is copied.)
            stream.flush()
        except Exception:
            pass
    _flush_c_streams(None)


class Forker:
    """Forks one process at a time for a call, waits for it, and replies to the keeper.

    Each page that either process writes to after a fork costs a fault, and Python writes to every
    object that it touches. That is most of a short call's cost. So the worker does almost nothing
    between forks, and each fork reads its own request.
    """

    def __init__(self) -> None:
        self._descriptors = _open_descriptors()
        self._shared = mmap.mmap(-1, _HEADER.size + protocol.MAX_MESSAGE_BYTES)
        self._children_seconds = 0.0
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def hazard(self) -> str | None:
        """Say what the code that was just loaded has done that makes a fork unsafe, if anything."""
        if threading.active_count() > 1:
            return "started a thread"
        if _has_children():
            return "started a process"
        for descriptor in _open_descriptors() - self._descriptors:
            if not _can_be_shared(descriptor):
                return f"left {os.readlink(f'/proc/self/fd/{descriptor}')} open"
        return None

    def serve(
        self, call: Call, rehearse: Callable[[], None], message: bytes, goes_on: bool
    ) -> tuple[bytes | None, list[str]]:
        """Run the request in `message` and, with `goes_on`, later ones for the same function.

        A fork that has to wait for its request calls `rehearse` first.

        Return a request that still has to be run, or no bytes if the worker must exit. Also return
        the modules that the last fork had to import.
        """
        # A collection in a fork would otherwise write to every object, and so copy every page.
        gc.freeze()
        flush_output()
        shared, loaded = self._shared, protocol.decode_request(message).function
        while True:
            _HEADER.pack_into(shared, 0, _NOTHING, 0)
            if not (child := _fork()):
                self._be_child(call, rehearse, message, loaded)
            message, pid, status, peak_bytes = b"", 0, 0, 0
            while pid != child:
                pid, status, usage = os.wait4(-1, 0)
                self._children_seconds += usage.ru_utime + usage.ru_stime
                peak_bytes = max(peak_bytes, usage.ru_maxrss << 10)
            kind, size = _HEADER.unpack_from(shared)
            written = shared[_HEADER.size : _HEADER.size + size]
            if kind == _HANDED_BACK:
                return written, []
            # When the worker exits, the keeper adopts any processes that are left, and stops them.
            stays = os.WIFEXITED(status) and not _has_children()
            seconds = self._children_seconds + time.process_time()
            reply = written, status, seconds, peak_bytes, False, stays
            os.write(protocol.SOCKET, marshal.dumps(reply, protocol.MARSHAL_VERSION))
            if not stays:
                return b"", []
            if kind == _WITH_IMPORTS:
                return None, marshal.loads(shared[_HEADER.size + size :])
            if not goes_on:
                return None, []

    def _be_child(
        self, call: Call, rehearse: Callable[[], None], message: bytes, loaded: bytes | str
    ) -> None:
        code, pid, shared = 1, os.getpid(), self._shared
        try:
            # The worker's own handlers may delete things that later calls need.
            atexit._clear()
            if "numpy.random" in sys.modules or "torch" in sys.modules:
                _reseed()
            if not message:
                rehearse()
                message = protocol.receive()
            request = protocol.decode_request(message) if message else None
            kind, imports = _HANDED_BACK, b""
            if request and request.function == loaded:
                os.close(protocol.SOCKET)
                outcome, imported = call(request)
                message, code = marshal.dumps(outcome[:], protocol.MARSHAL_VERSION), outcome[2]
                kind, imports = (
                    (_WITH_IMPORTS, marshal.dumps(imported)) if imported else (_RAN, b"")
                )
            if os.getpid() == pid:  # The function itself may have forked, and returned twice.
                shared[_HEADER.size : _HEADER.size + len(message + imports)] = message + imports
                _HEADER.pack_into(shared, 0, kind, len(message))
                _exit_as_python_does()
        finally:
            os._exit(code)


def _has_children() -> bool:
    """Say whether any child is still alive, and reap the children that are not."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _open_descriptors() -> set[int]:
    # One of the names is that of the listing itself, which is closed by now.
    names = os.listdir("/proc/self/fd")
    return {int(name) for name in names if os.path.lexists(f"/proc/self/fd/{name}")}


def _can_be_shared(descriptor: int) -> bool:
    """Forks share a file's position and a connection's state, but a log has neither."""
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
        return True
    status = os.fstat(descriptor)
    # These are /dev/null, /dev/urandom and their like.
    return stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == 1


def _reseed() -> None:
    """Give this fork its own random numbers, unless the user chose a seed on import.

    Python does this for `random`, but NumPy and PyTorch would repeat the same numbers in each call.
    """
    numpy_random = sys.modules.get("numpy.random")
    # A generator loses its seed sequence when it is given a seed.
    if numpy_random and getattr(numpy_random.mtrand._rand._bit_generator, "_seed_seq", True):
        numpy_random.seed(list(memoryview(os.urandom(16)).cast("I")))
    torch = sys.modules.get("torch")
    # The seed that PyTorch draws for itself has 64 bits, and the seeds that people choose do not.
    if torch and torch.initial_seed() >> 32:
        torch.seed()


def _exit_as_python_does() -> None:
    if len(threading._active) > 1 or threading._threading_atexits:  # type: ignore[attr-defined]
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if multiprocessing := sys.modules.get("multiprocessing.util"):
        multiprocessing._exit_function()
    flush_output()
