"""Measure nodes as `Size`s, to search a step's queue for the jobs that would fit on them."""

from collections.abc import Iterable
from math import inf

from surefoot.core.model.entities import Node
from surefoot.core.model.jobs_by_size import Size
from surefoot.core.model.tenancy import Project
from surefoot.protocol.resources import Resources


def largest_rooms(nodes: Iterable[Node], project: Project) -> list[Size]:
    """List what the project could use on each node if it were idle.

    A node is left out if another node is at least as large in every way.
    """
    rooms = set()
    for node in nodes:
        allotment = project.allotments.get(node.pool)
        ceiling = allotment.ceiling_millicpus if allotment else None
        rooms.add(node.room(node.capacity, inf if ceiling is None else ceiling))
    largest: list[Size] = []
    for room in sorted(rooms, reverse=True):
        if not any(map(room.fits_in, largest)):
            largest.append(room)
    return largest


def free_room(node: Node, free: Resources, project: Project, most_millicpus: float) -> Size:
    """Return what the project can use on a node now."""
    return node.room(free, min(most_millicpus, project.below_ceilings().get(node.pool, inf)))
