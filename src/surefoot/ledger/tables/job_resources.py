"""The resources that were worked out for single jobs, for the latest attempt of each."""

from collections.abc import Iterable

from surefoot.core.model.entities import Job
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec


class JobResourcesRow(Row):
    """One job's own values for some fields of `Settings`."""

    position: int
    fields: bytes

    def decoded(self) -> dict[str, float]:
        return codec.decode(self.fields, dict[str, int | float])


class JobResourceReads(Tables):
    """Reads jobs' own resources."""

    def of_job(self, step: int, position: int) -> dict[str, float]:
        rows = self._database.all(JobResourcesRow, "job_resources", step=step, position=position)
        return rows[0].decoded() if rows else {}

    def of_unfinished_jobs(self, step: int) -> list[JobResourcesRow]:
        return self._database.all(JobResourcesRow, "resources_of_unfinished_jobs", step=step)


class JobResourceWrites(JobResourceReads):
    """Saves jobs' own resources."""

    def save(self, jobs: Iterable[Job]) -> None:
        rows = [
            {"step": job.step.id, "position": job.position, "fields": codec.encode(own)}
            for job in jobs
            if (own := job.own_resources) is not None
        ]
        self._database.write("save_job_resources", rows)
