"""Name the columns of a table of jobs, read them from a job, and sort jobs by them."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

from surefoot.errors import BadInput
from surefoot.protocol.job_tables import RETURNS, VALUES
from surefoot.protocol.selection import SelectedJob
from surefoot.protocol.views import JobView
from surefoot.spec.returns import Cell, sort_value
from surefoot.spec.text import quoted, suggestion


def _of_last_attempt(name: str) -> Callable[[JobView], Cell]:
    def read(job: JobView) -> Cell:
        # A cached job's attempts, if it has any, did not make its result.
        return getattr(job.attempts[-1], name) if job.attempts and not job.cached else None

    return read


def _seconds(job: JobView) -> Cell:
    return _of_last_attempt("seconds")(job) if job.elapsed_seconds is None else job.elapsed_seconds


_FIELDS: dict[str, Callable[[JobView], Cell]] = {
    "job": lambda job: job.id,
    "state": lambda job: job.state.value,
    "reason": lambda job: job.reason and job.reason.value,
    "attempts": lambda job: len(job.attempts),
    **{name: _of_last_attempt(name) for name in ("node", "exit_code")},
    "seconds": _seconds,
    **{name: _of_last_attempt(name) for name in ("cpu_seconds", "peak_memory_bytes")},
}
_ONLY_FOR_SORTING: dict[str, Callable[[JobView], Cell]] = {
    "progress": lambda job: job.progress,
    **{name: _of_last_attempt(name) for name in ("started_at", "ended_at")},
}
_ALL_FIELDS = _FIELDS | _ONLY_FOR_SORTING
_OF_SELECTED_JOBS = ("user", "project", "batch_name", "at", "cause")
_NAMES_OF_HEADINGS = {
    "TIME": "seconds",
    "CPU": "cpu_seconds",
    "MEMORY": "peak_memory_bytes",
    "WHEN": "at",
}


def cell(job: JobView, column: str) -> Cell:
    if column in _ALL_FIELDS:
        return _ALL_FIELDS[column](job)
    if column in _OF_SELECTED_JOBS and isinstance(job, SelectedJob):
        value: Cell = getattr(job, column)
        return value
    if column.startswith(RETURNS):
        return job.returns.get(column.removeprefix(RETURNS))
    return job.values.get(column.removeprefix(VALUES))


class Columns:
    """Collects the names of the item values and returns that some jobs have."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._returns: dict[str, str] = {}
        self._more_fields: Sequence[str] = ()

    def add(self, job: JobView) -> None:
        self._values |= job.values
        self._returns |= job.returns
        if isinstance(job, SelectedJob):
            self._more_fields = _OF_SELECTED_JOBS

    def names(self) -> list[str]:
        """List the columns. An item value has a prefix only if its own name means another one."""
        fields = (*_ALL_FIELDS, *self._more_fields)
        values = (
            VALUES + name if name in fields or name.startswith((RETURNS, VALUES)) else name
            for name in self._values
        )
        return [*_FIELDS, *self._more_fields, *values, *(RETURNS + name for name in self._returns)]

    def why_unknown(self, column: str) -> str | None:
        known = [*self.names(), *_ONLY_FOR_SORTING]
        if column in known or column in (VALUES + name for name in self._values):
            return None
        advice = suggestion(RETURNS + column if column in self._returns else column, known)
        if (
            name := _NAMES_OF_HEADINGS.get(column.upper())
        ) in known and column not in self._returns:
            advice = f'The name of the {column.upper()} column is "{name}".'
        return f"none of these jobs has {quoted(column)} to sort by. {advice}"


class JobOrder:
    """Sorts jobs by columns, and keeps only their sort keys. A leading `-` reverses a column.

    In either direction, numbers come first, then other text, and then missing values and NaN. Jobs
    that are equal stay in the order in which they were added.
    """

    def __init__(self, written: Iterable[str]) -> None:
        words = [word.strip() for each in written for word in each.split(",")]
        self._columns = [(word.removeprefix("-"), word.startswith("-")) for word in words]
        if not all(column for column, _ in self._columns):
            raise BadInput("the name of a column to sort by is empty. Try returns.NAME or seconds.")
        self._keys: list[list[Decimal | str | None]] = [[] for _ in words]
        self._count = 0
        self.seen = Columns()

    @property
    def returned_names(self) -> list[str]:
        """The names of the returns that the jobs are sorted by."""
        columns = (column for column, _ in self._columns if column.startswith(RETURNS))
        return [column.removeprefix(RETURNS) for column in columns]

    def add(self, job: JobView) -> None:
        self.seen.add(job)
        self._count += 1
        for (column, _), keys in zip(self._columns, self._keys, strict=True):
            # As text, job 10 would come before job 2. Jobs are added in their natural order.
            keys.append(sort_value(self._count if column == "job" else cell(job, column)))

    def check(self) -> list[str]:
        """Refuse a column that no job has, but only warn of a return, which may yet be written."""
        warnings = []
        for column, _ in self._columns:
            if self._count and (problem := self.seen.why_unknown(column)):
                if not column.startswith(RETURNS):
                    raise BadInput(problem)
                warnings.append(problem)
        return warnings

    def indexes(self) -> Sequence[int]:
        """Return the jobs in sorted order, each as its index among the jobs that were added."""
        order = list(range(self._count))
        for (_, is_descending), keys in reversed([*zip(self._columns, self._keys, strict=True)]):
            numbers = {at: key for at in order if isinstance(key := keys[at], Decimal)}
            texts = {at: key for at in order if isinstance(key := keys[at], str)}
            order = [
                *sorted(numbers, key=numbers.__getitem__, reverse=is_descending),
                *sorted(texts, key=texts.__getitem__, reverse=is_descending),
                *(at for at in order if keys[at] is None),
            ]
        return order
