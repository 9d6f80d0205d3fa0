"""List every step's items, and index the outputs that the steps declare.

A glob matches the declared outputs of other steps if there are any that match. Otherwise it matches
files on disk. A glob that is a URL matches only what its bucket holds.
"""

import os
from collections.abc import Sequence

from surefoot.client.planning.bucket_globs import BucketGlobs
from surefoot.client.planning.step_order_guess import StepOrderGuess
from surefoot.client.planning.steps import PlannedStep, describe_sources, list_jobs
from surefoot.errors import BadInput
from surefoot.protocol.files import Outline, StepOutline
from surefoot.spec import paths, urls
from surefoot.spec.batch import DynamicGlob, Jobs
from surefoot.spec.edges import EVERY, Band, Need
from surefoot.spec.graph.binding import OutputPattern, shapes_of
from surefoot.spec.graph.outputs import DeclaredOutput, OutputIndex, outermost_outputs
from surefoot.spec.located_tree import Problems
from surefoot.spec.sources import Rows, glob_rows
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Workflow, WorkflowStep


def lay_out(workflow: Workflow, joined: Outline | None, earlier: Sequence[Outline]) -> "Layout":
    """Build a workflow's `Layout`.

    A glob may find outputs of an earlier run on disk. If so, the layout is built again without
    them.
    """
    stale: set[tuple[str, str]] = set()
    bucket_globs = BucketGlobs()
    while True:
        layout = Layout(workflow, joined, earlier, stale, bucket_globs)
        if not (more := layout.stale_matches() - stale):
            layout.add_earlier_outputs()
            return layout
        stale |= more


class Layout:
    """A workflow's steps with their items, and an index of the outputs that they declare."""

    def __init__(
        self,
        workflow: Workflow,
        joined: Outline | None,
        earlier: Sequence[Outline],
        stale: set[tuple[str, str]],
        bucket_globs: BucketGlobs,
    ) -> None:
        self.steps: dict[str, PlannedStep] = {}
        self.outputs = OutputIndex()
        self.shapes: list[OutputPattern] = []
        """The shapes of outputs that cannot be listed: a dynamic step's, or ones with a problem."""
        self.unreachable: list[OutputPattern] = []
        """The absolute shapes of outputs that other submissions will make.

        No edge can lead to these outputs.
        """
        self.problems = Problems()
        self.order_guess = StepOrderGuess(self.steps)
        self._workflow = workflow
        self._stale = stale
        self._bucket_globs = bucket_globs
        self._from_disk: list[tuple[PlannedStep, list[str]]] = []
        self._earlier = OutputIndex()
        for outline in reversed(earlier):
            for rank, each in enumerate(outline.steps, -len(outline.steps)):
                self._index_existing(self._earlier, each, rank, outline.id)
        if joined:
            for each in joined.steps:
                self._add_existing_step(each)
        own = [
            PlannedStep(step, rank, step.spec)
            for rank, step in enumerate(workflow.steps, len(self.steps))
        ]
        for planned in own:
            if self.steps.setdefault(planned.name, planned) is not planned:
                assert joined
                message = f"batch {joined.id} already has a step {quoted(planned.name)}."
                self.problems.add(planned.step.place, message)
                self.problems.raise_any()
        for planned in own:
            if not planned.step.is_valid:
                self.shapes += planned.shapes()
            elif planned.glob:
                describe_sources(planned, None, Problems())
            else:
                self._list_jobs_and_outputs(planned, None, None)
        self._resolve_globs([each for each in own if each.step.is_valid and each.glob])

    def _index_existing(
        self, index: OutputIndex, step: StepOutline, rank: int, batch: int | None
    ) -> None:
        """Index another submission's outputs by their paths relative to this project directory."""
        root, theirs = os.path.join(self._workflow.root, ""), step.destination
        is_alike = theirs in (root, os.path.join(self._workflow.publish.to or root, ""))
        inside = (root[len(theirs) :], "") if root.startswith(theirs) else ("", theirs[len(root) :])
        for number, (position, output) in enumerate(step.outputs):
            starts = inside if (theirs + output.path).startswith(root) else ("", theirs)
            rebase = None if is_alike else starts
            path, side_of = (
                p and paths.rebased(p, rebase or ("", "")) for p in (output.path, output.side_of)
            )
            if path:
                index.add(
                    DeclaredOutput(
                        rank, position, number, path, step.spec.name, side_of, batch, rebase
                    )
                )
        if step.spec.late and step.spec.is_unexpanded and (batch or not is_alike):
            shapes = shapes_of(step.spec, step.spec.late.pattern)
            self.unreachable += (
                OutputPattern(each.step, paths.escaped(theirs) + each.pattern) for each in shapes
            )

    def _add_existing_step(self, step: StepOutline) -> None:
        spec, rows = step.spec, dict(step.rows)
        planned = self.steps[spec.name] = PlannedStep(
            WorkflowStep(spec), len(self.steps), spec, is_existing=True
        )
        planned.jobs = Jobs(spec, spec.items(), lambda source, row: rows[source][row])
        self._index_existing(self.outputs, step, planned.rank, None)
        if spec.is_unexpanded:
            self.shapes += planned.shapes()

    def add_earlier_outputs(self) -> None:
        for output in self._earlier.all():
            self.outputs.add(output)

    def stale_matches(self) -> set[tuple[str, str]]:
        return {
            (planned.name, path)
            for planned, found in self._from_disk
            for row, path in enumerate(found)
            if (output := self.outputs.holding(path))
            and (output.step != planned.name or not _is_item(planned, output.position, found[row]))
        }

    def _resolve_globs(self, steps: list[PlannedStep]) -> None:
        """Expand the steps' globs, each after the steps whose outputs it may match."""
        shapes = [shape for planned in steps for shape in planned.shapes()]
        unseen = dict.fromkeys(planned.name for planned in steps)
        todo = list(reversed(steps))
        while todo:
            planned = todo[-1]
            assert planned.glob
            unseen.pop(planned.name, None)
            feeding = (
                s.step for s in shapes if s.step in unseen and s.may_make(planned.glob.pattern)
            )
            first = next(
                (name for name in feeding if self.order_guess.may_feed(name, planned)), None
            )
            if first:
                todo = [each for each in todo if each.name != first] + [self.steps[first]]
            else:
                self._resolve(todo.pop())

    def feeding_shapes(self, planned: PlannedStep, pattern: str) -> list[OutputPattern]:
        found = (shape for shape in self.shapes if shape.may_make(pattern))
        return [shape for shape in found if self.order_guess.may_feed(shape.step, planned)]

    def feeding_outputs(
        self, planned: PlannedStep, pattern: str
    ) -> list[tuple[DeclaredOutput, bool]]:
        found = self.outputs.matching(pattern)
        return [
            (o, is_inside)
            for o, is_inside in found
            if o.batch or self.order_guess.may_feed(o.step, planned)
        ]

    def _resolve(self, planned: PlannedStep) -> None:
        assert planned.glob
        pattern = planned.glob.pattern
        if urls.is_url(pattern):
            try:
                rows = self._bucket_globs.rows(pattern, planned.spec)
            except BadInput as error:
                self._report_glob_problem(planned, error)
            else:
                self._list_jobs_and_outputs(planned, rows, None)
            return
        made, shapes = self.feeding_outputs(planned, pattern), self.feeding_shapes(planned, pattern)
        if shapes or any(is_inside for _, is_inside in made):
            self._make_dynamic(planned, made, shapes)
            return
        try:
            made = made or self._earlier.matching(pattern)
            for output in (output for output, is_inside in made if is_inside):
                raise BadInput(
                    f"the glob {quoted(pattern)} matches inside a directory that batch "
                    f"{output.batch} has not produced yet. Use --into {output.batch}, or wait for "
                    "that batch to end."
                )
            found = paths.as_items(pattern, (output.path for output, _ in made))
            if not made:
                on_disk = paths.on_disk(pattern, self._workflow.root)
                found = [path for path in on_disk if (planned.name, path) not in self._stale]
                self._from_disk.append((planned, found))
            self._list_jobs_and_outputs(planned, glob_rows(pattern, found), None)
        except BadInput as error:
            self._report_glob_problem(planned, error)
            return
        if planned.jobs and made and not made[0][0].batch and not _reads_its_item(planned):
            for position in planned.positions:
                item = self.outputs.holding(planned.jobs.values(position)["path"])
                assert item
                job = range(item.position, item.position + 1)
                planned.edges.add(position, item.step, planned.usual_need, job, "glob")

    def _report_glob_problem(self, planned: PlannedStep, error: BadInput) -> None:
        assert planned.glob
        about = f"{planned.subject}: " if planned.glob.place.file else ""
        self.problems.add(planned.glob.place, f"{about}{error}", planned.name)
        self.shapes += planned.shapes()

    def _make_dynamic(
        self,
        planned: PlannedStep,
        made: list[tuple[DeclaredOutput, bool]],
        shapes: list[OutputPattern],
    ) -> None:
        assert planned.glob
        pattern, edges = planned.glob.pattern, planned.edges
        for output, is_inside in made:
            if is_inside or not _reads_its_item(planned):
                job = range(output.position, output.position + 1)
                edges.add_band(output.step, planned.usual_need, Band.between(EVERY, job))
        for step, shape in shapes:
            is_inside = shape.endswith("/") and paths.reaches_into(pattern, shape)
            need = planned.usual_need if is_inside or not _reads_its_item(planned) else Need.ITEMS
            edges.add_band(step, need, Band.between(EVERY, EVERY))
        producers = tuple(dict.fromkeys((*(o.step for o, _ in made), *(s.step for s in shapes))))
        planned.may_need.update(producers)
        self._list_jobs_and_outputs(
            planned, None, DynamicGlob(planned.step.sources.index(planned.glob), pattern, producers)
        )

    def _list_jobs_and_outputs(
        self, planned: PlannedStep, matches: Rows | None, late: DynamicGlob | None
    ) -> None:
        describe_sources(planned, matches, self.problems)
        list_jobs(planned, late, self.problems)
        is_listed = planned.jobs is not None and not late and self._declare(planned, planned.jobs)
        if not is_listed or planned.spec.outputs != planned.step.spec.outputs:
            self.shapes += planned.shapes()

    def _declare(self, planned: PlannedStep, jobs: Jobs) -> bool:
        """Add a step's outputs to the index, and return whether all of them could be listed."""
        is_whole = True
        if jobs.spec.outputs:
            for position in planned.positions:
                try:
                    outputs = outermost_outputs(jobs, position)
                except BadInput as error:
                    self._report_output_problem(
                        planned, position, None, f"{planned.subject} has a bad output: {error}"
                    )
                    is_whole = False
                    continue
                for each in outputs:
                    number = len(planned.declared)
                    planned.declared.append((position, each))
                    output = DeclaredOutput(
                        planned.rank, position, number, each.path, planned.name, each.side_of
                    )
                    if clash := self.outputs.add(output):
                        self._report_output_problem(
                            planned, position, each.side_of or each.path, self._clash(output, clash)
                        )
                        if (
                            clash.step == planned.name
                            and planned.step.sources
                            and not planned.tables
                        ):
                            return False  # The other jobs of the range would report the same clash.
        return is_whole

    def _clash(self, output: DeclaredOutput, other: DeclaredOutput) -> str:
        one, two = (self.steps[each.step].job_name(each.position) for each in (other, output))
        if output.path.rstrip("/") != other.path.rstrip("/"):
            return (
                f"the output {quoted(output.path)} of {two} overlaps {quoted(other.path)} of {one}."
            )
        advice = (
            " Use a placeholder to give each job its own path." if output.step == other.step else ""
        )
        return f"{one} and {two} both output {quoted(output.path)}.{advice}"

    def _report_output_problem(
        self, planned: PlannedStep, position: int, path: str | None, message: str
    ) -> None:
        """Report a problem at the output entry that gives `path`, or that fails to give a path."""
        jobs = planned.jobs
        assert jobs
        for template, place in zip(jobs.files.outputs, planned.output_places, strict=True):
            try:
                if path not in template.texts(jobs.named(position), jobs.items.chunk(position)):
                    continue
            except BadInput:
                pass
            self.problems.add(place, message + planned.origin(position, template))
            return


def _reads_its_item(planned: PlannedStep) -> bool:
    return any(entry.path.rstrip("/") == "{path}" for entry in planned.spec.inputs)


def _is_item(planned: PlannedStep, position: int, path: str) -> bool:
    return planned.jobs is not None and planned.jobs.values(position)["path"] == path
