"""Apply an admin's choice of the Unix account under which a user's jobs run."""

from surefoot.core.model.entities import Attempt
from surefoot.core.model.state import State


def set_unix_account(state: State, user: str, unix_account: str | None) -> list[Attempt]:
    """Give a user an account, or take it away. Running jobs keep the account that they have.

    Return the attempts that wait on nodes under the old account. The caller must recall them.
    """
    if state.unix_accounts.get(user) == unix_account:
        return []
    if unix_account:
        state.unix_accounts[user] = unix_account
    else:
        del state.unix_accounts[user]
    for batch in (*state.batches.values(), *state.pending.batches_being_edited.values()):
        for step in batch.steps:
            if step.submitter == user:
                step.derived.unix_account = unix_account
    return [
        attempt
        for node in state.nodes.values()
        if node.traits.runs_as_submitter
        for attempt in node.attempts.values()
        if attempt.started_at is None and attempt.job.step.submitter == user
    ]
