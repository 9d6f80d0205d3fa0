"""Plan an archive that holds a batch as an RO-Crate, like the directory that `export` writes."""

from typing import IO

from surefoot.core.files.result_archives import too_large_for_a_crate, why_no_crate
from surefoot.errors import BadInput, TooLarge
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.provenance import RecordedJob
from surefoot.server.auth.permissions import Permissions
from surefoot.server.caller import Caller
from surefoot.server.results import recorded
from surefoot.server.results.archive_plan import Gaps, Plan, PlannedFile
from surefoot.spec.files import File
from surefoot.spec.limits import MAX_FILES_IN_A_SERVED_CRATE
from surefoot.storage.crates.layout import CrateWriter


class _PlannedCrate:
    """The `CrateTarget` for an archive."""

    def __init__(self, plan: Plan, ledger: LedgerReader, caller: Caller, now: float) -> None:
        self._plan = plan
        self._ledger = ledger
        self._permissions = Permissions(ledger, caller)
        self._now = now

    def add_directory(self, place: str) -> None:
        self._plan.add(PlannedFile(place, 0, 0o755, self._now), "crate")

    def add_contents(self, place: str, data: bytes) -> None:
        self._plan.add(PlannedFile(place, len(data), 0o644, self._now, data=data), "crate")

    def add_file(self, place: str, file: File, root: str) -> bool:
        # A result that came from a provenance record may claim the digest of anybody's file.
        if file.in_place or self._permissions.unreadable([file.digest]):
            return False
        if self._ledger.objects.tombstones([file.digest]):
            return False
        self._plan.add(PlannedFile(place, file.size, file.mode, self._now, file.digest), "crate")
        return True


def _jobs(ledger: LedgerReader, scope: Scope) -> list[RecordedJob]:
    jobs: list[RecordedJob] = []
    cursor: str | None = ""
    files = 0
    while cursor is not None:
        page = recorded.page(scope, cursor, ledger)
        files += sum(len(job.inputs) + len(job.record.files) for job in page.jobs)
        if files > (limit := MAX_FILES_IN_A_SERVED_CRATE):
            raise TooLarge(too_large_for_a_crate(scope.batch.id, limit, "inputs and outputs"))
        jobs += page.jobs
        cursor = page.cursor
    return jobs


def write_crate_plan(
    scope: Scope, caller: Caller, now: float, gaps: Gaps, to: IO[bytes], ledger: LedgerReader
) -> None:
    status = job_queries.status(ledger, scope, now)
    if refusal := why_no_crate(status):
        raise BadInput(refusal)
    plan = Plan(to, gaps)
    writer = CrateWriter(_PlannedCrate(plan, ledger, caller, now), status, None, now)
    writer.write(recorded.definition(status.id, ledger), _jobs(ledger, scope))
    for path in writer.missing:
        gaps.add(path, "is not in the store, so the crate can only describe it")
    plan.finish()
