"""Start the `surefoot` command by forking a Python process that has already imported it.

Starting Python and importing Surefoot takes most of the time of a short command, and of a server's
start. A forked command is still a process of its own, which runs the real `main` with its own
arguments, environment, directory and streams. It differs from a new Python in three ways: every
module is loaded, all forks share one hash seed, and /proc shows the command line and environment of
the preloaded process. A test that is about one of those needs the mark `new_python`.

The preloaded process is separate from pytest, because pytest has threads and database connections
that a fork would break. This file is also that process's program.
"""

import atexit
import ctypes
import gc
import importlib
import os
import pkgutil
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from types import SimpleNamespace

_READ_WHEN_PYTHON_STARTS = ("PYTHON", "LC_", "LANG", "LD_", "TZ")
_ENTERS_SMALL_DISK = re.compile(
    r"nsenter --target=(?P<pid>\d+) --user --mount --preserve-credentials( --wd=(?P<cwd>\S+))?"
)
_AS_A_MODULE = [sys.executable, "-P", "-m", "surefoot"]
_NOT_PRELOADED = ("__main__", "hail", "ray", "kubernetes", "pods", "snakemake")
_LIBRARIES_IMPORTED_LATE = (
    *("anyio._backends._asyncio", "charset_normalizer", "cronsim", "cryptography.x509"),
    *("encodings.ascii", "encodings.idna", "prometheus_client", "ruamel.yaml"),
    *("uvicorn.lifespan.off", "uvicorn.protocols.http.h11_impl"),
    "uvicorn.protocols.websockets.websockets_sansio_impl",
)


class PreloadedPython:
    """The process that commands are forked from."""

    def __init__(self, env):
        self._start_up_variables = _start_up_variables(env)
        self._folder = tempfile.mkdtemp(prefix="surefoot-tests-")
        self._address = os.path.join(self._folder, "socket")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address)
            listener.listen()
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=env,
                pass_fds=[listener.fileno()],
            )

    def can_start(self, prefix, options):
        """Whether a fork would behave like `subprocess.Popen` with this prefix and options."""
        return (
            (not prefix or _ENTERS_SMALL_DISK.fullmatch(" ".join(map(str, prefix))))
            and options.keys() <= {"bufsize", "cwd", "env", "stdin", "stdout", "stderr"}
            and _start_up_variables(options["env"]) == self._start_up_variables
        )

    def start(self, prefix, arguments, bufsize=0, **options):
        """Start a command. Its pipes are never buffered."""
        return ForkedCommand(self._address, prefix, arguments, **options)

    def close(self):
        self._process.communicate()
        shutil.rmtree(self._folder)


def _start_up_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_WHEN_PYTHON_STARTS)}


class ForkedCommand:
    """A running command, with the part of `subprocess.Popen`'s interface that its callers use."""

    def __init__(
        self,
        address,
        prefix,
        arguments,
        *,
        cwd,
        env,
        stdin,
        stdout,
        stderr,
        start_new_session=False,
    ):
        self.args = [os.fsdecode(argument) for argument in arguments]
        self.returncode = None
        streams = [
            _open_stream(stdin, "wb"),
            _open_stream(stdout, "rb"),
            _open_stream(stderr, "rb"),
        ]
        theirs, (self.stdin, self.stdout, self.stderr) = zip(*streams, strict=True)
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(address)
            socket.send_fds(caller, [b"!"], theirs)
            self._connection = Connection(caller.detach())
        for descriptor in theirs:
            os.close(descriptor)
        self._connection.send((prefix, self.args, os.fspath(cwd), dict(env), start_new_session))
        self.pid = self._connection.recv()
        self._received = {pipe: bytearray() for pipe in (self.stdout, self.stderr) if pipe}

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not self._connection.poll(timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._connection:
                self.returncode = self._connection.recv()
        return self.returncode

    def communicate(self, input=None, timeout=None):
        if self.stdin and not self.stdin.closed:
            # Every command reads all its input before it prints much, so this cannot deadlock.
            with self.stdin, suppress(BrokenPipeError):
                self.stdin.write(input or b"")
        deadline = timeout and time.monotonic() + timeout
        while pipes := [pipe for pipe in self._received if not pipe.closed]:
            seconds_left = deadline and max(0, deadline - time.monotonic())
            if not (readable := wait(pipes, seconds_left)):
                raise subprocess.TimeoutExpired(self.args, timeout)
            for pipe in readable:
                self._received[pipe] += (data := pipe.read(1 << 16))
                if not data:
                    pipe.close()
        self.wait(timeout)
        return [pipe and bytes(self._received[pipe]) for pipe in (self.stdout, self.stderr)]

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()
        self.wait()


def _open_stream(stream, mode):
    """Return a descriptor for the command, and the caller's end if the stream is a pipe."""
    if stream == subprocess.DEVNULL:
        return os.open(os.devnull, os.O_RDWR), None
    if stream != subprocess.PIPE:
        return os.dup(stream if isinstance(stream, int) else stream.fileno()), None
    reader, writer = os.pipe()
    theirs, ours = (reader, writer) if mode == "wb" else (writer, reader)
    return theirs, os.fdopen(ours, mode, buffering=0)


# The rest of this file runs in the preloaded process and its forks.


def _preload():
    import surefoot

    for module in pkgutil.walk_packages(surefoot.__path__, "surefoot."):
        if not any(part.startswith(_NOT_PRELOADED) for part in module.name.split(".")):
            importlib.import_module(module.name)
    for name in _LIBRARIES_IMPORTED_LATE:
        importlib.import_module(name)
    gc.freeze()


def _fork_for_each_caller(listener):
    """Return a caller's socket in a new fork. The parent reports exits, and ends with pytest."""
    callers = {}
    # Waiting on this socket cannot miss a signal that arrives just before the wait begins.
    signalled, signaller = socket.socketpair()
    signaller.setblocking(False)
    signal.set_wakeup_fd(signaller.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while sys.stdin not in (ready := wait([listener, signalled, sys.stdin])):
        if signalled in ready:
            signalled.recv(4096)
            _report_exits(callers)
        if listener in ready:
            caller, _ = listener.accept()
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for inherited in (listener, signalled, signaller, *callers.values()):
                    inherited.close()
                return caller
            callers[pid] = Connection(caller.detach())
    os._exit(0)


def _report_exits(callers):
    while callers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        pid, status = ended
        with callers.pop(pid) as connection, suppress(ConnectionError):
            connection.send(os.waitstatus_to_exitcode(status))


def _become_command(caller):
    """Take on the streams and surroundings that the caller asks for, and return its command."""
    _, streams, _, _ = socket.recv_fds(caller, 1, 3)
    with Connection(caller.detach()) as connection:
        prefix, arguments, cwd, env, start_new_session = connection.recv()
        connection.send(os.getpid())
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = os.fdopen(0, errors=sys.stdin.errors, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
    if start_new_session:
        os.setsid()
    os.chdir(cwd)
    if prefix:
        _enter_namespaces(**_ENTERS_SMALL_DISK.fullmatch(" ".join(prefix)).groupdict())
    os.environ.clear()
    os.environ.update(env)
    return prefix, arguments


def _enter_namespaces(pid, cwd):
    """Do what `nsenter` does for `SmallDisk.prefix`, without starting another program."""
    paths = [f"/proc/{pid}/ns/user", f"/proc/{pid}/ns/mnt", cwd or "."]
    *namespaces, directory = descriptors = [os.open(path, os.O_RDONLY) for path in paths]
    for namespace in namespaces:
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            raise OSError(ctypes.get_errno(), f"cannot enter the namespaces of pid {pid}")
    if cwd:
        os.fchdir(directory)
    for descriptor in descriptors:
        os.close(descriptor)


def _fork_servers_too(address, prefix):
    """Have this command fork the server that it starts, in the same namespaces."""
    from surefoot.client import autostart

    def fork_server(command, **options):
        assert command[: len(_AS_A_MODULE)] == _AS_A_MODULE, command
        namespaces = [word for word in prefix if not word.startswith("--wd=")]
        return ForkedCommand(address, namespaces, command[len(_AS_A_MODULE) :], **options)

    autostart.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": fork_server})


def _main():
    status = 1

    # This runs after every other exit handler, and skips the slow unloading of the modules.
    @atexit.register
    def leave():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    listener = socket.socket(fileno=int(sys.argv[1]))
    address = listener.getsockname()
    _preload()
    prefix, arguments = _become_command(_fork_for_each_caller(listener))
    _fork_servers_too(address, prefix)
    sys.argv = ["surefoot", *arguments]
    try:
        importlib.import_module("surefoot.cli.main").main()
        status = 0
    except SystemExit as request:
        status = request.code or 0


if __name__ == "__main__":
    _main()
