"""Check that the server's own node keeps jobs from the home, or runs them in sandboxes."""

from collections.abc import Iterator

from surefoot.protocol.checks import Finding, ok, warning
from surefoot.server import own_sandbox
from surefoot.server.checks.subject import Subject


def check_sandbox(subject: Subject) -> Iterator[Finding]:
    home, config = subject.home, subject.config
    if config.local.millicpus == 0:
        return
    if subject.node:
        mode = subject.node.config.sandbox
    else:
        mode = own_sandbox.sandbox_mode(home, config, f"{home.store}/work")
    if mode.policy:
        yield ok("sandbox", f"every job runs in a sandbox, through {mode.policy.program}")
    elif not (problem := own_sandbox.why_home_is_open(home, config, mode)):
        yield ok("sandbox", "the home is hidden from jobs that are submitted with a token")
    elif config.listen:
        yield warning("sandbox", *problem)
    else:
        yield ok("sandbox", f"the server does not listen for users. If it did, {problem[0]}")


def open_home_warning(subject: Subject) -> str | None:
    """Return what to tell an admin who gives out a user's token. This may block."""
    node = subject.node
    problem = node and own_sandbox.why_home_is_open(
        subject.home, subject.config, node.config.sandbox
    )
    return f"{problem[0]}. Next: {problem[1]}" if problem else None
