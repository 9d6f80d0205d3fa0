"""The core's record of a recurring batch."""

import msgspec

from surefoot.protocol.schedules import Recurrence, ScheduleProgress


class Schedule(msgspec.Struct, eq=False):
    """A recurring batch: the rule for when it is submitted, and how far it has got."""

    id: int
    project: str
    name: str
    owner: str
    rule: Recurrence
    progress: ScheduleProgress
