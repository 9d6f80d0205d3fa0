"""Move a batch to another project, with its files, its cache entries and its usage.

A move changes who sees the batch and which secrets its commands get. So the batch may go only to a
project where its submitters could have submitted it, unless an admin moves it.
"""

from collections import Counter
from collections.abc import Iterator

from surefoot.core.costs import budgets
from surefoot.core.jobs import attempts
from surefoot.core.notifications import events
from surefoot.core.tenancy import moves
from surefoot.errors import BadInput, Forbidden, NotFound
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.batches import BatchRow
from surefoot.protocol.projects import AdminEvent
from surefoot.protocol.states import Role
from surefoot.protocol.views import Move, Moved
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches.control import load_for_editing
from surefoot.server.caller import Caller
from surefoot.server.transaction import Transaction
from surefoot.spec import webhooks
from surefoot.spec.text import quoted, shell_word
from surefoot.spec.user_names import parse_project_name

EVENT = "move"
_BATCHES_NAMED = 5


def move(
    tx: Transaction, number: int, asked: Move, mover: Permissions, request: str | None
) -> Moved:
    """Move a batch, or raise before anything has changed. A repeated `request` changes nothing."""
    tx.save()  # Usage from earlier in this round must be in the ledger, so that it moves too.
    state, ledger, name = tx.state, tx.ledger, asked.project
    row = mover.batch(number)
    mover.must_control(row.project)
    parse_project_name(name)
    if name == row.project or ledger.batches.jobs_changed_by(row.id, request) is not None:
        return Moved(row.id, row.project, row.project)
    if mover.sees_all:  # Anyone else must not learn which projects exist.
        _check_project_exists(ledger, row, name)
    _check_permission(ledger, mover, row, name)
    _check_project_exists(ledger, row, name)
    _check_key(ledger, row, name)
    source, target = state.project(row.project), state.project(name)
    if not mover.is_admin:
        moves.check_budgets(row.id, source, target, _costs(tx, row.id))
    warnings = [*_check_secrets(ledger, row, name), *_links(ledger, mover, row, name)]
    if live := state.batches.get(row.id):
        moves.check_jobs(state, live, target)
        warnings += moves.warnings(state, live, target)
    if not asked.dry_run:
        _carry_out(tx, row, name, mover.user, request)
    return Moved(row.id, row.project, name, warnings)


def _check_permission(ledger: LedgerReader, mover: Permissions, row: BatchRow, name: str) -> None:
    if mover.is_admin:
        return
    if not mover.sees_all:
        mover.must_submit(name)
    elif mover.belongs_to(name) and not mover.works_in(row.project):
        raise Forbidden(
            f"an operator cannot move another project's batch into their own project {name}, "
            "where they could read its environment and change what it runs. Ask an admin."
        )
    for user in dict.fromkeys(step.submitter for step in ledger.steps.of_batch(row.id)):
        submitter = (
            mover if user == mover.user else Permissions(ledger, Caller(Role.USER, user=user))
        )
        try:
            submitter.must_submit(name)
        except Forbidden:
            raise Forbidden(
                f"{user} submitted steps of batch {row.id}, and may not submit to project "
                f"{quoted(name)}. Only an admin may move the batch there."
            ) from None


def _check_project_exists(ledger: LedgerReader, row: BatchRow, name: str) -> None:
    """Refuse a name that is probably misspelt, since the batch would vanish from its users."""
    is_known = name in ("default", f"~{row.owner}") or ledger.projects.is_set_up(name)
    if not (is_known or ledger.batches.recent(1, name)):
        raise NotFound(f"there is no project {quoted(name)}. Next: surefoot project list")


def _check_key(ledger: LedgerReader, row: BatchRow, name: str) -> None:
    if other := ledger.batches.with_key_of(row.id, name):
        raise BadInput(
            f"batch {row.id} has the same key as batch {other}, and a key must be unique in "
            f"project {name}."
        )


def _costs(tx: Transaction, batch: int) -> dict[int, int]:
    costs: Counter[int] = Counter()
    for totals in (tx.ledger.usage.of_batch(batch), budgets.running_totals(tx.state)):
        for key, amounts in totals.items():
            if key.batch == batch:
                costs[key.day] += amounts.cost_millionths
    return costs


def _check_secrets(ledger: LedgerReader, row: BatchRow, project: str) -> list[str]:
    """Refuse to take a secret away from a live batch. Return warnings about the other cases."""
    named = {name for step in ledger.steps.of_batch(row.id) for name in step.settings().secrets}
    if row.webhook:
        named.add(webhooks.KEY_NAME)
    warnings = []
    for name in sorted(named):
        if ledger.secrets.encrypted_value(project, name) is not None:
            warnings.append(f"the batch gets the secret {name} from project {project}.")
        elif row.ended_at is not None:
            warnings.append(f"project {project} has no secret {name}, which a retry would need.")
        else:
            raise BadInput(
                f"batch {row.id} needs the secret {name}, which project {project} does not have. "
                f"Next: surefoot secret set {name} --project {shell_word(project)}"
            )
    return warnings


def _links(ledger: LedgerReader, mover: Permissions, row: BatchRow, project: str) -> Iterator[str]:
    linked = ledger.batches.linked_to(row.id)
    left = [each for each in linked if each.project != project and mover.sees(each.project)]
    for other in left[:_BATCHES_NAMED]:
        later, earlier = max(other.id, row.id), min(other.id, row.id)
        yield (
            f"batch {other.id} stays in project {other.project}. Batch {later} still depends on "
            f"batch {earlier}, and its jobs may read that batch's outputs."
        )


def _carry_out(tx: Transaction, row: BatchRow, name: str, who: str, request: str | None) -> None:
    state, ledger = tx.state, tx.ledger
    batch = load_for_editing(tx, row)
    ledger.batches.move(row.id, name)
    ledger.specs.clear()  # Each cached step has its project.
    moves.move(state, batch, state.project(name))
    events.on_moved(state, batch)
    # A job that was sent ahead to a node has not been checked against the new project's quotas.
    for step in batch.steps:
        attempts.recall_unstarted(state, step)
    message = f"from project {row.project} to project {name}"
    state.record(batch, EVENT, message, request=request, who=who)
    ledger.projects.log_admin_event(AdminEvent(state.wall, who, EVENT, f"batch {row.id} {message}"))
    for project in (row.project, name):
        ledger.usage.load_spending(state.project(project), state.wall)
    budgets.review_budgets(state)
