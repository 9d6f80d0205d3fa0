"""The log of admin actions. Each entry is committed in the same transaction as its action."""

from collections.abc import Callable
from typing import TypeVar

from starlette.requests import Request

from surefoot.protocol.projects import AdminEvent
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.endpoint import caller_of
from surefoot.server.transaction import Transaction
from surefoot.spec.text import printable

T = TypeVar("T")


async def administer(
    commits: CommitQueue,
    request: Request,
    event: str,
    decide: Callable[[Transaction], T],
    describe: Callable[[T], str],
) -> T:
    """Run `decide` in the next round, and log it. `describe` turns its result into a message."""

    def decide_and_log(tx: Transaction) -> T:
        done, who = decide(tx), caller_of(request).user
        entry = AdminEvent(tx.state.wall, who, event, printable(describe(done)))
        tx.ledger.projects.log_admin_event(entry)
        return done

    return await commits.request(decide_and_log, may_use_reserve=event == "gc")
