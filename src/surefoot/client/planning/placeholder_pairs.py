"""Pair jobs by their items when one of the two steps has only placeholders so far."""

from msgspec.structs import replace

from surefoot.client.planning.steps import PlannedStep
from surefoot.spec.edges import EVERY, Band, Need, runs_of
from surefoot.spec.graph.pairing import Partners
from surefoot.spec.late_sources import LateItems, Pairing


def placeholder_partners(planned: PlannedStep, producer: PlannedStep) -> Partners:
    """Index a dynamic step's placeholders by the values that both steps already know."""
    assert planned.jobs and producer.jobs
    unknown = {*planned.jobs.items.unknown_names(0), *producer.jobs.items.unknown_names(0)}
    positions = range(producer.jobs.items.total)
    return Partners(planned.jobs, producer.jobs, unknown).among(positions)


def pair_dynamic(planned: PlannedStep, producer: PlannedStep, pairing: Pairing) -> None:
    """Have the server pair a dynamic step's jobs, once it knows the items of both steps."""
    late = planned.spec.late
    assert late
    planned.spec = replace(planned.spec, late=replace(late, pairings=(*late.pairings, pairing)))
    if not producer.spec.is_dynamic or producer is planned or not planned.jobs or not producer.jobs:
        return
    mine, theirs = planned.jobs.items, producer.jobs.items
    if pairing.is_previous or not (isinstance(mine, LateItems) and isinstance(theirs, LateItems)):
        planned.edges.add_band(producer.name, Need.ITEMS, Band.between(EVERY, EVERY))
        return
    partners, is_alike = (
        placeholder_partners(planned, producer),
        late.pattern == theirs.late.pattern,
    )
    by_scope: dict[str, set[int]] = {}
    for position in theirs.placeholders:
        by_scope.setdefault(theirs.scope(position).within, set()).add(position)
    for position in mine.placeholders:
        same = by_scope.get(mine.scope(position).within) if is_alike else None
        found = same if same and not partners.have_names_in_common else None
        found = found or set(partners.of(planned.jobs, position) or ())
        for slot, run in enumerate(runs_of(found & same if same else found)):
            planned.edges.add(position, producer.name, Need.ITEMS, run, ("pairs", slot))
