"""What a server and an agent read from others: submissions, a node's messages, and the spool."""

import io
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec

from surefoot.client.planning.planner import plan
from surefoot.errors import BadInput
from surefoot.ledger.audit import ledger_problems, memory_problems
from surefoot.ledger.connection import open_sqlite
from surefoot.node.agent.command_builder import Places
from surefoot.node.agent.translator import Translator
from surefoot.node.files.attempt_tracker import AttemptTracker
from surefoot.node.keeper import protocol
from surefoot.node.keeper.spool import SpoolReader
from surefoot.protocol import codec, link
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import Reason
from surefoot.server.auth.secrets import Vault
from surefoot.server.batches import submit
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.caller import Caller
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.nodes.connections import NodeConnections
from surefoot.spec.batch import BatchSpec, Context
from surefoot.spec.files import File
from surefoot.spec.graph.submission_parts import parts_of
from surefoot.spec.located_tree import Place, Problems, from_python
from surefoot.spec.workflow.reader import read_workflow
from surefoot.storage.logs import LogStore

_HELLO = link.Hello("ash", "ash", "p", Resources(8000, 1 << 34), "/w", link.Traits(shared=("/p",)))
_STEPS = {
    "plain": {"run": "echo {i}", "each": {"range": "1-2"}, "retries": 1, "timeout": "1h"},
    "make": {
        "run": ["x", "{i}"],
        "each": {"range": "1-2"},
        "outputs": ["a/{i}"],
        "checkpoint": "c",
    },
    "gather": {"run": "cat {inputs}", "inputs": ["a/*"], "outputs": ["all"], "after": ["plain"]},
}


def _submission():
    problems = Problems()
    workflow = read_workflow(from_python({"steps": _STEPS}, Place()), "/p", "b", {}, {}, problems)
    planned, _ = plan(workflow, (), problems)
    context = Context(directory="/p", environment={"A": "b"})
    lines = [
        BatchSpec(name="b", project="x", steps=tuple(p.spec for p in planned), context=context)
    ]
    for at, each in enumerate(planned):
        lines += parts_of(at, {}, each.edges.edges(), each.bound, each.declared)
    return b"\n".join(map(codec.encode, lines))


class _Server:
    """The real loop, with one node. A round that fails would drop every other node's link too."""

    def __init__(self):
        clock = SimpleNamespace(time=lambda: 1.7e9, monotonic=lambda: 0.0)
        self.ledger = open_sqlite(":memory:")
        self.loop = loop = CommitLoop(self.ledger, LogStore("logs"), 60, clock)
        self.links, self.sent = NodeConnections(loop.view, loop.queue, None, Vault("key")), []
        loop.before_commit.append(self.links.write_orders)
        loop.listeners.append(self.links)
        agent = SimpleNamespace(send=self.sent.append, close=lambda: None)
        self.session = self.links.open(agent, Caller("enrolled", "t", "p", "ash"))

    def round(self):
        assert self.loop.round(), self.loop.view.health.last_error

    def hear(self, message):
        self.links.receive(self.session, message)
        self.round()

    def join(self, hello):
        self.hear(hello)
        self.hear(link.Report(0, 1, [link.AttemptInventory(self.session.connection_id or 0, [])]))

    def submit(self, data):
        def decide(tx):
            with suppress(BadInput):
                submit.submit(tx, upload, "r")

        upload = Submission(io.BytesIO(data))
        self.loop.queue.post(decide)
        self.round()

    def orders(self):
        return [order for each in self.sent for order in getattr(each, "orders", ())]

    def close(self):
        with closing(self.ledger):
            view = self.loop.view
            problems = ledger_problems(view.ledger) + memory_problems(view.ledger, view.state)
            # A node that lies about its offsets spoils its own logs, as the audit rightly says.
            assert [each for each in problems if "a gap or an overlap" not in each] == []


_SUBMISSION = _submission()


def submissions(data):
    with closing(server := _Server()):
        server.join(_HELLO)
        server.submit(data)
        agent = Translator(Places("ash", "/w"), server.sent[0], AttemptTracker(Mock()))
        for orders in server.sent[1:]:
            protocol.pack(agent.on_orders(codec.decode(codec.encode(orders), link.Orders)))


def node_messages(data):
    messages = []
    for line in data.split(b"\n"):
        with suppress(msgspec.DecodeError):
            messages.append(codec.decode(line, link.FromAgent))
    with closing(server := _Server()):
        server.join(messages[0] if messages else None)
        server.submit(_SUBMISSION)
        for message in messages[1:]:
            server.hear(message)


def _conversation():
    with closing(server := _Server()):
        server.join(_HELLO)
        server.submit(_SUBMISSION)
        starts = (each for each in server.orders() if isinstance(each, link.Start))
        a, b, c, d = (each.attempt for each in sorted(starts, key=lambda each: each.step))
        made, saved = File("a/1", "1" * 64, 3), File("c", "2" * 64, 3)
        messages = [
            link.Report(1, 2, [link.Started(each, 1.7e9) for each in (a, b, c, d)]),
            link.Report(2, 3, [link.Output(a, 1, 0, b"x"), link.Traced(a, b"\1\2\3")]),
            link.Report(
                3, 4, [link.Ended(a, Reason.SUCCEEDED, 0, None, 1.5, 1.0, 9), link.Released(b)]
            ),
            link.Saved(d, 1, [saved]),
            link.Finished(link.Ended(c, Reason.SUCCEEDED, 0, evidence="e"), [made], ["left"]),
        ]
        for message in messages:
            server.hear(message)
        order = next(each for each in server.orders() if isinstance(each, link.PublishOrder))
    outcome = link.PublicationResult(
        order.publications[0].id, ["a/1"], [("a", "b")], [made], "e", {"a/1": "Q"}
    )
    messages += [
        *(
            link.Published([outcome], 1),
            link.StagingAborted(d, [made]),
            link.LookupResult(1, [made], "e"),
        ),
        *(
            link.Cached(["a"], ["b"]),
            link.Impaired("slow"),
            link.NoRoom(d, 2 << 20, 1 << 20),
            link.FreeSpace(4 << 20),
            link.Health(Reason.CHECK_FAILED, "e", b"o"),
        ),
        *(link.Beat(), link.Leaving(), link.KeeperExited(Reason.KEEPER_DIED, "e", True)),
    ]
    return b"\n".join(map(codec.encode, [_HELLO, *messages]))


_RECORDS = [(protocol.OUTPUT, number, 1, 0, b"text\n" * number) for number in range(7)]
_SPOOL = b"".join(protocol.pack([record]) for record in _RECORDS[:-1])


def spools(data):
    """The first of two files is damaged. Nothing is made up, and nothing is skipped in silence."""
    Path(f"spool.{0:016}").write_bytes(data[: len(_SPOOL)])
    Path(f"spool.{len(_SPOOL):016}").write_bytes(protocol.pack(_RECORDS[-1:]))
    reader, position, seen = SpoolReader("."), 0, []
    while (found := reader.read(position))[0]:
        seen, position = seen + found[0], found[1]
    assert seen[-1] == _RECORDS[-1] and all(record in _RECORDS for record in seen)
    assert seen == _RECORDS or reader.damaged


def seeds():
    return {submissions: [_SUBMISSION], node_messages: [_conversation()], spools: [_SPOOL]}
