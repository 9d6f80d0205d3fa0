"""Bind each of a step's inputs to an output or a user's file, and add the resulting edges."""

from contextlib import suppress

from surefoot.client.planning.items_and_outputs import Layout
from surefoot.client.planning.local_files import LocalFiles
from surefoot.client.planning.steps import PlannedStep
from surefoot.errors import BadInput
from surefoot.spec import paths
from surefoot.spec.batch import CANDIDATES, Jobs
from surefoot.spec.edges import EVERY, Band, Need
from surefoot.spec.files import InputRequest, PathTemplate, Reference
from surefoot.spec.graph.binding import Binder, StepInputs
from surefoot.spec.items import Items
from surefoot.spec.located_tree import Problems


def bind_inputs(
    planned: PlannedStep, layout: Layout, files: LocalFiles, problems: Problems
) -> None:
    jobs = planned.jobs
    if not jobs or not jobs.spec.inputs:
        return
    binder = Binder(layout.outputs, files)
    binder.shapes = [s for s in layout.shapes if layout.order_guess.may_feed(s.step, planned)]
    inputs = StepInputs(jobs, binder, planned.edges)
    planned.bound = inputs.bound
    if not jobs.spec.late:
        for entry, position, message in inputs.bind_jobs():
            origin = planned.origin(position, jobs.files.inputs[entry])
            problems.add(
                planned.input_places[entry], f"{planned.subject} {message}{origin}", planned.name
            )
        return
    candidates: dict[str, Reference] = {}
    for entry, template in enumerate(jobs.files.inputs):
        try:
            if template.varies(jobs.spec.params):
                candidates |= _record_candidates(planned, template, layout, files)
                continue
            for text in template.texts(jobs.spec.params, None):
                for step, run in inputs.producers(InputRequest(entry, text)):
                    planned.edges.add_band(step, inputs.need(entry), Band.between(EVERY, run))
        except BadInput as error:
            problems.add(planned.input_places[entry], f"{planned.subject} {error}", planned.name)
    planned.bound[InputRequest(CANDIDATES, "")] = list(candidates.values())


def _record_candidates(
    planned: PlannedStep, template: PathTemplate, layout: Layout, files: LocalFiles
) -> dict[str, Reference]:
    """Record every user's file that an input of a dynamic step could refer to.

    The server binds this input later and never reads a user's path, so the candidates must be
    recorded now.
    """
    spec, tables = planned.spec, planned.tables
    assert spec.late
    others = Jobs(
        spec, Items(spec.sources), lambda at, row: tables[at].rows[row] if at in tables else [""]
    )
    shapes = set()
    for position in range(others.items.total):
        known = {name: value for name, value in others.named(position).items() if name != "path"}
        shape = template.shape(known, spec.late.pattern)
        shapes |= {
            shape,
            *(paths.side_file(shape.rstrip("/"), side) for side in template.entry.sides),
        }
    found: dict[str, Reference] = {}
    for shape in sorted(shapes):
        planned.may_need.update(
            o.step for o, _ in layout.feeding_outputs(planned, shape) if not o.batch
        )
        for step in {each.step for each in layout.feeding_shapes(planned, shape)}:
            planned.edges.add_band(step, Need.ITEMS, Band.between(EVERY, EVERY))
        for path in files.matching(shape):
            is_made = layout.outputs.holding(path) or layout.feeding_shapes(
                planned, paths.escaped(path)
            )
            # If a job turns out to need this file, it is reported as missing then.
            with suppress(BadInput):
                if not is_made and (user_input := files.find(path)):
                    found[path] = user_input
    return found
