"""Find the pickles of a function call, including the values of the calls that it takes."""

from collections.abc import Callable

from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.protocol import link
from surefoot.server.files.batch_steps import BatchSteps
from surefoot.server.files.resolved_job import ResolvedInputs, ResolvedJob
from surefoot.spec.calls import Piece
from surefoot.spec.edges import runs_of
from surefoot.spec.limits import MAX_INLINE_VALUES_BYTES
from surefoot.spec.units import format_bytes


class CallValues:
    """Resolves calls against the current results of the calls before them."""

    def __init__(
        self, ledger: LedgerReader, steps: BatchSteps, is_pretended: Callable[[int, range], bool]
    ) -> None:
        self._ledger = ledger
        self._steps = steps
        self._is_pretended = is_pretended

    def add_to(self, job: ResolvedJob, position: int) -> None:
        job.call, page = job.stored.call(position)
        call, pieces = job.call, page.pieces
        values = self._values(job.stored, call.needs, job.inputs) if call.needs else []
        arguments = [pieces[index] for index in call.arguments]
        job.pickles = link.CallPickles(
            pieces[call.setup], pieces[call.function], arguments, values, call.files
        )
        job.inputs.files += ([file] for file in job.pickles.stored_files())

    def _values(
        self, stored: StoredStep, needs: list[tuple[str, int]], inputs: ResolvedInputs
    ) -> list[Piece]:
        """Return the values in order. Whatever is wrong with any of them is noted in `inputs`."""
        wanted: dict[str, list[int]] = {}
        for name, position in needs:
            wanted.setdefault(name, []).append(position)
        found: dict[str, dict[int, Piece]] = {name: {} for name in wanted}
        for name, positions in wanted.items():
            step = self._ledger.specs.step_id(stored.batch, name)
            for run in runs_of(positions):
                found[name] |= self._ledger.calls.values(step, run)
            for position in positions:
                if not found[name].get(position):
                    self._note_lack(self._ledger.specs.step(step), position, inputs)
        values = [found[name].get(position, b"") for name, position in needs]
        size = sum(len(value) for value in values if isinstance(value, bytes))
        if size > MAX_INLINE_VALUES_BYTES:
            inputs.problem = (
                f"it takes {format_bytes(size)} of small values from {len(needs):,} calls; the "
                f"limit is {format_bytes(MAX_INLINE_VALUES_BYTES)}. Combine them in several stages"
            )
        return values

    def _note_lack(self, producer: StoredStep, position: int, inputs: ResolvedInputs) -> None:
        address = producer.address(position)
        if self._is_pretended(producer.id, range(position, position + 1)):
            inputs.unmade.append(f"the value of {address.partition('/')[2]}")
        elif position in self._steps.get(producer.batch, producer.spec.name).derived.omitted_at:
            inputs.omitted.append(f"it needs the value of {address}, which is omitted")
        else:
            inputs.problem = f"it needs the value of {address}, which has none"

    def makers(self, stored: StoredStep, position: int) -> list[tuple[int, int, Piece]]:
        """List the step, the position and the value of each call that a call takes."""
        needs = stored.call(position)[0].needs
        values = self._values(stored, needs, ResolvedInputs())
        return [
            (self._ledger.specs.step_id(stored.batch, name), at, value)
            for (name, at), value in zip(needs, values, strict=True)
        ]
