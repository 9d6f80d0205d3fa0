"""Work out the edges for the jobs that a placeholder of a dynamic step adds.

The placeholder becomes the first of its jobs. The others must wait for what it waited for, and be
waited for by whatever waited for it.
"""

from collections.abc import Iterator

from surefoot.core.model.entities import Step
from surefoot.spec.edges import EVERY, Band, Edge, Need


def edges_for_added_jobs(step: Step, placeholder: int, added: range) -> list[tuple[Step, Edge]]:
    """List the new edges, each with the step that it belongs to as the consumer."""
    return list(_edges(step, range(placeholder, placeholder + 1), added)) if added else []


def _edges(step: Step, first: range, added: range) -> Iterator[tuple[Step, Edge]]:
    for producer, _, need, bands in step.needs:
        bounded = (band for band in bands.near_consumers(first) if band.consumer_stop < EVERY.stop)
        new = [Band.between(added, run) for band in bounded if (run := band.producers_of(first))]
        if new and need is not Need.ITEMS:
            yield step, Edge(producer.name, need, new)
    for _, consumer, need, bands in step.dependants:
        bounded = (band for band in bands.near_producers(first) if band.producer_stop < EVERY.stop)
        new = [Band.between(run, added) for band in bounded if (run := band.consumers_of(first))]
        # An edge of the kind `ITEMS` makes nothing wait here, but it keeps temporary outputs.
        if new and (need is not Need.ITEMS or step.defined.has_temporary_outputs):
            yield consumer, Edge(step.name, need, new)
