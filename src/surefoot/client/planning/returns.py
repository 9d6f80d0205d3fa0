"""Find the returns that a step reads, and make each job wait for the jobs that return them."""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from surefoot.client.planning.placeholder_pairs import pair_dynamic, placeholder_partners
from surefoot.client.planning.steps import PlannedStep
from surefoot.errors import BadInput
from surefoot.spec.batch import Returned
from surefoot.spec.edges import EVERY, Band, Need, runs_of
from surefoot.spec.graph.pairing import Partners
from surefoot.spec.late_sources import LateItems, Pairing
from surefoot.spec.located_tree import Place, Problems
from surefoot.spec.placeholders import RETURNS, dotted_names_in
from surefoot.spec.sources import Rows
from surefoot.spec.text import quoted, suggestion
from surefoot.spec.workflow.job_values import JobValues, LateValues, Undecided
from surefoot.spec.workflow.model import WorkflowStep


def find_returns(step: WorkflowStep, steps: Collection[str], problems: Problems) -> None:
    """Split each `returns.STEP.NAME` that a step uses. This needs all the names of steps."""
    columns = (name for each in step.sources if isinstance(each, Rows) for name in each.columns)
    if RETURNS in (*step.spec.params, *columns):
        return
    found: dict[str, Returned] = {}
    for written, place in _mentions(step):
        words = written.split(".")[1:]
        lengths = (n for n in range(len(words) - 1, 0, -1) if ".".join(words[:n]) in steps)
        if length := next(lengths, 0):
            returned = Returned(".".join(words[:length]), words[length])
            found[f"{RETURNS}.{returned.step}.{returned.name}"] = returned
            if returned.step != step.spec.name:
                continue
            problem = "a step cannot read its own returns."
        elif len(words) < 2 or ".".join(words) in steps:
            problem = f"{written} must name a step and a value, like returns.count.reads."
        else:
            name = ".".join(words[:-1])
            problem = f"{written} names no step {quoted(name)}. {suggestion(name, steps)}"
        problems.add(place, f"step {quoted(step.spec.name)}: {problem}" if place.file else problem)
        step.is_valid = False
    step.spec = replace(step.spec, returns=dict(sorted(found.items())))


def _mentions(step: WorkflowStep) -> Iterator[tuple[str, Place]]:
    spec = step.spec
    names = [(n, step.run_place) for text in spec.command_texts() for n in dotted_names_in(text)]
    for formula, place in zip(spec.when, step.when_places, strict=True):
        names += ((name, place) for name in formula.other_names)
    for key, rule in spec.resources.items():
        used = dotted_names_in(rule) if isinstance(rule, str) else rule.other_names
        names += ((name, step.resource_places[key]) for name in used)
    return (pair for pair in names if pair[0].startswith(f"{RETURNS}."))


def add_edges_for_returns(
    planned: PlannedStep, steps: Mapping[str, PlannedStep], problems: Problems
) -> None:
    """Add the edges, and note the returns that are lists because several jobs have the item."""
    spec = planned.spec
    lists = {name for formula in spec.formulas() for name in formula.list_names} & {*spec.returns}
    for name in dict.fromkeys(each.step for each in spec.returns.values()):
        producer = steps[name]
        planned.may_need.add(name)
        if planned.jobs and producer.jobs and not spec.omitted:
            with problems.at(planned.step.place, planned.subject):
                if _pair(planned, producer):
                    lists |= {key for key, each in spec.returns.items() if each.step == name}
    planned.spec = replace(planned.spec, lists=tuple(sorted({*planned.spec.lists, *lists})))


def _pair(planned: PlannedStep, producer: PlannedStep) -> bool:
    """Return whether a job may read the returns of several jobs."""
    jobs, theirs = planned.jobs, producer.jobs
    assert jobs and theirs
    partners, everyone = Partners(jobs, theirs), range(theirs.items.total)
    is_list = producer.spec.is_dynamic or len(everyone) > 1
    if not partners.have_names_in_common:
        planned.edges.add_band(producer.name, Need.RETURNS, Band.between(planned.positions, EVERY))
        return is_list
    if isinstance(theirs.items, LateItems):
        is_list = not set(theirs.items.names) <= set(jobs.items.names)
    else:
        is_list = not producer.spec.is_dynamic and partners.among(everyone).has_repeats
    if planned.spec.is_dynamic:
        pair_dynamic(planned, producer, Pairing(producer.name, False, Need.RETURNS))
        return is_list
    if producer.spec.is_dynamic:
        partners = placeholder_partners(planned, producer)
    for position in (at for at in planned.positions if not planned.is_omitted(at)):
        found = partners.of(jobs, position)
        if found is None and _is_read(planned, producer.name, position):
            raise BadInput(
                f"{planned.job_name(position)} reads the returns of {quoted(producer.name)}, which "
                f"has no job with the same {partners.names_in_words()}.{planned.origin(position)}"
            )
        for slot, run in enumerate(runs_of(found or ())):
            planned.edges.add(position, producer.name, Need.RETURNS, run, slot)
    return is_list


def _is_read(planned: PlannedStep, producer: str, position: int) -> bool:
    """Say whether it is certain that a job reads a step's returns. A condition may stop short."""
    assert planned.jobs
    spec = planned.spec
    try:
        JobValues(spec).false_condition(planned.jobs.values(position), LateValues())
    except Undecided as undecided:
        return undecided.name in spec.returns and spec.returns[undecided.name].step == producer
    start = f"{RETURNS}.{producer}."
    return any(n.startswith(start) for text in spec.command_texts() for n in dotted_names_in(text))
