"""Measure nodes as `Size`s, to search a step's queue for the jobs that would fit on them."""

from collections.abc import Iterable

from surefoot.core.model.entities import Node
from surefoot.core.model.jobs_by_size import Size
from surefoot.core.model.tenancy import UNLIMITED, Project, Quota
from surefoot.protocol.resources import Resources


def largest_rooms(nodes: Iterable[Node], project: Project) -> list[Size]:
    """List what the project could use on each node if it were idle.

    A node is left out if another node is at least as large in every way.
    """
    ceilings = {pool: project.ceiling(pool) for pool in project.allotments}
    rooms = {node.room(node.capacity, ceilings.get(node.pool, UNLIMITED)) for node in nodes}
    largest: list[Size] = []
    for room in sorted(rooms, reverse=True):
        if not any(map(room.fits_in, largest)):
            largest.append(room)
    return largest


def free_rooms(node: Node, free: Resources, project: Project, owed: Quota | None) -> list[Size]:
    """List what the project can use on a node now, and within `owed` if that is given."""
    room = node.room(free, project.below_ceilings().get(node.pool, UNLIMITED))
    if owed is None:
        return [room]
    rooms = [room._replace(millicpus=min(room.millicpus, owed.millicpus))]
    if owed.gpus > 0:
        rooms.append(room._replace(gpus=min(room.gpus, owed.gpus)))
    return rooms
