"""The jobs, steps and files that a script has added to a batch, and the edges between them.

Nothing here knows a path that Surefoot chooses. Those are worked out when the batch is planned.
"""

import os
import re
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Protocol, TypeVar

from surefoot.client.objects.job_keys import ParsedKeys
from surefoot.client.objects.marks import MARK, refuse_marks
from surefoot.client.objects.stored_files import Stored
from surefoot.errors import BadInput
from surefoot.spec.batch import StepSpec
from surefoot.spec.located_tree import Place
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import WorkflowStep

_MARKED = re.compile(rf"{MARK}([0-9a-f]{{8}}_[0-9]+)__")
_CYCLE_SHOWN = 8
T = TypeVar("T")


def caller() -> Place:
    """Return the line that called the function which calls this one."""
    frame = sys._getframe(2)
    return Place(frame.f_code.co_filename, frame.f_lineno)


def refuse_pickling(what: object) -> NoReturn:
    raise BadInput(
        f"{what!r} cannot be pickled or copied, because it has a meaning only in its own batch. To "
        "read a job's file in another process, use surefoot.Handle(id).file(job, name)."
    )


class Submitted(Protocol):
    """A submission of the batch, from which results can be read."""

    def address(self, node: "Node") -> str: ...

    def stored(self, source: "Source") -> Stored: ...

    def value(self, node: "Node", timeout: float | None) -> Any: ...


class Source:
    """A file, a directory, the root of a group of files, or one of a step's outputs."""

    __slots__ = (
        "graph",
        "is_directory",
        "is_mentioned",
        "maker",
        "members",
        "name",
        "place",
        "root",
    )

    def __init__(
        self, graph: "Graph", place: Place, maker: "Node | None", name: str, is_directory: bool
    ) -> None:
        self.graph = graph
        self.place = place
        self.maker = maker
        """None for the user's own files."""
        self.name = name
        """A name in its task's folder, an input's path or URL, or which output of a step it is."""
        self.is_directory = is_directory
        self.is_mentioned = False
        """Whether its own task names it, and so may make it."""
        self.root: Source | None = None
        self.members: Mapping[str, Source] | None = None
        """The files of a group, by suffix."""

    def together(self) -> Iterable["Source"]:
        """List the files that a job gets when it uses this one."""
        members = (self.root or self).members
        return members.values() if members else (self,)


class Node:
    """Something that runs: a step, or a `Task`."""

    __slots__ = ("after", "followers", "graph", "index", "name", "place", "reads", "submitted")

    def __init__(self, graph: "Graph", name: str, place: Place) -> None:
        self.graph = graph
        self.name = name
        self.place = place
        self.index = len(graph.nodes)
        # Most nodes of a large batch need none of these, so they start as one shared tuple.
        self.reads: Sequence[Source] = ()
        self.after: Sequence[Node] = ()
        self.followers: Sequence[Node] = ()
        self.submitted: Submitted | None = None
        graph.nodes.append(self)

    def __str__(self) -> str:
        return f"{'job' if isinstance(self, Task) else 'step'} {quoted(self.name)} of {self.place}"

    def needs(self) -> Iterator["Node"]:
        yield from self.after
        yield from (source.maker for source in self.reads if source.maker)

    def check_is_open(self, place: Place) -> None:
        if self.submitted:
            raise BadInput(
                f"{place}: the {self} has been submitted, so it cannot be changed. You can add new "
                "jobs, and submit the batch again."
            )

    def depend_on(self, reads: Collection[Source], after: Collection["Node"], place: Place) -> None:
        """Add edges, unless one of them would close a cycle. `reads` has none of its own files."""
        graph, needed = self.graph, dict.fromkeys(after)
        needed.update((source.maker, None) for source in reads if source.maker)
        is_in_order = graph.is_in_order and all(each.index < self.index for each in needed)
        if not is_in_order:
            for each in needed:
                if cycle := _path_between(each, self):
                    raise BadInput(f"{place}: {_describe_cycle([self, *cycle])}")
        graph.is_in_order = is_in_order
        for each in needed:
            each.followers = _extended(each.followers, (self,))
        self.reads = _extended(self.reads, reads)
        self.after = _extended(self.after, after)


class Paths(Protocol):
    """Where one task finds files."""

    def word(self, source: Source) -> str:
        """Return the path, which needs no quoting. A step's output may be several paths."""

    def exact(self, source: Source) -> list[str]:
        """Return the paths, which may have any characters. A group has only its root's path."""

    def links(self) -> Mapping[str, str]:
        """Return the symlinks that the paths given so far rely on, each with its target."""


class TaskLayout(Protocol):
    """Where all the tasks of a batch have gone."""

    def place_of(self, task: "Task") -> tuple[str, int]:
        """Return the task's step, and its position there."""

    def twin_mark(self, task: "Task") -> str:
        """Return what tells the task from others that do exactly the same, if there are any."""


class Task(Node):
    """One job, whose files go in a folder that Surefoot chooses.

    Like tasks become the rows of one step. A subclass says what a row holds, and how it is run.
    """

    __slots__ = ("keys", "made")

    def __init__(self, graph: "Graph", name: str, place: Place, keys: ParsedKeys) -> None:
        super().__init__(graph, name, place)
        self.keys = keys
        self.made: dict[str, Source] = {}
        """The files and directories that it makes, by their names in its folder."""

    def feeders(self) -> Iterator["Task"]:
        """Yield the tasks whose results are part of this task's identity."""
        return (each.maker for each in self.reads if isinstance(each.maker, Task))

    def check(self) -> Iterator[tuple[Place, str]]:
        """Yield the problems that show only once the script has finished building the task."""
        return iter(())

    def identity(self, path_of: Callable[[Source], str]) -> str:
        """Say what the task does, in a text that is the same whenever the script runs."""
        raise NotImplementedError

    def shown(self, label_of: Callable[[Source], str]) -> str:
        """Say what the task does, for a person, before any path is chosen."""
        raise NotImplementedError

    def likeness(self) -> Hashable:
        """Return what tasks of one class, name and keys must also share to be in one step."""
        return None

    def columns(self) -> tuple[str, ...]:
        raise NotImplementedError

    def row(self, paths: Paths, as_input: Callable[[str], str]) -> list[str]:
        """Return the values of `columns`.

        `as_input` makes a text into one of the task's input files, and returns that file's path.
        """
        raise NotImplementedError

    def runnable(self, spec: StepSpec) -> StepSpec:
        """Say in the spec of this task's step how the rows are run."""
        raise NotImplementedError

    def complete(self, step: WorkflowStep, tasks: Sequence["Task"], layout: TaskLayout) -> None:
        """Add whatever else this task's step needs, once every task has its place."""


class Graph:
    """All the nodes and files of one batch."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.default_keys: Collection[str] = ()
        """The keys that the batch's `defaults` set."""
        self.nodes: list[Node] = []
        self.is_in_order = True
        """Whether every node needs only older nodes. If so, there can be no cycle."""
        self._id = os.urandom(4).hex()
        self._marked: dict[str, Source] = {}

    def mark(self, source: Source) -> str:
        """Return the text that stands for a file in a command, until its path is chosen."""
        key = f"{self._id}_{len(self._marked)}"
        self._marked[key] = source
        return f"{MARK}{key}__"

    def split(self, text: str, place: Place) -> list[str | Source]:
        """Split a text into plain text, at the even indexes, and the files in between."""
        pieces = _MARKED.split(text)
        refuse_marks("".join(pieces[::2]), place, "a file was changed as if it were its path")
        try:
            pieces[1::2] = [self._marked[key] for key in pieces[1::2]]
        except KeyError:
            raise foreign(place, "file") from None
        return pieces

    def in_order(self) -> Iterable[Node]:
        """List the nodes so that each comes after those that it needs."""
        if self.is_in_order:
            return self.nodes
        from graphlib import TopologicalSorter

        return TopologicalSorter({node: node.needs() for node in self.nodes}).static_order()


def foreign(place: Place, what: str) -> BadInput:
    advice = {
        "file": "Publish it in that batch, and read it here with batch.input(path).",
        "job": "To wait for that batch, use submit(after=handle).",
    }
    return BadInput(f"{place}: the {what} belongs to another batch. {advice[what]}")


def _extended(listed: Sequence[T], more: Collection[T]) -> Sequence[T]:
    if not isinstance(listed, list):
        return list(more) if more else listed
    listed += more
    return listed


def _path_between(start: Node, end: Node) -> list[Node] | None:
    """Find nodes from `start` to `end`, of which each needs the next.

    The search runs from both ends in turn, and stops when either runs out. So it costs little
    unless both have many nodes behind them.
    """
    if start is end:
        return [start]
    came_from: dict[Node, Node | None] = {start: None}
    leads_to: dict[Node, Node | None] = {end: None}
    down = _walk(start, Node.needs, came_from)
    up = _walk(end, lambda node: node.followers, leads_to)
    for pair in zip(up, down, strict=False):
        for met in pair:
            if met in came_from and met in leads_to:
                return [*reversed([*_trail(met, came_from)]), *_trail(leads_to[met], leads_to)]
    return None


def _walk(
    start: Node, following: Callable[[Node], Iterable[Node]], seen: dict[Node, Node | None]
) -> Iterator[Node]:
    todo = [start]
    for node in todo:
        for each in following(node):
            if each not in seen:
                seen[each] = node
                todo.append(each)
            yield each


def _trail(node: Node | None, links: Mapping[Node, Node | None]) -> Iterator[Node]:
    while node:
        yield node
        node = links[node]


def _describe_cycle(nodes: list[Node]) -> str:
    names = [f"{node.name} (line {node.place.line})" for node in nodes]
    if len(names) > _CYCLE_SHOWN:
        names[_CYCLE_SHOWN - 3 : -2] = [f"({len(names) - _CYCLE_SHOWN + 1:,} more)"]
    return f"this would make a cycle, in which each job waits for the next: {' -> '.join(names)}."
