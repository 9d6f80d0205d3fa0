"""The agent's decisions: orders become keeper commands, and spool records become reports.

One `Agent` serves one link. It does no I/O and keeps nothing that must last: the keeper has the
processes, the spool has the reports, and the ledger knows how far those have got.
"""

from collections.abc import Sequence

from surefoot.errors import BadInput
from surefoot.node.keeper import protocol
from surefoot.node.keeper.protocol import Message
from surefoot.spec.commands import Command
from surefoot.spec.text import to_bytes
from surefoot.wire import link
from surefoot.wire.resources import Resources
from surefoot.wire.states import Reason

_MAX_UNACKNOWLEDGED_BYTES = 8 << 20


class Agent:
    def __init__(self, node: str, welcome: link.Welcome) -> None:
        self.sent = self.acknowledged = welcome.position
        self._node = node
        self._token = welcome.token
        self._plans: dict[int, tuple[link.Plan, Command]] = {}

    def opening(self, capacity: Resources, gpus: Sequence[str]) -> list[Message]:
        room = (capacity.millicpus, capacity.memory_bytes, capacity.disk_bytes)
        return [(protocol.ACCOUNT, self._token, *room, [to_bytes(gpu) for gpu in gpus])]

    @property
    def may_report(self) -> bool:
        """Bound what is in flight, so that a flood of output waits on disk and not in memory."""
        return self.sent - self.acknowledged < _MAX_UNACKNOWLEDGED_BYTES

    def report(self, records: Sequence[Message], end: int) -> link.Report:
        events: list[link.Event] = []
        for kind, *fields in records:
            if kind == protocol.STARTED:
                events.append(link.Started(*fields))
            elif kind == protocol.ENDED:
                events.append(link.Ended(fields[0], Reason(fields[1]), *fields[2:]))
            elif kind == protocol.OUTPUT:
                events.append(link.Output(*fields))
            elif kind == protocol.RELEASED:
                events.append(link.Released(*fields))
            elif kind == protocol.HOLDING:
                events.append(link.Holding(*fields))
        start, self.sent = self.sent, end
        return link.Report(start, end, events)

    def on_orders(self, orders: link.Orders) -> list[Message]:
        self.acknowledged = orders.position
        return [self._command(order) for order in orders.orders]

    def _command(self, order: link.Order) -> Message:
        if isinstance(order, link.Start):
            return protocol.START, tuple(self._keeper_order(order))
        if isinstance(order, link.Stop):
            return protocol.STOP, order.attempt, order.reason and order.reason.value
        if isinstance(order, link.Plan):
            self._plans[order.step] = order, Command(order.run, order.item_names, order.env)
            return protocol.PLAN, order.step, tuple(self._keeper_plan(order))
        if isinstance(order, link.Forget):
            self._plans.pop(order.step, None)
            return protocol.FORGET, order.step
        return (protocol.CLOSE,)

    def _keeper_plan(self, plan: link.Plan) -> protocol.Plan:
        context, settings = plan.context, plan.settings
        environment = context.environment | {
            "SUREFOOT_BATCH": str(plan.batch),
            "SUREFOOT_NODE": self._node,
        }
        return protocol.Plan(
            to_bytes(context.directory),
            {to_bytes(name): to_bytes(value) for name, value in environment.items()},
            context.umask,
            settings.timeout_seconds,
            settings.idle_timeout_seconds,
            settings.grace_seconds,
            settings.max_log_bytes,
        )

    def _keeper_order(self, start: link.Start) -> protocol.Order:
        plan, command = self._plans[start.step]
        needs = start.demand.amounts()
        try:
            named = command.bind(start.values, start.demand.millicpus, start.demand.memory_bytes)
            argv, is_script, variables = command.invocation(named)
            encoded = {to_bytes(name): to_bytes(value) for name, value in variables.items()}
            words = [to_bytes(word) for word in argv]
        except (BadInput, ValueError) as error:
            return protocol.Order(start.attempt, start.step, [], False, {}, *needs, str(error))
        encoded[b"SUREFOOT_JOB"] = f"{plan.batch}/{plan.name}/{start.job_number}".encode()
        encoded[b"SUREFOOT_ATTEMPT"] = b"%d" % start.attempt_number
        encoded[b"SUREFOOT_ATTEMPT_ID"] = b"%d" % start.attempt
        encoded[b"SUREFOOT_CPUS"] = named["cpus"].encode()
        return protocol.Order(start.attempt, start.step, words, is_script, encoded, *needs)
