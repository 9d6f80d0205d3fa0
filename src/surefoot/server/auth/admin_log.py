"""The log of admin actions. Each entry is committed in the same transaction as its action."""

from collections.abc import Callable
from typing import TypeVar

from starlette.requests import Request

from surefoot.core.model.state import State
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.http.endpoint import caller_of
from surefoot.spec.text import printable

T = TypeVar("T")


async def administer(
    commits: CommitLoop,
    request: Request,
    event: str,
    decide: Callable[[State], T],
    in_words: Callable[[T], str],
) -> T:
    def decide_and_note(state: State) -> T:
        done, who = decide(state), caller_of(request).user
        message = printable(in_words(done))
        commits.database.all(
            "insert_admin_event", at=state.wall, who=who, event=event, message=message
        )
        return done

    return await commits.request(decide_and_note, may_use_reserve=event == "gc")
