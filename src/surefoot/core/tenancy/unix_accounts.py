"""Apply an admin's choice of the Unix account under which a user's jobs run."""

from surefoot.core.model.entities import Attempt
from surefoot.core.model.state import State


def set_unix_account(state: State, user: str, unix_account: str | None) -> list[Attempt]:
    """Give a user an account, or take it away. Running jobs keep the account that they have.

    Nodes that have refused the user's account are tried again, even if the account stays the same.
    Return the attempts that wait on nodes under the old account. The caller must recall them.
    """
    is_changed = state.unix_accounts.get(user) != unix_account
    if unix_account:
        state.unix_accounts[user] = unix_account
    else:
        state.unix_accounts.pop(user, None)
    for batch in (*state.batches.values(), *state.pending.batches_being_edited.values()):
        for step in batch.steps:
            if step.submitter == user:
                step.derived.unix_account = unix_account
                step.hints.refused_account, step.hints.nodes_without_account = set(), ()
                if step.lane:
                    state.queue.add(step)
    if not is_changed:
        return []
    return [
        attempt
        for node in state.nodes.values()
        if node.traits.runs_as_submitter
        for attempt in node.attempts.values()
        if attempt.started_at is None and attempt.job.step.submitter == user
    ]
