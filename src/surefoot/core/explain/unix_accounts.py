"""Explain work that waits because of its submitter's Unix account."""

from surefoot.core.jobs.missing_accounts import lacks_only_an_account, remedy, who_has_none
from surefoot.core.model.entities import Step
from surefoot.core.model.nodes import Constraints
from surefoot.core.model.state import State
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import Reason
from surefoot.protocol.views import Why
from surefoot.spec.text import quoted, shell_word


def why_no_account(
    state: State, step: Step, subject: str, demand: Resources, constraints: Constraints
) -> Why | None:
    """Explain work that no node takes, or return None if the account is not the cause."""
    user = step.submitter
    if lacks_only_an_account(state, demand, constraints):
        message = (
            f"{subject} is waiting: {who_has_none(user)}, and every suitable node works under "
            "the submitter's account. Only an admin can change that."
        )
        return Why(Reason.NO_NODE_FITS, message, [], remedy(user))
    suitable = (node for node in state.nodes.values() if node.suits(demand, constraints))
    refusing = [node for node in constraints.nodes_without_account if node in state.nodes]
    if refusing and not any(suitable):
        account = constraints.unix_account or ""
        message = (
            f"{subject} is waiting: every suitable node has refused the Unix account {account}."
        )
        evidence = [f"create the account on {', '.join(refusing)}, and then set it again"]
        hint = f"surefoot user set {shell_word(user)} --account {shell_word(account)}"
        return Why(Reason.NO_NODE_FITS, message, evidence, hint)
    return None


def why_no_publisher(step: Step, subject: str, destination: str) -> Why:
    """Explain outputs that were made under an account, and that no node can publish under it."""
    account = step.derived.unix_account
    message = (
        f"{subject} has outputs that were made under a Unix account. They wait for a node with "
        f"--run-as-submitter that shares {quoted(destination, 300)}, so that "
        f"{account or step.submitter} will own them."
    )
    evidence = [] if account else [who_has_none(step.submitter)]
    return Why(Reason.NO_NODES, message, evidence, f"surefoot get {subject}")
