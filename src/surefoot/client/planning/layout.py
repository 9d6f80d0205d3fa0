"""Hold a workflow's steps while they are planned, with indexes of the outputs that they declare."""

import os
from collections.abc import Sequence
from functools import cached_property

from surefoot.client.planning.conditions import check_conditions_and_resources
from surefoot.client.planning.step_order_guess import StepOrderGuess
from surefoot.client.planning.steps import PlannedStep, describe_sources, list_jobs
from surefoot.errors import BadInput
from surefoot.protocol.files import Outline, StepOutline
from surefoot.spec import paths
from surefoot.spec.batch import Jobs, Omission, StepSpec
from surefoot.spec.files import ProducedInput
from surefoot.spec.graph.binding import OmittedOutputs
from surefoot.spec.graph.outputs import DeclaredOutput, OutputIndex, outermost_outputs
from surefoot.spec.graph.patterns import OutputPattern, PatternIndex, placeholder_shapes
from surefoot.spec.late_sources import LateSource
from surefoot.spec.located_tree import Problems
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Workflow, WorkflowStep


class Layout:
    """A workflow's steps with their items, and an index of the outputs that they declare."""

    def __init__(
        self, workflow: Workflow, joined: Outline | None, earlier: Sequence[Outline]
    ) -> None:
        self.workflow = workflow
        self.steps: dict[str, PlannedStep] = {}
        self.outputs = OutputIndex()
        self.shapes = PatternIndex()
        """The shapes of outputs that cannot be listed: a dynamic step's, or ones with a problem."""
        self.omitted = OmittedOutputs()
        self.earlier = OutputIndex()
        """The outputs of the batches that this submission runs after."""
        self.unreachable: list[OutputPattern] = []
        """The absolute shapes of outputs that other submissions will make.

        No edge can lead to these outputs.
        """
        self.problems = Problems()
        self.order_guess = StepOrderGuess(self.steps)
        for outline in reversed(earlier):
            for rank, each in enumerate(outline.steps, -len(outline.steps)):
                self._index_existing(self.earlier, each, rank, outline.id)
        if joined:
            for each in joined.steps:
                self._add_existing_step(each)
        self.own = [
            PlannedStep(step, rank, step.spec, sources=list(step.sources))
            for rank, step in enumerate(workflow.steps, len(self.steps))
        ]
        for planned in self.own:
            if self.steps.setdefault(planned.name, planned) is not planned:
                assert joined
                message = f"batch {joined.id} already has a step {quoted(planned.name)}."
                self.problems.add(planned.step.place, message)
                self.problems.raise_any()

    def _index_existing(
        self, index: OutputIndex, step: StepOutline, rank: int, batch: int | None
    ) -> None:
        """Index another submission's outputs by their paths relative to this project directory."""
        root, theirs = os.path.join(self.workflow.root, ""), step.destination
        is_alike = theirs in (root, os.path.join(self.workflow.publish.to or root, ""))
        inside = (root[len(theirs) :], "") if root.startswith(theirs) else ("", theirs[len(root) :])
        for number, (position, output) in enumerate(step.outputs):
            starts = inside if (theirs + output.path).startswith(root) else ("", theirs)
            rebase = None if is_alike else starts
            path, side_of = (
                p and paths.rebased(p, rebase or ("", "")) for p in (output.path, output.side_of)
            )
            if path:
                name = step.spec.name
                index.add(
                    DeclaredOutput(rank, position, number, path, name, side_of, batch, rebase)
                )
        if step.spec.is_dynamic and (batch or not is_alike):
            shapes = PlannedStep(WorkflowStep(step.spec), rank, step.spec).shapes()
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
        if spec.is_dynamic:
            self.shapes.extend(planned.shapes())

    def feeding_shapes(self, planned: PlannedStep, pattern: str) -> list[OutputPattern]:
        found = self.shapes.that_may_make(pattern)
        return [shape for shape in found if self.order_guess.may_feed(shape.step, planned)]

    def feeding_outputs(
        self, planned: PlannedStep, pattern: str
    ) -> list[tuple[DeclaredOutput, bool]]:
        return [
            (output, is_inside)
            for output, is_inside in self.outputs.matching(pattern)
            if output.batch or self.order_guess.may_feed(output.step, planned)
        ]

    def omitted_makers(
        self, planned: PlannedStep, text: str, is_pattern: bool
    ) -> list[ProducedInput]:
        """List the omitted jobs that would have made a path, unless a user's file is there."""
        found = [
            (made, is_certain)
            for made, is_certain in self.omitted.references(text, is_pattern)
            if self.order_guess.may_feed(made.step, planned)
        ]
        pattern = text if is_pattern else paths.escaped(text)
        if any(is_certain for _, is_certain in found) or not (
            found and paths.on_disk(pattern, self.workflow.root)
        ):
            return [made for made, _ in found]
        return []

    def looks_made_for(self, planned: PlannedStep, path: str) -> bool:
        found = self._all_shapes.that_may_make(paths.escaped(path))
        return any(not e.is_vague and self.order_guess.may_feed(e.step, planned) for e in found)

    @cached_property
    def _all_shapes(self) -> PatternIndex:
        return PatternIndex(shape for planned in self.own for shape in planned.shapes())

    def omit(self, planned: PlannedStep, omission: Omission) -> None:
        """Give a step that has no items one omitted job, so that its state can be explained."""
        self.omitted.shapes.extend(planned.shapes())
        planned.spec = StepSpec(name=planned.name, run=("(omitted)",), omitted=omission)
        planned.tables, planned.has_items = {}, False
        list_jobs(planned, None, self.problems)

    def list_jobs_and_outputs(self, planned: PlannedStep, late: LateSource | None = None) -> None:
        describe_sources(planned, self.problems)
        list_jobs(planned, late, self.problems)
        if jobs := planned.jobs:
            check_conditions_and_resources(planned, self.problems)
        if not jobs or planned.spec.outputs != planned.step.spec.outputs:
            self.shapes.extend(planned.shapes())
        elif late:
            for position in range(jobs.items.total):
                with self.problems.at(planned.step.place, planned.subject):
                    index = self.omitted.shapes if planned.is_omitted(position) else self.shapes
                    index.extend(placeholder_shapes(jobs, position))
        if jobs and not late and not self._declare(planned, jobs):
            self.shapes.extend(planned.shapes())

    def _declare(self, planned: PlannedStep, jobs: Jobs) -> bool:
        """Add a step's outputs to the index, and return whether all of them could be listed."""
        if not jobs.spec.outputs:
            return True
        is_whole = True
        for position in planned.positions:
            is_omitted = planned.is_omitted(position)
            try:
                outputs = outermost_outputs(jobs, position)
            except BadInput as error:
                if not is_omitted:
                    message = f"{planned.subject} has a bad output: {error}"
                    self._report_output_problem(planned, position, None, message)
                    is_whole = False
                continue
            for each in outputs:
                order = planned.rank, position, len(planned.declared)
                output = DeclaredOutput(
                    *order, each.path, planned.name, each.side_of, optional=each.optional
                )
                if is_omitted:  # Another job may make the same path in its place.
                    self.omitted.declared.add(output)
                    continue
                planned.declared.append((position, each))
                if clash := self.outputs.add(output):
                    path = each.side_of or each.path
                    self._report_output_problem(planned, position, path, self._clash(output, clash))
                    if clash.step == planned.name and planned.sources and not planned.tables:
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
        if output.step != other.step and self.steps[output.step].spec.when:
            advice = (
                " Two jobs can share an output only if one is omitted at submission. Otherwise "
                "give each its own path, and read them with first_of."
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
