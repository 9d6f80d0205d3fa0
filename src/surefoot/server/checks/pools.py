"""Report the pools that cannot launch nodes. Only a running leader knows about them."""

from collections.abc import Iterator

from surefoot.protocol.checks import Finding, failed, warning
from surefoot.protocol.states import Reason
from surefoot.server.checks.subject import Subject


def check_pools(subject: Subject) -> Iterator[Finding]:
    if not subject.server:
        return
    for why in subject.server.pools:
        message = "\n".join((why.message, *why.evidence))
        remedy = why.hint or "correct what the engine reports"
        if why.reason in (Reason.POOL_PAUSED, Reason.ENGINE_ERROR):
            yield failed("pools", message, remedy)
        elif why.reason is Reason.LAUNCH_FAILED:
            yield warning("pools", message, remedy)
