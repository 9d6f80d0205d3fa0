"""Explain which budget, limit, ceiling or fair share is keeping a job waiting.

An explanation never names another project or its work.
"""

from surefoot.core.costs.budgets import budget_in_words
from surefoot.core.model.entities import BlockedReason, Step
from surefoot.core.model.state import State
from surefoot.core.tenancy import quotas
from surefoot.protocol.states import Reason
from surefoot.protocol.views import Why
from surefoot.spec.text import shell_word


def can_never_start(state: State, step: Step) -> bool:
    """Return whether a limit or a ceiling would block the step even if nothing else were
    running.
    """
    blocked, allotments = step.blocked_by, step.batch.account.project.allotments
    if blocked and blocked.reason is Reason.LIMIT:
        needs = ((each, n if each.per == "job" else 1) for each, n in quotas.limits_of(state, step))
        return any(limit.count < amount for limit, amount in needs)
    if blocked and blocked.reason is Reason.CEILING and blocked.constraints:
        ceilings = (
            allotments[p].ceiling_millicpus
            for p in blocked.constraints.pools_at_ceiling
            if p in allotments
        )
        return all((most or 0) < blocked.demand.millicpus for most in ceilings)
    return False


def why_blocked_by_quota(state: State, step: Step, blocked: BlockedReason) -> Why | None:
    """Explain which quota blocks a step, or return None if no quota does.

    The message has only the cause, and the caller makes it into a full sentence.
    """
    account, limits = step.account, quotas.limits_of(state, step)
    project = account.project
    full = blocked.constraints.pools_at_ceiling if blocked.constraints else ()
    if blocked.reason is Reason.BUDGET and project.budget:
        until = "an admin raises the budget"
        if project.budget.period != "total":
            until += f" or the next {project.budget.period} begins"
        evidence = [f"running jobs continue, but no new job starts until {until}"]
        hint = f"surefoot usage --project {shell_word(project.name)} --by batch"
        return Why(Reason.BUDGET, budget_in_words(project), evidence, hint)
    never = ""
    if can_never_start(state, step):
        never = f". The job cannot start until an admin raises the {blocked.reason}"
    is_busy = blocked.reason in (Reason.NODES_BUSY, Reason.BEHIND_OTHER_WORK)
    on_holders = blocked.constraints is not None and blocked.constraints.only_nodes is not None
    if blocked.reason is Reason.LIMIT or (is_busy and on_holders):
        limit = blocked.limit or next((each for each, _ in limits if each.per == "node"), None)
        if limit:
            cause = quotas.limit_in_words(limit)
            if limit.per == "job":
                cause += f", and the job needs {dict(limits).get(limit, 1)}"
            return Why(Reason.LIMIT, cause + never, [], "surefoot limit list")
    ceilings = [quotas.ceiling_in_words(project, p) for p in full if p in project.allotments]
    if ceilings and blocked.reason is Reason.CEILING:
        cause = f"{ceilings[0]}. The job needs {blocked.demand.in_words()[0]}{never}"
        return Why(Reason.CEILING, cause, ceilings[1:], "surefoot project list")
    steps = (each for batch in state.batches.values() for each in batch.steps)
    others = (each for each in steps if each.unfinished and each.account is not account)
    if not is_busy or (blocked.behind and blocked.behind.account is account) or not any(others):
        return None
    evidence = [quotas.share_in_words(state, project), *quotas.guarantees_in_words(project)]
    if blocked.behind is None:
        cause = (
            f"it needs {blocked.demand}, and will be the first to start when running jobs have "
            "freed those resources"
        )
        return Why(Reason.NODES_BUSY, cause, evidence, "surefoot nodes")
    other = blocked.behind.batch.account.project
    is_own = other is project
    who = f"user {blocked.behind.submitter}" if is_own else "another project"
    is_owed = not is_own and any(quotas.guarantees_in_words(other))
    claim = "is below its guarantee" if is_owed else "has used less of its fair share"
    cause = f"jobs of {who} start first, because that {'user' if is_own else 'project'} {claim}"
    return Why(Reason.FAIR_SHARE, cause, evidence, "surefoot project list")
