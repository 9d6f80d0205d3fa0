"""List the paths that a batch would have published, had it not omitted their jobs."""

from collections.abc import Iterator

from surefoot.errors import BadInput
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.tables.declared_files import output_key
from surefoot.protocol.files import JobOutputs, OutputsPage
from surefoot.protocol.states import JobState
from surefoot.server.http.cursors import parse_cursor
from surefoot.spec.output_fates import Fate

_JOBS_PER_PAGE = 1000


def omitted_outputs(ledger: LedgerReader, scope: Scope, cursor: str) -> OutputsPage:
    """Return one page. It may be empty although more follow, so that no request takes long."""
    first, position = parse_cursor(cursor, 2)
    for index, part in enumerate(scope.parts[first:], first):
        if not part.step.omitted or not (stored := ledger.specs.step(part.step.id)).spec.outputs:
            continue
        rest = part.starting_at(position if index == first else 0)
        jobs = job_queries.jobs(ledger, rest, _JOBS_PER_PAGE, JobState.OMITTED)
        found = list(_unmade(ledger, stored, [job.position for job in jobs]))
        is_full = len(jobs) == _JOBS_PER_PAGE
        following = f"{index}.{jobs[-1].position + 1}" if is_full else f"{index + 1}.0"
        return OutputsPage(found, following)
    return OutputsPage([], None)


def _unmade(ledger: LedgerReader, stored: StoredStep, positions: list[int]) -> Iterator[JobOutputs]:
    root = stored.context.destination
    declared = {position: _published_paths(stored, position) for position in positions}
    keys = (output_key(root, path) for paths in declared.values() for path in paths)
    # Steps that are alternatives declare the same path, and one of them makes it.
    made_by_others = {
        row.path
        for row in ledger.declared_files.outputs_at(stored.batch, keys)
        if row.step != stored.id or row.position not in declared
    }
    for position, paths in declared.items():
        if unmade := [path for path in paths if output_key(root, path) not in made_by_others]:
            yield JobOutputs(stored.address(position), unmade, [], root)


def _published_paths(stored: StoredStep, position: int) -> list[str]:
    if stored.items.unknown_names(position):
        return []
    try:
        return stored.jobs.fates(position).outputs(Fate.PUBLISHED)
    except BadInput:
        return []  # An omitted job's values need not make a valid path.
