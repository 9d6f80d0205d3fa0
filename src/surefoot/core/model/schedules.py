"""The core's record of a recurring batch."""

from dataclasses import dataclass

from surefoot.protocol.schedules import Recurrence, ScheduleProgress


@dataclass(slots=True, eq=False)
class Schedule:
    """A recurring batch: the rule for when it is submitted, and how far it has got."""

    id: int
    project: str
    name: str
    owner: str
    rule: Recurrence
    progress: ScheduleProgress
