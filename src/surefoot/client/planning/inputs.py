"""Bind each of a step's inputs to an output or a user's file, and add the resulting edges."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from surefoot.client.planning.layout import Layout
from surefoot.client.planning.local_files import LocalFiles
from surefoot.client.planning.steps import PlannedStep
from surefoot.errors import BadInput
from surefoot.spec import paths, urls
from surefoot.spec.batch import CANDIDATES
from surefoot.spec.edges import EVERY, Band, Need, runs_of
from surefoot.spec.files import InputRequest, ProducedInput, Reference
from surefoot.spec.graph.binding import Binder
from surefoot.spec.graph.step_inputs import StepInputs, input_shapes, varying_entries
from surefoot.spec.located_tree import Problems
from surefoot.spec.text import quoted

_Waits = list[tuple[str, range]]


def bind_inputs(
    planned: PlannedStep, layout: Layout, files: LocalFiles, problems: Problems
) -> None:
    jobs = planned.jobs
    if not jobs or not jobs.spec.inputs or planned.spec.omitted:
        return
    inputs = StepInputs(
        jobs,
        _binder(planned, layout, files),
        planned.edges,
        lambda step, position: layout.steps[step].is_omitted(position),
    )
    positions = (at for at in range(jobs.items.total) if at not in planned.omitted)
    if jobs.spec.late:
        _bind_fixed_inputs(planned, inputs, problems)
        with problems.at(planned.step.place, planned.subject):
            waits_for = cache(partial(_record_candidates, planned, layout, files))
            for position in positions:
                shapes = sorted(input_shapes(jobs, position))
                for slot, (step, run) in enumerate(w for each in shapes for w in waits_for(each)):
                    planned.edges.add(position, step, Need.ITEMS, run, ("inputs", slot))
    else:
        for entry, position, message, text in inputs.bind_jobs(positions):
            origin = planned.origin(position, jobs.files.inputs[entry])
            place = planned.step.path_places.get(text, planned.input_places[entry])
            problems.add(place, f"{planned.subject} {message}{origin}", planned.name)
        planned.omitted |= inputs.omitted
    planned.bound |= inputs.bound
    planned.warnings += islice(_hidden_files(planned, layout), 1)


def _hidden_files(planned: PlannedStep, layout: Layout) -> Iterator[str]:
    """Warn if an optional pattern passes over files on disk for outputs that may never match.

    A required pattern fails in that case, but an optional one would silently be empty.
    """
    if not layout.shapes:
        return
    for (entry, text), found in planned.bound.items():
        if entry < 0 or not planned.spec.inputs[entry].optional or not found:
            continue
        if all(isinstance(e, ProducedInput) and e.is_pattern and e.position is None for e in found):
            shapes = layout.feeding_shapes(planned, text)
            is_vague = shapes and all(shape.is_vague for shape in shapes)
            if is_vague and (on_disk := paths.on_disk(text, layout.workflow.root)):
                yield (
                    f"{planned.subject} reads {quoted(text)} from the outputs of "
                    f"{shapes[0].step}, which may match it, and not from files on disk such as "
                    f"{quoted(on_disk[0])}. If those are your own files, give the outputs of "
                    f"{shapes[0].step} a directory of their own."
                )


def _binder(planned: PlannedStep, layout: Layout, files: LocalFiles) -> Binder:
    binder = Binder(planned.name, layout.outputs, files)
    if layout.shapes:
        binder.dynamic = partial(layout.feeding_shapes, planned)
        dynamic = ((name, each.spec.late) for name, each in layout.steps.items())
        binder.placeholders = {name: late.placeholders for name, late in dynamic if late}
    binder.omitted_makers = partial(layout.omitted_makers, planned)
    binder.is_made_for_others = partial(layout.looks_made_for, planned)
    return binder


def _bind_fixed_inputs(planned: PlannedStep, inputs: StepInputs, problems: Problems) -> None:
    """Bind the inputs that are the same for all the jobs of a dynamic step."""
    jobs = planned.jobs
    assert jobs
    varying = varying_entries(jobs)
    for entry, template in enumerate(jobs.files.inputs):
        try:
            for text in () if entry in varying else template.texts(jobs.spec.params, None):
                binding = inputs.binding(InputRequest(entry, text))
                if binding.problem:
                    raise BadInput(binding.problem)
                for step, run in binding.producers:
                    planned.edges.add_band(step, inputs.need(entry), Band.between(EVERY, run))
        except BadInput as error:
            problems.add(planned.input_places[entry], f"{planned.subject} {error}", planned.name)


def _record_candidates(
    planned: PlannedStep, layout: Layout, files: LocalFiles, shape: str
) -> _Waits:
    """Record what the inputs of this shape could refer to, apart from outputs that will be made.

    The server binds such an input later and never reads a user's path, so the candidates must be
    recorded now. Return the placeholders that must be expanded before the input can be bound.
    """
    if urls.is_url(shape):
        return []
    is_anywhere = shape == "*" and planned.reads_made_table
    placeholders: defaultdict[str, list[int | None]] = defaultdict(list)
    for output, _ in layout.feeding_outputs(planned, "**" if is_anywhere else shape):
        if not output.batch:
            planned.may_need.add(output.step)
            # This edge makes nothing wait, but it keeps a temporary file until it has been read.
            if any(entry.temp for entry in layout.steps[output.step].spec.outputs):
                placeholders[output.step].append(output.position)
    omitted = layout.omitted_makers(planned, shape, is_pattern=True)
    planned.may_need.update(each.step for each in omitted)
    found: list[Reference] = [*omitted]
    # A path that a made sheet gives could be anywhere, so a node looks that one up instead.
    for path in () if is_anywhere else files.matching(shape):
        is_made = (
            layout.outputs.holding(path)
            or layout.feeding_shapes(planned, paths.escaped(path))
            or (omitted and layout.omitted_makers(planned, path, is_pattern=False))
        )
        # If a job turns out to need this file, it is reported as missing then.
        with suppress(BadInput):
            if not is_made and (user_input := files.find(path)):
                found.append(user_input)
    if found:
        planned.bound[InputRequest(CANDIDATES, shape)] = found
    for each in layout.feeding_shapes(planned, "**" if is_anywhere else shape):
        placeholders[each.step].append(each.placeholder)
    return [
        (step, run)
        for step, listed in placeholders.items()
        for run in ([EVERY] if None in listed else runs_of(at or 0 for at in listed))
    ]
