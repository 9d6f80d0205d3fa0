"""Turn a batch's objects into a workflow of ordinary steps, and remember where each one went."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from hashlib import sha256

from msgspec.structs import replace

from surefoot.client.objects.chosen_paths import ChosenPaths
from surefoot.client.objects.graph import Graph, Node, Task
from surefoot.client.objects.job_steps import JobStep, likeness
from surefoot.client.objects.names import plain_name, short_hash
from surefoot.client.objects.publishing import Copy, Destinations, by_root, copying
from surefoot.client.objects.step_files import StepFiles
from surefoot.spec import paths
from surefoot.spec.batch import Publish
from surefoot.spec.located_tree import LocatedValue, Problems, from_python
from surefoot.spec.text import to_bytes
from surefoot.spec.workflow.model import After, JobEdge, Workflow

PUBLISH = "publish"


class StepNames:
    """Says which step each job is in. Like jobs share a step, which has their name."""

    def __init__(self, graph: Graph, written: Mapping[str, LocatedValue]) -> None:
        alike: defaultdict[object, list[Task]] = defaultdict(list)
        for node in graph.nodes:
            if isinstance(node, Task):
                alike[likeness(node)].append(node)
        self._taken = {*written, *(tasks[0].name for tasks in alike.values())}
        self._counts: Counter[str] = Counter()
        self.steps: list[JobStep] = []
        self._of_job: list[JobStep | None] = [None] * len(graph.nodes)
        self._positions = [0] * len(graph.nodes)
        for tasks in alike.values():
            name = tasks[0].name
            self._counts[name] += 1
            step = JobStep(name if self._counts[name] == 1 else self._numbered(name), tasks)
            self.steps.append(step)
            for position, task in enumerate(tasks):
                self._of_job[task.index], self._positions[task.index] = step, position
        self.publish = self._numbered(PUBLISH) if PUBLISH in self._taken else PUBLISH

    def _numbered(self, name: str) -> str:
        while (numbered := f"{name}-{max(2, self._counts[name])}") in self._taken:
            self._counts[name] += 1
        self._taken.add(numbered)
        return numbered

    def of(self, node: Node) -> tuple[str, int | None]:
        """Return a node's step and, unless it is the whole step, its position there."""
        step = self._of_job[node.index]
        return (step.name, self._positions[node.index]) if step else (node.name, None)

    def part(self, node: Node) -> str:
        step, position = self.of(node)
        return step if position is None else f"{step}/{position + 1}"

    def with_namesakes(self, wanted: Sequence[str]) -> list[str]:
        more = (step.name for step in self.steps if step.tasks[0].name in wanted)
        return list(dict.fromkeys((*wanted, *more)))


class Lowering:
    """One batch as a workflow. It is valid until `files` is closed."""

    def __init__(
        self,
        graph: Graph,
        written: Mapping[str, LocatedValue],
        destinations: Destinations,
        read: Callable[[dict[str, LocatedValue], Problems], Workflow],
        files: ExitStack,
    ) -> None:
        self.problems = problems = Problems()
        self._files = files
        for node in graph.nodes:
            if isinstance(node, Task):
                for place, message in node.check():
                    problems.add(place, message)
        problems.raise_any()
        self.names = names = StepNames(graph, written)
        own = {step.name: step.written() for step in names.steps}
        if destinations.wanted:
            own[names.publish] = from_python({"run": "true"}, destinations.wanted[0][2])
        # Steps are listed in the order of the script. Those of a workflow file have no node.
        order = {node.name: node.index for node in graph.nodes if not isinstance(node, Task)}
        order |= {step.name: step.tasks[0].index for step in names.steps}
        order[names.publish] = len(graph.nodes)
        listed = sorted({**written, **own}.items(), key=lambda pair: order.get(pair[0], -1))
        self.workflow = workflow = read(dict(listed), problems)
        steps = {step.spec.name: step for step in workflow.steps}
        others = [step for name, step in steps.items() if name not in own]
        step_files = StepFiles(replace(workflow, steps=others), problems)
        self.chosen = ChosenPaths(graph, step_files.paths)
        for each in names.steps:
            each.fill_in(steps[each.name], self.chosen, self._as_input)
            steps[each.name].job_edges = list(self._edges(each))
            each.tasks[0].complete(steps[each.name], each.tasks, self)
        for node in graph.nodes:
            if not isinstance(node, Task) and (step := steps.get(node.name)):
                if node.reads:
                    step_files.fill_in_inputs(step, graph, self.chosen.declared)
                step.after += (After("after", names.part(each), node.place) for each in node.after)
        self.outside: list[tuple[str, list[Copy]]] = []
        """The copies that go outside the project, under each of their roots."""
        if destinations.wanted:
            self._with_defaults = steps[names.publish]
            self._add_copies(list(destinations.copies(self.chosen)))

    def place_of(self, task: Task) -> tuple[str, int]:
        step, position = self.names.of(task)
        return step, position or 0

    def twin_mark(self, task: Task) -> str:
        return self.chosen.twin_marks.get(task, "")

    def _edges(self, step: JobStep) -> Iterator[JobEdge]:
        for position, task in enumerate(step.tasks):
            for earlier in task.after:
                yield JobEdge(position, *self.names.of(earlier))

    def _as_input(self, text: str) -> str:
        aliases = self.workflow.aliases
        if paths.SCRIPTS_FOLDER not in aliases:
            aliases[paths.SCRIPTS_FOLDER] = self._files.enter_context(tempfile.TemporaryDirectory())
        name = sha256(data := to_bytes(text)).hexdigest()[:16]
        with open(os.path.join(aliases[paths.SCRIPTS_FOLDER], name), "wb") as file:
            file.write(data)
        return f"{paths.SCRIPTS_FOLDER}/{name}"

    def _add_copies(self, copies: list[Copy]) -> None:
        inside = {each.to: each for each in copies if not each.is_outside}
        first = [each for each in copies if not each.is_outside]
        outside = []
        for each in (each for each in copies if each.is_outside):
            if not paths.is_within(each.path, paths.CHOSEN_FOLDER):
                # Under its own name, the file could be at the same relative path as its copy.
                name = plain_name(os.path.basename(each.path.rstrip("/")))
                slash = "/" if each.path.endswith("/") else ""
                kept = f"{paths.CHOSEN_FOLDER}/{PUBLISH}-{short_hash(each.path)}/{name}{slash}"
                if kept not in inside:
                    first.append(inside.setdefault(kept, each._replace(to=kept)))
                each = each._replace(path=kept)
            outside.append(each)
        self.outside = list(by_root(outside)) if outside else []
        self.workflow.steps.remove(self._with_defaults)
        if first:
            self.workflow.steps.append(copying(self._with_defaults, first, self.chosen))

    def publishing_under(self, root: str, copies: list[Copy]) -> Workflow:
        """Return a workflow that joins the batch, and publishes under another root.

        Its step is named after its work, so a batch that has the step needs no second one.
        """
        step = copying(self._with_defaults, copies, self.chosen)
        work = short_hash(repr((root, [each[:2] for each in copies])))
        step.spec = replace(step.spec, name=f"{self.names.publish}-{work[:8]}")
        to = Publish(root, self.workflow.publish.mode)
        return Workflow(self.workflow.name, self.workflow.root, [step], step.place, publish=to)
