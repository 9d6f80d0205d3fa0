"""Decide which of a node's paths a sandboxed job may read or write.

The same rules hold for what the agent does outside the sandbox on a job's behalf. All decisions are
made on real paths, because a submitter chooses both the paths and the symlinks along them.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from surefoot import version
from surefoot.node.sandbox.credentials import account_homes, credential_paths
from surefoot.spec.paths import is_within, parents
from surefoot.spec.sandbox import SandboxPaths

EXCHANGE_FOLDER = "exchange"
"""The part of a sandboxed job's control directory in which the job can write."""
WORKER_INFIX = ".worker-"
"""What comes between the batch and the first attempt in the name of a sandboxed worker's folder."""
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/sys"),
    *("/nix/store", "/run/current-system"),
    # These let a job look up hosts and users.
    *("/etc/resolv.conf", "/var/run/nscd", "/var/lib/sss/mc", "/var/lib/sss/pipes/nss"),
)
_NEVER_SHARED = ("/proc", "/dev", "/run", "/boot", "/var/spool")
_MAX_SYMLINKS = 40


class Resolved(NamedTuple):
    """A real path, and the symlinks that led to it, each with its own real path and its text."""

    real: str
    links: dict[str, str]


def resolve(path: str) -> Resolved:
    links: dict[str, str] = {}
    real, followed = "/", 0
    todo = path.split("/")[::-1]
    while todo:
        step = os.path.normpath(os.path.join(real, todo.pop()))
        try:
            text = os.readlink(step)
        except OSError:
            real = step
            continue
        if (followed := followed + 1) > _MAX_SYMLINKS:
            return Resolved("/proc", links)  # No job may use this path.
        links[step] = text
        real = "/" if text.startswith("/") else real
        todo += text.split("/")[::-1]
    return Resolved(real, links)


def nearest(path: str, among: Mapping[str, object] | frozenset[str]) -> str | None:
    """Return the closest of these paths that is `path` itself or a directory above it."""
    return next((each for each in (path, *parents(path), "/") if each in among), None)


class SandboxPolicy(NamedTuple):
    """What the sandboxes of one node show."""

    program: str
    """The path of bubblewrap."""
    read_only: frozenset[str]
    """What every job sees: the system, Surefoot's own code, and the operator's additions."""
    writable: frozenset[str]
    links: dict[str, str]
    """The symlinks through which those paths are usually reached."""
    shared: frozenset[str]
    """Where a job's project directory, its inputs and its published outputs may be."""
    private: frozenset[str]
    """What no job sees, even inside a directory that it does see."""
    homes: tuple[str, ...]
    """The home directories of the node's account."""
    shows_machine: bool = False
    """Whether a job sees all that is not private, as a token's job on the server's node does."""

    def may_read(self, real: str) -> bool:
        if nearest(real, self.private):
            return False
        return bool(nearest(real, self.read_only | self.writable)) or self.may_write(real)

    def may_write(self, real: str) -> bool:
        """Return whether a job may have this project directory, or publish to this path."""
        if real == "/" or nearest(real, self.private):
            return False
        # The account's login scripts and services run outside the sandbox.
        if any(real == home or real.startswith(f"{home}/.") for home in self.homes):
            return False
        closed = self.code | frozenset(_NEVER_SHARED)
        return nearest(real, self.shared | self.writable | closed) not in (None, *closed)

    @property
    def code(self) -> frozenset[str]:
        """The read-only paths that stay so, even if a job names one as its project directory."""
        return self.read_only - self.shared - self.writable

    def leads_through_private(self, resolved: Resolved) -> bool:
        return any(nearest(each, self.private) for each in (resolved.real, *resolved.links))


def with_sandbox_variables(
    variables: dict[bytes, bytes], directory: bytes, policy: SandboxPolicy
) -> dict[bytes, bytes]:
    defaults = {} if policy.shows_machine else {b"HOME": b"/tmp", b"TMPDIR": b"/tmp"}
    return defaults | variables | {b"PWD": directory}


def policy_for(
    paths: SandboxPaths, shared: Iterable[str], private: Iterable[str], variables: Mapping[str, str]
) -> SandboxPolicy:
    """Build a node's policy. `variables` is the node's environment, with its credentials."""
    python = (sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(version.__file__)))
    read_only = [resolve(p) for p in (*_SYSTEM, *python, *paths.read) if os.path.exists(p)]
    writable = [resolve(path) for path in paths.write if os.path.exists(path)]
    hidden = {os.path.realpath(p) for p in (*private, *paths.hide, *credential_paths(variables))}
    # No job could run if all of /usr or /tmp were hidden.
    hidden = {p for p in hidden if not (is_within("/usr", p) or is_within("/tmp", p))}
    return SandboxPolicy(
        shutil.which("bwrap", path=variables.get("PATH")) or "",
        frozenset(each.real for each in read_only),
        frozenset(each.real for each in writable),
        {link: text for each in (*read_only, *writable) for link, text in each.links.items()},
        frozenset(map(os.path.realpath, shared)),
        frozenset(hidden),
        tuple(account_homes(variables)),
    )
