"""Read the values that earlier jobs returned, for a job that uses them."""

from collections.abc import Callable

from surefoot.core.jobs import omission
from surefoot.core.model.entities import Step
from surefoot.errors import BadInput
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.server.files.batch_steps import BatchSteps
from surefoot.spec import word_lists
from surefoot.spec.edges import Need, runs_of
from surefoot.spec.graph.pairing import Partners
from surefoot.spec.text import quoted, suggestion
from surefoot.spec.workflow.job_values import Undecided

_Runs = tuple[range, ...]


class OmittedProducer(Exception):
    """A job requires something from a job that is omitted. The message says what."""


class _Index:
    """Some jobs of a dynamic step, by the values that they have in common with a reader's jobs."""

    def __init__(self, reader: StoredStep, theirs: StoredStep, runs: _Runs) -> None:
        positions = {at for run in runs for at in run}
        ordered = sorted(positions, key=lambda at: (theirs.placeholder_of(at), at))
        unexpanded = {at: None for at in ordered if not theirs.late_item(at)}
        unknown = {name for at in unexpanded for name in theirs.items.unknown_names(at)}
        expanded = (at for at in ordered if at not in unexpanded)
        self._reader = reader.jobs
        self._jobs = Partners(reader.jobs, theirs.jobs).among(expanded)
        self._placeholders = Partners(reader.jobs, theirs.jobs, unknown).among(unexpanded)

    def of(self, position: int) -> list[int]:
        """List a job's partners, and then the placeholders that might have given it some."""
        found = (each.of(self._reader, position) or () for each in (self._jobs, self._placeholders))
        return list(dict.fromkeys(at for each in found for at in each))


class ReturnedValues:
    """Finds the jobs whose returns a job reads, by following the edges that the planner made."""

    def __init__(
        self,
        ledger: LedgerReader,
        steps: BatchSteps,
        is_pretended: Callable[[int, range], bool],
        before_reading: Callable[[], None],
    ) -> None:
        self._ledger = ledger
        self._steps = steps
        self._is_pretended = is_pretended
        self._before_reading = before_reading
        self._read: dict[tuple[int, _Runs], dict[int, dict[str, str]]] = {}
        self._indexes: dict[tuple[int, int, _Runs], _Index] = {}

    def text(self, stored: StoredStep, position: int, name: str) -> str:
        """Return a value, which is a list if `stored.spec.lists` says so.

        A list passes over omitted jobs. In a dry run, `Undecided` may be raised.
        """
        wanted = stored.spec.returns[name]
        producer = self._steps.get(stored.batch, wanted.step)
        theirs = self._ledger.specs.step(producer.id)
        runs = self._producers(stored, position, producer)
        if any(self._is_pretended(producer.id, run) for run in runs):
            raise Undecided(name)
        partners = self._with_same_item(stored, position, theirs, runs)
        live = [at for at in partners if at not in producer.derived.omitted_at]
        omitted = None if live else omission.first_omitted(producer, runs_of(sorted(partners)))
        if omitted is not None:
            raise OmittedProducer(
                f"it needs {name} from {theirs.address(omitted)}, which is omitted"
            )
        returns, values = self._returns(producer, runs), []
        for at in live:
            if at not in returns:
                raise BadInput(f"it needs {name} from {theirs.address(at)}, which did not succeed")
            if wanted.name not in returns[at]:
                hint = (
                    suggestion(wanted.name, returns[at]) if returns[at] else "It returned nothing."
                )
                raise BadInput(f"{theirs.address(at)} did not return {quoted(wanted.name)}. {hint}")
            values.append(returns[at][wanted.name])
        if not values or (len(values) > 1 and name not in stored.spec.lists):
            count = "several jobs" if values else "no job"
            raise BadInput(f"it needs {name}, but {wanted.step} has {count} with the same item")
        return word_lists.joined(values) if name in stored.spec.lists else values[0]

    def _producers(self, stored: StoredStep, position: int, producer: Step) -> _Runs:
        edge = self._steps.get(stored.batch, stored.spec.name).edges.get((producer, Need.RETURNS))
        runs = edge.bands.producers_of(range(position, position + 1)) if edge else ()
        return tuple(range(run.start, min(run.stop, producer.saved.total)) for run in runs)

    def _with_same_item(
        self, stored: StoredStep, position: int, theirs: StoredStep, runs: _Runs
    ) -> list[int]:
        """An edge to a placeholder covers all of its jobs, whatever their items turn out to be."""
        if not theirs.spec.is_dynamic:
            return sorted({at for run in runs for at in run})
        if (key := (stored.id, theirs.id, runs)) not in self._indexes:
            self._indexes[key] = _Index(stored, theirs, runs)
        return self._indexes[key].of(position)

    def _returns(self, producer: Step, runs: _Runs) -> dict[int, dict[str, str]]:
        if (producer.id, runs) not in self._read:
            self._before_reading()
            found = (self._ledger.results.returns_of(producer.id, run) for run in runs)
            self._read[producer.id, runs] = {at: v for each in found for at, v in each.items()}
        return self._read[producer.id, runs]
