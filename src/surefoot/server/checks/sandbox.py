"""Check that the server's own node keeps jobs from the home, or runs them in sandboxes."""

from collections.abc import Iterator

from surefoot.node.sandbox.modes import SandboxMode
from surefoot.protocol.checks import Finding, ok, warning
from surefoot.server import own_sandbox
from surefoot.server.checks.subject import Subject
from surefoot.spec.sandbox import SandboxPaths


def check_sandbox(subject: Subject) -> Iterator[Finding]:
    local = subject.config.local
    if local.millicpus == 0:
        return
    mode = subject.node.config.sandbox if subject.node else _mode_of_next_server(subject)
    if mode.policy:
        yield ok("sandbox", f"every job runs in a sandbox, through {mode.policy.program}")
    elif not (problem := own_sandbox.why_home_is_open(subject.config, mode)):
        yield ok("sandbox", "the home is hidden from jobs that are submitted with a token")
    elif subject.config.listen:
        yield warning("sandbox", *problem)
    else:
        yield ok("sandbox", f"the server does not listen for users. If it did, {problem[0]}")


def open_home_warning(subject: Subject) -> str | None:
    """Return what to tell an admin who gives out a user's token. This may block."""
    node = subject.node
    problem = node and own_sandbox.why_home_is_open(subject.config, node.config.sandbox)
    return f"{problem[0]}. Next: {problem[1]}" if problem else None


def _mode_of_next_server(subject: Subject) -> SandboxMode:
    local = subject.config.local
    if local.sandbox:
        private = own_sandbox.private_paths(subject.home, subject.config)
        return SandboxMode.for_every_job(SandboxPaths.of(local), ("/",), private)
    if local.hide_home:
        return own_sandbox.hidden_home(subject.home, subject.config)
    return SandboxMode()
