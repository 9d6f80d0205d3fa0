"""Build one page of a table of jobs, or the whole table as CSV, from a snapshot.

A sorted page keeps only the jobs up to its own end, so its memory does not grow with the batch.
"""

import heapq
import io
import random
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import IO

from surefoot.errors import TooLarge
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange, Scope
from surefoot.ledger.causes import parts_with_cause
from surefoot.ledger.job_scan import JobScan, ScannedJob
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol import codec
from surefoot.protocol.causes import parse_cause
from surefoot.protocol.job_tables import (
    JOBS_PER_TABLE_PAGE,
    RETURNS,
    VALUES,
    Examples,
    JobTable,
    JobTableQuery,
    RowsQuery,
)
from surefoot.server.reports import job_columns
from surefoot.server.reports.job_columns import FIELDS, ONLY_FOR_SORTING, Order, ReturnNames
from surefoot.spec.csv_escape import value_for_csv, write_csv
from surefoot.spec.limits import MAX_JOBS_PER_BATCH, MAX_NEVER_RUN_JOBS_READ, MAX_TABLE_DEPTH
from surefoot.spec.returns import Cell
from surefoot.spec.text import printable, shell_word

_EXAMPLE_STEPS, _EXAMPLE_JOBS, _EXAMPLES_PER_COLUMN = 20, 100, 12


def scan_of(ledger: LedgerReader, scope: Scope, query: RowsQuery) -> JobScan:
    # The scope was resolved before the snapshot was taken, so its counts may be out of date.
    current = {step.id: step for step in ledger.steps.of_batch(scope.batch.id)}
    parts = [JobRange(current[s.id], positions) for s, positions in scope.parts if s.id in current]
    if query.cause:
        parts = parts_with_cause(ledger, parts, parse_cause(query.cause))
    if query.returning_steps:
        steps = list({part.step.id: part.step for part in parts}.values())
        returning = ledger.job_figures.steps_with_returns(steps, MAX_JOBS_PER_BATCH)
        parts = [part for part in parts if part.step.id in returning]
    return JobScan(ledger, parts, query.state, query.reason)


def every_job(scan: JobScan, purpose: str) -> Iterator[ScannedJob]:
    """Yield all the jobs, or refuse if too many of them exist only as a range."""
    if (never_run := scan.count_never_run()) > MAX_NEVER_RUN_JOBS_READ:
        raise TooLarge(
            f"{never_run:,} of these jobs have never run, and at most {MAX_NEVER_RUN_JOBS_READ:,} "
            f"such jobs can be read {purpose}. Filter the jobs by state or by value."
        )
    return scan.jobs(never_run)


def page(scan: JobScan, query: JobTableQuery, now: float) -> tuple[JobTable, list[JobRange]]:
    """Return a page, and where each of its jobs is."""
    if query.start >= MAX_TABLE_DEPTH:
        raise TooLarge(
            f"a table shows only its first {MAX_TABLE_DEPTH:,} jobs. Reverse the order, filter the "
            "jobs, or download the CSV."
        )
    values, returns = job_columns.value_names(scan), ReturnNames()
    stop, total = query.start + JOBS_PER_TABLE_PAGE, scan.count()
    if query.sort and total:
        order = Order(query.sort, values, now)
        is_lazy = all(map(job_columns.needs_a_run, order.columns))
        jobs = scan.jobs(stop) if is_lazy else every_job(scan, "to sort by this column")
        keyed = ((order.key(job), _place(job)) for job in _noting_names(jobs, returns))
        places = [place for _, place in heapq.nsmallest(stop, keyed, itemgetter(0))[query.start :]]
    else:
        jobs = islice(scan.jobs(stop), query.start, stop)
        places = [_place(job) for job in _noting_names(jobs, returns)]
    steps = {part.step.id: part.step for part in scan.parts}
    parts = [JobRange(steps[step], range(position, position + 1)) for step, position in places]
    table = JobTable(
        jobs=[job_queries.first_job_view(scan.ledger, part) for part in parts],
        total=total,
        value_names=values,
        return_names=list(returns.names),
        has_more_return_names=returns.has_more,
    )
    return table, parts


def _place(job: ScannedJob) -> tuple[int, int]:
    return job.step.id, job.figures.position


def _noting_names(jobs: Iterator[ScannedJob], names: ReturnNames) -> Iterator[ScannedJob]:
    for job in jobs:
        names.add(job.returns)
        yield job


def examples(scan: JobScan) -> Examples:
    found = Examples({name: [] for name in job_columns.value_names(scan)}, {})
    if not scan.parts:
        return found
    # Evenly spaced jobs of a grid could all have the same value, so choose at random.
    chosen = random.Random(0)
    for part in chosen.choices(scan.parts, k=_EXAMPLE_JOBS):
        jobs = scan.ledger.specs.step(part.step.id).jobs
        _add_examples(found.values, jobs.values(chosen.choice(part.positions)))
    for step in islice({part.step.id: part.step for part in scan.parts}.values(), _EXAMPLE_STEPS):
        for returns in scan.ledger.job_figures.first_returns(step, _EXAMPLE_JOBS):
            _add_examples(found.returns, returns)
    return found


def _add_examples(columns: dict[str, list[str]], named: dict[str, str]) -> None:
    for name, value in named.items():
        if name in columns or len(columns) < job_columns.MOST_RETURN_NAMES:
            seen = columns.setdefault(name, [])
            if len(seen) < _EXAMPLES_PER_COLUMN and value not in seen:
                seen.append(value)


def write_table(scan: JobScan, sort: str, now: float, waiting: IO[bytes], to: IO[bytes]) -> None:
    """Write the same CSV as `surefoot jobs --csv`. A table past `MAX_TABLE_DEPTH` is not sorted.

    The columns are known only after the last job, so the jobs wait in the file `waiting`.
    """
    values, returns = job_columns.value_names(scan), ReturnNames()
    readers = [job_columns.reader(column, values, now) for column in FIELDS]
    order = Order(sort, values, now) if sort and 0 < scan.count() <= MAX_TABLE_DEPTH else None
    keyed = []
    for job in _noting_names(every_job(scan, "into a CSV file"), returns):
        if order:
            keyed.append((order.key(job), waiting.tell()))
        waiting.write(codec.encode(([read(job) for read in readers], job.values(), job.returns)))
        waiting.write(b"\n")
    waiting.seek(0)
    lines = (_line_at(waiting, offset) for _, offset in sorted(keyed)) if order else waiting

    header = [*FIELDS, *map(_value_heading, values), *(RETURNS + name for name in returns.names)]
    if returns.has_more:
        header.append("other_returns")
    text = io.TextIOWrapper(to, "utf-8", newline="")
    rows = (map(value_for_csv, _cells(line, values, returns)) for line in lines)
    write_csv(text, chain([map(printable, header)], rows))
    text.detach()


def _line_at(file: IO[bytes], offset: int) -> bytes:
    file.seek(offset)
    return file.readline()


def _value_heading(name: str) -> str:
    is_taken = name in (*FIELDS, *ONLY_FOR_SORTING) or name.startswith((RETURNS, VALUES))
    return VALUES + name if is_taken else name


def _cells(line: bytes, value_names: list[str], returned: ReturnNames) -> list[Cell]:
    cells, values, returns = codec.decode(line, tuple[list[Cell], dict[str, str], dict[str, str]])
    cells += map(values.get, value_names)
    cells += map(returns.get, returned.names)
    if returned.has_more:
        others = (name for name in returns if name not in returned.names)
        cells.append(" ".join(f"{name}={shell_word(returns[name])}" for name in others))
    return cells
