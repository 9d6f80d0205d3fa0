"""Turn attempts that have been committed into the orders that start them."""

from surefoot.core.model import Attempt
from surefoot.errors import BadInput
from surefoot.ledger.reading import Reader
from surefoot.server.flow import checkpoints
from surefoot.server.flow.inputs import Resolver
from surefoot.server.sessions import Session
from surefoot.server.sharing.vault import Vault
from surefoot.wire import link


def start_orders(
    reader: Reader, vault: Vault, session: Session, attempts: list[Attempt]
) -> list[link.Order]:
    resolver = Resolver(reader)
    orders: list[link.Order] = []
    for attempt in attempts:
        step, position = attempt.job.step, attempt.job.position
        stored = reader.specs.step(step.id)
        if session.plans.get(step.id) is not step.settings:
            session.plans[step.id] = step.settings
            orders.append(
                link.Plan(step.id, step.batch.id, stored.spec, step.settings, stored.context)
            )
        number, values = stored.items.number(position), stored.items.values(position, stored.row)
        start = link.Start(attempt.id, step.id, number, attempt.number, values, attempt.demand)
        if names := step.settings.secrets:
            try:
                start.secrets = {n: vault.open(reader.database, stored.project, n) for n in names}
            except BadInput as error:
                start.refusal = str(error).rstrip(".")
        if stored.spec.has_files:
            start.files = files = resolver.job(stored, position).for_node(
                step.settings.max_copy_bytes
            )
            files.restored = checkpoints.to_restore(reader, attempt)
            own = files.outputs and reader.database.one(
                "job_files", step=step.id, position=position
            )
            files.replaces = bool(own and own["forced"])
            if session.caller.node:
                session.readable[attempt.id] = {f.digest for f in (*files.inputs, *files.restored)}
        orders.append(start)
    return orders
