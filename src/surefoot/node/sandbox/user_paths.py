"""Refuse the paths that a submitter names for the agent to use, if a sandboxed job could not."""

import os
from collections.abc import Iterable

from surefoot.node.sandbox.policy import Resolved, SandboxPolicy, nearest, resolve
from surefoot.spec.files import File
from surefoot.spec.paths import is_within
from surefoot.spec.text import quoted
from surefoot.storage.local.account_rights import cause_for_account


class CannotSandbox(Exception):
    """A job needs something that its sandbox cannot give it."""


class NotVisible(CannotSandbox):
    """A job names a path that its sandbox must not show."""

    def __init__(self, what: str, path: str) -> None:
        super().__init__(
            f"{what} {quoted(path, 300)} is out of reach of this node's sandbox. A job can use "
            "paths in the node's shared directories, and those that the node's operator adds with "
            "--sandbox-read or --sandbox-write. It can never use Surefoot's own directories, or "
            "the home of the node's account"
        )


def approved_input(policy: SandboxPolicy, path: str) -> Resolved:
    """Resolve a path, and raise `NotVisible` unless a job may read it."""
    resolved = resolve(path)
    is_private = policy.leads_through_private(resolved) or nearest(path, policy.private)
    if is_private or not policy.may_read(resolved.real):
        raise NotVisible("the input", path)
    return resolved


def why_project_is_unusable(policy: SandboxPolicy, project: str) -> CannotSandbox:
    """Tell a directory that the sandbox forbids from one that is missing or closed."""
    resolved = resolve(project)
    # Only an allowed path is looked at, so that the message reveals nothing about a hidden one.
    if policy.may_write(resolved.real) and not policy.leads_through_private(resolved):
        try:
            os.stat(f"{resolved.real}/.")
        except OSError as error:
            return CannotSandbox(
                f"the project directory {quoted(project, 300)} cannot be entered on this node: "
                f"{cause_for_account(error)}"
            )
    return NotVisible("the project directory", project)


def check_inputs(policy: SandboxPolicy, project: str, inputs: Iterable[File]) -> None:
    for file in inputs:
        if file.in_place or file.path.startswith("/"):
            approved_input(policy, os.path.join(project, file.path))


def check_destination(policy: SandboxPolicy, root: str, outputs: Iterable[str]) -> None:
    """Raise `NotVisible` unless a job could itself put these outputs in place."""
    if not policy.may_write(resolve(root).real):
        raise NotVisible("the directory", root.rstrip("/") or "/")
    kept = (*policy.private, *policy.code, *policy.homes)
    for output in outputs:
        # Publishing replaces whatever has the output's name, and does not follow it.
        folder, name = os.path.split(root + output.rstrip("/"))
        real = os.path.join(resolve(folder).real, name)
        if not policy.may_write(real) or any(is_within(path, real) for path in kept):
            raise NotVisible("the output", output)
