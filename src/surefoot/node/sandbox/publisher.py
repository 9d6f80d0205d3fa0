"""Publish outputs from a process that is itself in a sandbox.

A running job can plant a symlink in a shared directory at any moment, so no check of a path would
hold for long. This process sees the shared directories and nothing private, wherever a symlink
points. It does not see the store either: the agent hands it each object as an open file.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from surefoot.node.sandbox.layout import Layout
from surefoot.node.sandbox.policy import SandboxPolicy
from surefoot.node.sandbox.user_paths import CannotSandbox
from surefoot.protocol import codec
from surefoot.protocol.link import Publication, PublicationResult
from surefoot.spec.files import File
from surefoot.spec.text import to_bytes
from surefoot.storage.local import files as local_files
from surefoot.storage.local.digests import Digests, reading
from surefoot.storage.local.publish import publish

_START = "import sys; sys.path[:] = sys.argv[1:]; from surefoot.node.sandbox.publisher import main"


class _Request(NamedTuple):
    publications: Sequence[Publication]
    held: list[str]
    """The digests of the new and the earlier files that the store has."""


class _Reply(NamedTuple):
    """Either a file that the process needs before it can go on, or the results."""

    wanted: File | None
    results: list[PublicationResult]


class SandboxedPublisher:
    """Starts the process when it is first needed, and keeps it. Use this from one thread."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._argv: list[str] = []
        self._inodes: dict[str, tuple[int, int]] = {}
        """The device and inode of each directory that is mounted in the process's sandbox."""
        self._process: subprocess.Popen[bytes] | None = None
        self._link: socket.socket | None = None

    def publish(
        self,
        policy: SandboxPolicy,
        publications: Sequence[Publication],
        held: list[str],
        path_of: Callable[[File], bytes],
    ) -> list[PublicationResult]:
        link = self._started(policy, publications[0].root)
        try:
            # The agent would take a ConnectionError for the server's, and try again for ever.
            with suppress(BrokenPipeError, ConnectionResetError), link.makefile("rb") as replies:
                link.sendall(codec.encode(_Request(publications, held)) + b"\n")
                for line in replies:
                    reply = codec.decode(line, _Reply)
                    if reply.wanted is None:
                        return reply.results
                    _send_object(link, reply.wanted, path_of)
            raise CannotSandbox("the process that publishes outputs ended; see the agent's log")
        except BaseException:
            self._stop()
            raise

    def _started(self, policy: SandboxPolicy, root: str) -> socket.socket:
        os.makedirs(self._scratch, exist_ok=True)
        layout = Layout(policy)
        layout.add_shared(is_read_only=False)
        layout.add_links_to(root)
        layout.add_temporary(self._scratch)
        python = [sys.executable, "-I", "-c", f"{_START}; main()", *filter(None, sys.path)]
        argv = [*layout.arguments(), "--chdir", "/", "--", *python]
        is_running = self._process and self._process.poll() is None
        # A mount follows a directory that is renamed, so outputs would go to the old directory.
        inodes = _inodes_of(layout.writable_sources())
        if self._link and is_running and (argv, inodes) == (self._argv, self._inodes):
            return self._link
        self._stop()
        self._link, theirs = socket.socketpair()
        variables = {n: v for n, v in os.environ.items() if n == "LD_LIBRARY_PATH"}
        with theirs:
            self._process = subprocess.Popen(
                [*map(to_bytes, argv)], stdin=theirs.fileno(), env=variables, start_new_session=True
            )
        self._argv, self._inodes = argv, inodes
        return self._link

    def _stop(self) -> None:
        """Closing the socket ends the process, which first removes its unfinished files."""
        if self._link:
            self._link.close()
        if self._process:
            self._process.wait()
        self._link = self._process = None

    def close(self) -> None:
        """Tell the process to end, without waiting. Any thread may call this."""
        if link := self._link:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


def _inodes_of(paths: list[str]) -> dict[str, tuple[int, int]]:
    inodes = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            inodes[path] = status.st_dev, status.st_ino
    return inodes


def _send_object(link: socket.socket, file: File, path_of: Callable[[File], bytes]) -> None:
    try:
        with reading(path_of(file)) as (descriptor, _):
            socket.send_fds(link, [b"."], [descriptor])
    except (local_files.Damaged, FileNotFoundError):
        link.sendall(b".")


class _AgentsObjects:
    """The `Source` of the sandboxed process. It makes no links, as they would lead to the store."""

    def __init__(self, link: socket.socket, held: list[str], digests: Digests) -> None:
        self._link = link
        self._held = set(held)
        self._digests = digests

    def holds(self, digest: str) -> bool:
        return digest in self._held

    can_restore = holds

    def copy_out(self, file: File, target: bytes) -> None:
        self._link.sendall(codec.encode(_Reply(file, [])) + b"\n")
        answer, descriptors, _, _ = socket.recv_fds(self._link, 1, 1)
        if not answer:
            sys.exit()
        if not descriptors:
            raise local_files.Damaged
        try:
            source = b"/proc/self/fd/%d" % descriptors[0]
            local_files.copy(source, target, file.mode | 0o400, file.digest, self._digests)
        finally:
            os.close(descriptors[0])
        local_files.set_date(target, file.modified_ns)

    def link_out(self, file: File, target: bytes, final: bytes) -> None:
        self.copy_out(file, target)

    def is_link_to(self, digest: str, path: bytes) -> bool:
        return False

    def remove_link(self, digest: str, path: bytes, final: bytes) -> None:
        os.unlink(path)


def main() -> None:
    link, digests = socket.socket(fileno=0), Digests("/var/tmp/digests")
    with suppress(ConnectionError), link.makefile("rb") as requests:
        for line in requests:
            request = codec.decode(line, _Request)
            source = _AgentsObjects(link, request.held, digests)
            results = publish(request.publications, source, digests)
            link.sendall(codec.encode(_Reply(None, results)) + b"\n")
