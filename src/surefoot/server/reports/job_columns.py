"""Read a table's columns from scanned jobs, and order the jobs as `surefoot jobs --sort` does."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from operator import attrgetter

from surefoot.errors import BadInput
from surefoot.ledger.job_scan import JobScan, ScannedJob
from surefoot.protocol.job_tables import RETURNS, VALUES
from surefoot.protocol.states import JobState
from surefoot.spec.returns import Cell, progress_of, sort_value
from surefoot.spec.text import quoted, suggestion

Reader = Callable[[ScannedJob], Cell]
SortKey = tuple[object, ...]
FIELDS = (
    *("job", "state", "reason", "attempts", "node", "exit_code"),
    *("seconds", "cpu_seconds", "peak_memory_bytes"),
)
ONLY_FOR_SORTING = ("progress", "started_at", "ended_at")
MOST_RETURN_NAMES = 1000
_MOST_SORT_COLUMNS = 8
_CHARACTERS_COMPARED = 1000


def value_names(scan: JobScan) -> list[str]:
    steps = dict.fromkeys(part.step.id for part in scan.parts)
    names = (name for step in steps for name in scan.ledger.specs.step(step).items.names)
    return list(dict.fromkeys(names))


class ReturnNames:
    """Collects the names that jobs have returned, up to `MOST_RETURN_NAMES`."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        self.has_more = False

    def add(self, returns: dict[str, str]) -> None:
        if returns.keys() <= self.names.keys():
            return
        for name in returns:
            if len(self.names) < MOST_RETURN_NAMES:
                self.names[name] = None
            elif name not in self.names:
                self.has_more = True


def reader(column: str, known_values: Collection[str], now: float) -> Reader:
    """Return a function that reads one column of a job.

    An unknown column is refused, unless it is a return, which a job may yet write.
    """
    if column.startswith(RETURNS):
        returned = column.removeprefix(RETURNS)
        return lambda job: job.returns.get(returned)
    computed: dict[str, Reader] = {
        "job": ScannedJob.address,
        "state": lambda job: job.figures.state.value,
        "reason": lambda job: job.figures.reason and job.figures.reason.value,
        "seconds": lambda job: _seconds(job, now),
        "progress": _progress,
    }
    if column in FIELDS or column in ONLY_FOR_SORTING:
        return computed.get(column) or attrgetter(f"figures.{column}")
    name = column.removeprefix(VALUES)
    if name not in known_values:
        advice = suggestion(name, [*known_values, *FIELDS, *ONLY_FOR_SORTING])
        raise BadInput(f"none of these jobs has a column {quoted(name)}. {advice}")
    return lambda job: job.values().get(name)


def needs_a_run(column: str) -> bool:
    """Say whether a column is the same for all the jobs that have never run."""
    is_field = column in FIELDS or column in ONLY_FOR_SORTING
    return column.startswith(RETURNS) or (is_field and column not in ("job", "state", "reason"))


def _seconds(job: ScannedJob, now: float) -> float | None:
    started, ended = job.figures.started_at, job.figures.ended_at
    if started is not None and job.figures.state is JobState.RUNNING:
        return round(max(0.0, now - started), 3)
    return None if started is None or ended is None else round(ended - started, 6)


def _progress(job: ScannedJob) -> float | None:
    return progress_of(job.returns) if job.figures.state is JobState.RUNNING else None


@dataclass(frozen=True, slots=True)
class _Descending:
    text: str

    def __lt__(self, other: "_Descending") -> bool:
        return other.text < self.text


class Order:
    """Gives each job a sort key, from columns such as `model,-returns.loss`.

    In either direction, numbers come first, then other text, and then missing values and NaN.
    """

    def __init__(self, written: str, known_values: Collection[str], now: float) -> None:
        words = [word.strip() for word in written.split(",")]
        if len(words) > _MOST_SORT_COLUMNS:
            raise BadInput(f"a table can be sorted by at most {_MOST_SORT_COLUMNS} columns.")
        self.columns = [word.removeprefix("-") for word in words]
        self._readers = [
            (_place if column == "job" else reader(column, known_values, now), word != column)
            for column, word in zip(self.columns, words, strict=True)
        ]

    def key(self, job: ScannedJob) -> SortKey:
        key: list[object] = []
        for read, is_descending in self._readers:
            value = sort_value(read(job))
            if value is None:
                key += 2, 0
            elif isinstance(value, Decimal):
                key += 0, value.copy_negate() if is_descending else value
            else:
                text = value[:_CHARACTERS_COMPARED]
                key += 1, _Descending(text) if is_descending else text
        return tuple(key)


def _place(job: ScannedJob) -> int:
    """Number the jobs in their natural order. As text, job 10 would come before job 2."""
    return job.step.id << 64 | job.figures.position
