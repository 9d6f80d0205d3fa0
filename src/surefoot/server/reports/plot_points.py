"""Choose the points of a plot, from any number of jobs."""

import heapq
import random
from decimal import Decimal

from surefoot.ledger.job_scan import JobScan, ScannedJob
from surefoot.protocol.job_tables import PlotData, PlotQuery, Point
from surefoot.protocol.states import JobState
from surefoot.server.reports import job_columns
from surefoot.server.reports.job_table import every_job
from surefoot.spec.returns import Cell, number_in

SAMPLE_SIZE = 1000


class _Extremes:
    """Remembers the jobs with the smallest and the largest number, which a sample would miss."""

    def __init__(self) -> None:
        self._least = self._most = Decimal(0)
        self.jobs: list[tuple[int, ScannedJob]] = []

    def add(self, number: Decimal | None, index: int, job: ScannedJob) -> None:
        if number is None:
            return
        if not self.jobs:
            self._least, self._most, self.jobs = number, number, [(index, job)] * 2
        elif number < self._least:
            self._least, self.jobs[0] = number, (index, job)
        elif number > self._most:
            self._most, self.jobs[1] = number, (index, job)


def points(scan: JobScan, query: PlotQuery, now: float) -> PlotData:
    total = scan.count()
    if not total:
        return PlotData(points=[], eligible=0, missing=0, not_finite=0)
    values = job_columns.value_names(scan)
    read_x, read_y = (job_columns.reader(each, values, now) for each in (query.x, query.y))
    read_colour = job_columns.reader(query.colour, values, now) if query.colour else lambda _: None
    if job_columns.needs_a_run(query.x) or job_columns.needs_a_run(query.y):
        candidates = scan.jobs(most_never_run=0)
    else:
        candidates = every_job(scan, "into a plot")
    # The seed is fixed, so that the points stay where they are when a page refreshes.
    lottery, eligible, not_finite = random.Random(0), 0, 0
    omitted = scan.count_in_state(JobState.OMITTED)
    sample: list[tuple[float, int, ScannedJob]] = []
    across, up = _Extremes(), _Extremes()
    for index, job in enumerate(candidates):
        ticket = lottery.random()
        if not (y := _text(read_y(job))) or not (x := _text(read_x(job))):
            continue
        if job.figures.state is JobState.OMITTED:
            omitted -= 1
        numbers = number_in(x), number_in(y)
        if not all(number is None or number.is_finite() for number in numbers):
            not_finite += 1
            continue
        eligible += 1
        across.add(numbers[0], index, job)
        up.add(numbers[1], index, job)
        keep = heapq.heappush if len(sample) < SAMPLE_SIZE else heapq.heappushpop
        keep(sample, (ticket, index, job))
    chosen = {index: job for _, index, job in sample} | dict(across.jobs + up.jobs)
    jobs = (chosen[index] for index in sorted(chosen))
    return PlotData(
        points=[
            Point(
                job.address(),
                job.figures.state,
                _text(read_x(job)),
                _text(read_y(job)),
                _text(read_colour(job)) or None,
            )
            for job in jobs
        ],
        eligible=eligible,
        missing=total - eligible - not_finite - omitted,
        omitted=omitted,
        not_finite=not_finite,
    )


def _text(cell: Cell) -> str:
    return "" if cell is None else str(cell)
