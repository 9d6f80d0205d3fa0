"""The agent's decisions: orders become keeper commands, and spool records become reports.

One `Agent` serves one link. It does no I/O and keeps nothing that must last: the keeper has the
processes, the spool has the reports, and the ledger knows how far those have got.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.node.files.custody import Custody, Held, Manifest
from surefoot.node.keeper import protocol
from surefoot.node.keeper.protocol import Message
from surefoot.spec.commands import Command, resource_values, with_arrays
from surefoot.spec.items import names_of
from surefoot.spec.text import shell_word, to_bytes
from surefoot.wire import link
from surefoot.wire.resources import Resources
from surefoot.wire.states import Reason

_MAX_UNACKNOWLEDGED_BYTES = 8 << 20
_MAX_INLINE_LIST_CHARACTERS = 8192


class Places(NamedTuple):
    node: str
    folder: str
    work_directory: str


class _Step(NamedTuple):
    plan: link.Plan
    command: Command
    item_names: tuple[str, ...]


def events_of(records: Sequence[Message]) -> Iterator[link.Event]:
    for kind, *fields in records:
        if kind == protocol.STARTED:
            yield link.Started(*fields)
        elif kind == protocol.ENDED:
            yield link.Ended(fields[0], Reason(fields[1]), *fields[2:])
        elif kind == protocol.OUTPUT:
            yield link.Output(*fields)
        elif kind == protocol.RELEASED:
            yield link.Released(*fields)
        elif kind == protocol.HOLDING:
            yield link.Holding(*fields)


class Agent:
    def __init__(self, places: Places, welcome: link.Welcome, custody: Custody) -> None:
        self.sent = self.acknowledged = welcome.position
        self._places = places
        self._token = welcome.token
        self._custody = custody
        self._steps: dict[int, _Step] = {}
        self._newest_attempt = 0
        custody.on_linked(welcome.token)

    def opening(self, capacity: Resources, gpus: Sequence[str]) -> list[Message]:
        room = (capacity.millicpus, capacity.memory_bytes, capacity.disk_bytes)
        return [(protocol.ACCOUNT, self._token, *room, [to_bytes(gpu) for gpu in gpus])]

    @property
    def may_report(self) -> bool:
        """Bound what is in flight, so that a flood of output waits on disk and not in memory."""
        return self.sent - self.acknowledged < _MAX_UNACKNOWLEDGED_BYTES

    def report(self, records: Sequence[Message], end: int) -> link.Report:
        start, self.sent = self.sent, end
        events = list(events_of(records))
        if self._custody.held:
            events = [event for event in events if self._custody.sift(event, (start, end))]
        return link.Report(start, end, events)

    def on_orders(self, orders: link.Orders) -> list[Message]:
        self.acknowledged = orders.position
        return [command for order in orders.orders if (command := self._command(order))]

    def _command(self, order: link.Order) -> Message | None:
        if isinstance(order, link.Start):
            return self._start(order)
        if isinstance(order, link.Stop):
            self._custody.stop(order.attempt, order.reason)
            return protocol.STOP, order.attempt, order.reason and order.reason.value
        if isinstance(order, link.Plan):
            spec = order.spec
            self._steps[order.step] = _Step(order, spec.command(), names_of(spec.sources))
            return protocol.PLAN, order.step, tuple(self._keeper_plan(order))
        if isinstance(order, link.Forget):
            self._steps.pop(order.step, None)
            return protocol.FORGET, order.step
        if isinstance(order, link.Close):
            return (protocol.CLOSE,)
        if isinstance(order, link.Discard):
            self._custody.discard(order.attempt)
        else:
            self._custody.publish(order)
        return None

    def _keeper_plan(self, plan: link.Plan) -> protocol.Plan:
        context, settings = plan.context, plan.settings
        environment = context.environment | {
            "SUREFOOT_BATCH": str(plan.batch),
            "SUREFOOT_NODE": self._places.node,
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

    def _start(self, start: link.Start) -> Message | None:
        if start.attempt <= self._newest_attempt:
            return None  # Ids only rise on a link, so this is a repeat.
        self._newest_attempt = start.attempt
        step = self._steps[start.step]
        demand = start.demand
        named = step.plan.spec.params | resource_values(demand.millicpus, demand.memory_bytes)
        try:
            named.update(zip(step.item_names, start.values, strict=True))
            order, lists = self._keeper_order(step, start, named)
        except (BadInput, ValueError) as error:
            needs = demand.amounts()
            order = protocol.Order(start.attempt, start.step, [], False, {}, *needs, str(error))
            return protocol.START, tuple(order)
        if start.files is None:
            return protocol.START, tuple(order)
        spec, context = step.plan.spec, step.plan.context
        is_private = context.is_private(spec)
        if is_private:
            directory = to_bytes(f"{self._places.work_directory}/{start.attempt}")
            order = order._replace(directory=directory)
            order.variables[b"PWD"] = directory
        files = start.files
        first_words = {name: words[:1] for name, words in files.lists.items()}
        mentions = [*step.command.shown(named, first_words).split("\\n"), spec.setup or ""]
        manifest = Manifest(
            start.attempt, context.directory, is_private, files.inputs, files.outputs, mentions
        )
        self._custody.start(Held(manifest, order, lists))
        return None

    def _keeper_order(
        self, step: _Step, start: link.Start, named: dict[str, str]
    ) -> tuple[protocol.Order, str]:
        """Also give the text that its script reads from a file, if there is any."""
        plan, demand = step.plan, start.demand
        search = plan.context.environment.get("PATH", "")
        invocation = step.command.invocation(
            named, start.files.lists if start.files else {}, search
        )
        argv, lists = invocation.argv, ""
        if len(invocation.arrays) > _MAX_INLINE_LIST_CHARACTERS:
            path = shell_word(f"{self._places.folder}/lists.{start.attempt}")
            argv, lists = with_arrays(invocation, f". {path}; "), invocation.arrays
        elif invocation.arrays:
            argv = with_arrays(invocation, invocation.arrays)
        variables = {
            to_bytes(name): to_bytes(value) for name, value in invocation.variables.items()
        }
        variables[b"SUREFOOT_JOB"] = f"{plan.batch}/{plan.spec.name}/{start.job_number}".encode()
        variables[b"SUREFOOT_ATTEMPT"] = b"%d" % start.attempt_number
        variables[b"SUREFOOT_ATTEMPT_ID"] = b"%d" % start.attempt
        variables[b"SUREFOOT_CPUS"] = named["cpus"].encode()
        words = [to_bytes(word) for word in argv]
        needs = demand.amounts()
        return protocol.Order(
            start.attempt, start.step, words, invocation.is_script, variables, *needs
        ), lists
