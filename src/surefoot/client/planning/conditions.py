"""Work out at submission what can be known about each job's conditions and resources."""

from contextlib import suppress

from surefoot.client.planning.steps import PlannedStep
from surefoot.errors import BadInput
from surefoot.spec.batch_checks import check_formula, check_resource
from surefoot.spec.located_tree import Problems
from surefoot.spec.workflow.job_values import JobValues, LateValues, Undecided, is_omitted_already


def check_conditions_and_resources(planned: PlannedStep, problems: Problems) -> None:
    """Find the jobs that are omitted whatever happens, and report the first bad value."""
    spec, step, jobs, before = planned.spec, planned.step, planned.jobs, len(problems)
    if not jobs or not (spec.when or spec.resources):
        return
    for formula, place in zip(spec.when, step.when_places, strict=True):
        with problems.at(place, f"when of {planned.subject}"):
            check_formula(spec, formula, is_condition=True)
    for key, rule in spec.resources.items():
        with problems.at(step.resource_places[key], f"{key} of {planned.subject}"):
            check_resource(spec, key, rule)
    if spec.omitted or len(problems) > before:
        return
    values, keys, position, key = JobValues(spec), list(spec.resources), 0, ""
    try:
        for position in range(jobs.items.total):
            key = ""
            if spec.when and is_omitted_already(values, jobs, position):
                planned.omitted.add(position)
                continue
            item = jobs.values(position) if keys else {}
            for key in keys:
                with suppress(Undecided):
                    values.resource(key, item, LateValues())
    except BadInput as error:
        place = step.resource_places[key] if key else step.when_places[-1]
        subject = planned.subject if key else f"when of {planned.subject}"
        problems.add(place, f"{subject}: {error}{planned.origin(position)}", planned.name)
