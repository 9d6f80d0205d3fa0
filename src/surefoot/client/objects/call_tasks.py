"""The kind of task that calls a Python function."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from surefoot.client.calls.options import interpreter
from surefoot.client.calls.pages import PlacedCall, pages_of, uploads_of
from surefoot.client.calls.pickled import PYTHON, PickledCall
from surefoot.client.objects.graph import Graph, Paths, Source, Task, TaskLayout
from surefoot.client.objects.job_keys import ParsedKeys
from surefoot.client.objects.names import short_hash
from surefoot.spec.batch import StepSpec
from surefoot.spec.calls import CallFiles, CallOptions
from surefoot.spec.located_tree import Place
from surefoot.spec.workflow.model import WorkflowStep

FileArgument = Source | list[Source]
"""A file among the arguments. A list, such as a step's outputs, arrives as a list of paths."""


class WorkerKind(NamedTuple):
    """The choices about workers that all the calls of a step must share."""

    python: str | None
    calls_per_process: int


class CallTask(Task):
    """A job that calls a function, with arguments that were pickled when the call was made."""

    __slots__ = ("_placed_files", "files", "pickled", "takes", "workers")

    def __init__(
        self,
        graph: Graph,
        name: str,
        place: Place,
        keys: ParsedKeys,
        pickled: PickledCall,
        workers: WorkerKind,
    ) -> None:
        super().__init__(graph, name, place, keys)
        self.pickled = pickled
        self.workers = workers
        self.takes: Sequence[CallTask] = ()
        self.files: Sequence[FileArgument] = ()
        self._placed_files: CallFiles | None = None

    def feeders(self) -> Iterator[Task]:
        yield from super().feeders()
        yield from self.takes

    def identity(self, path_of: Callable[[Source], str]) -> str:
        values = (Source(self.graph, self.place, each, "", False) for each in self.takes)
        files = (each for f in self.files for each in (f if isinstance(f, list) else [f]))
        return "\0".join([repr(self.pickled.identity), *map(path_of, (*values, *files))])

    def shown(self, label_of: Callable[[Source], str]) -> str:
        return self.pickled.label

    def likeness(self) -> Hashable:
        return self.workers

    def columns(self) -> tuple[str, ...]:
        return ("call",)

    def row(self, paths: Paths, as_input: Callable[[str], str]) -> list[str]:
        if self.files:
            listed = [
                [path for each in file for path in paths.exact(each)]
                if isinstance(file, list)
                else paths.exact(file)[0]
                for file in self.files
            ]
            self._placed_files = CallFiles(listed, dict(paths.links()))
        return [self.pickled.label]

    def runnable(self, spec: StepSpec) -> StepSpec:
        return replace(spec, run=interpreter(spec, self.workers.python))

    def complete(self, step: WorkflowStep, tasks: Sequence[Task], layout: TaskLayout) -> None:
        calls = [task._placed(layout) for task in cast(Sequence[CallTask], tasks)]
        options = CallOptions(self.name, PYTHON, len(calls), self.workers.calls_per_process)
        step.spec = replace(step.spec, call=options)
        step.calls = list(pages_of(0, calls))
        step.uploads = uploads_of(call.pickled for call in calls)

    def _placed(self, layout: TaskLayout) -> PlacedCall:
        pickled = self.pickled
        if pickled.identity and (mark := layout.twin_mark(self)):
            # Like calls may be draws of a random simulation, so each has a cached value of its own.
            own = f"{pickled.identity.arguments}-{short_hash(mark)}"
            pickled = replace(pickled, identity=replace(pickled.identity, arguments=own))
        return PlacedCall(pickled, [*map(layout.place_of, self.takes)], self._placed_files)
