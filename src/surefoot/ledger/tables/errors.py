"""The kinds of error message with which jobs have failed."""

from collections.abc import Sequence

import msgspec

from surefoot.core.failures.error_kinds import ErrorKind
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables


class ErrorRow(Row):
    """One kind of error message in one step."""

    step: int
    id: int
    pattern: str
    title: str

    @property
    def kind(self) -> ErrorKind:
        return ErrorKind(tuple(self.pattern.split("\n")), tuple(self.title.split("\n")))


class JobError(msgspec.Struct):
    """The kind of error message with which a job's accepted attempt failed."""

    step: int
    position: int
    attempt: int
    error: int


class ErrorReads(Tables):
    """Finds kinds of error message."""

    def of_step(self, step: int) -> list[ErrorRow]:
        return self._database.all(ErrorRow, "errors_of_step", step=step)

    def in_batch(self, batch: int, id_: int) -> list[ErrorRow]:
        """List one kind's row in each of a batch's steps that has the kind."""
        return self._database.all(ErrorRow, "errors_in_batch", batch=batch, id=id_)

    def of_job(self, step: int, position: int) -> ErrorRow | None:
        return self._database.first(ErrorRow, "error_of_job", step=step, position=position)


class ErrorWrites(ErrorReads):
    """Saves kinds of error message, and says which kind each failed job has."""

    def save(self, step: int, kind: ErrorKind) -> None:
        pattern, title = "\n".join(kind.pattern), "\n".join(kind.title)
        self._database.run("save_error", step=step, id=kind.id, pattern=pattern, title=title)

    def save_of_jobs(self, errors: Sequence[JobError]) -> None:
        self._database.write("save_error_of_job", errors)

    def replace(self, step: int, old: int, new: int) -> None:
        """Move the jobs of one kind to another kind, and delete the first kind."""
        self._database.run("replace_error_of_jobs", step=step, old=old, new=new)
        self._database.run("delete_error", step=step, id=old)
