"""Schedules, and the submission that each one repeats."""

from surefoot.core.model.schedules import Schedule
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.protocol.schedules import Recurrence, ScheduleProgress
from surefoot.spec.files import File
from surefoot.spec.modes import SubmitterMode


class _ScheduleRow(Row):
    id: int
    project: str
    name: str
    owner: str
    rule: bytes
    progress: bytes


class ScheduledSubmissionRow(Row):
    """The submission that a schedule repeats, and the rights of the user who set the schedule."""

    role: str
    is_foreign: bool
    """True if the schedule was set over the network, and not on the server's own socket."""
    lines: bytes

    @property
    def submitter(self) -> SubmitterMode:
        return SubmitterMode.REMOTE if self.is_foreign else SubmitterMode.LOCAL


class ScheduleReads(Tables):
    """Loads schedules."""

    def all(self) -> list[Schedule]:
        return [
            Schedule(
                row.id,
                row.project,
                row.name,
                row.owner,
                codec.decode(row.rule, Recurrence),
                codec.decode(row.progress, ScheduleProgress),
            )
            for row in self._database.all(_ScheduleRow, "schedules")
        ]

    def submission(self, schedule: int) -> ScheduledSubmissionRow:
        return self._database.one(ScheduledSubmissionRow, "schedule_submission", id=schedule)


class ScheduleWrites(ScheduleReads):
    """Saves and deletes schedules."""

    def save(
        self, schedule: Schedule, submission: ScheduledSubmissionRow, inputs: list[File]
    ) -> None:
        self._database.run(
            "save_schedule",
            id=schedule.id,
            project=schedule.project,
            name=schedule.name,
            owner=schedule.owner,
            role=submission.role,
            is_foreign=submission.is_foreign,
            rule=codec.encode(schedule.rule),
            progress=codec.encode(schedule.progress),
            inputs=codec.encode(inputs),
        )
        self._database.run("save_schedule_submission", id=schedule.id, lines=submission.lines)

    def save_progress(self, schedule: Schedule) -> None:
        progress = codec.encode(schedule.progress)
        self._database.run("save_schedule_progress", id=schedule.id, progress=progress)

    def delete(self, schedule: int) -> None:
        self._database.run("delete_schedule_submission", id=schedule)
        self._database.run("delete_schedule", id=schedule)
