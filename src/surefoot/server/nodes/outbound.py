"""Build the orders that start attempts.

This runs in the transaction that assigns the attempts. The orders are sent after it commits.
"""

from surefoot.core.model.jobs import Attempt
from surefoot.core.model.state import State
from surefoot.core.nodes import upgrades
from surefoot.errors import BadInput
from surefoot.ledger.job_queries import Reader
from surefoot.protocol import link
from surefoot.protocol.plans import plan_for_agent
from surefoot.server.auth.secrets import Vault
from surefoot.server.files import checkpoints
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.nodes.connection import NodeConnection


def start_orders(
    reader: Reader, vault: Vault, state: State, connection: NodeConnection, attempts: list[Attempt]
) -> list[link.Order]:
    """Return the orders that start `attempts` on one node.

    If the node's version turns out to be too old for an attempt, the attempt is taken back and gets
    no order.
    """
    resolver = InputResolver(reader)
    orders: list[link.Order] = []
    for attempt in attempts:
        step, position = attempt.job.step, attempt.job.position
        stored = reader.specs.step(step.id)
        number, values = stored.items.number(position), stored.items.values(position, stored.row)
        start = link.Start(attempt.id, step.id, number, attempt.number, values, attempt.demand)
        if stored.spec.has_files:
            job = resolver.job(stored, position)
            start.files = files = job.for_node(step.settings.max_copy_bytes)
            if upgrades.take_back_if_unable(state, attempt, files):
                continue
            files.restored = checkpoints.to_restore(reader, attempt)
            own = files.outputs and reader.database.one(
                "job_files", step=step.id, position=position
            )
            files.replaces = bool(own and own["forced"])
            if connection.caller.node:
                connection.readable[attempt.id] = {
                    f.digest for f in (*files.inputs, *files.restored)
                }
        if names := step.settings.secrets:
            try:
                start.secrets = {n: vault.open(reader.database, stored.project, n) for n in names}
            except BadInput as error:
                start.refusal = str(error).rstrip(".")
        if connection.plans.get(step.id) is not step.settings:
            connection.plans[step.id] = step.settings
            orders.append(
                plan_for_agent(step.id, step.batch.id, stored.spec, step.settings, stored.context)
            )
        orders.append(start)
    return orders
