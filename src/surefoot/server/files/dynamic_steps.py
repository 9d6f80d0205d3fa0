"""Create the jobs of a dynamic (`late`) step, from the outputs of the steps before it."""

from collections import Counter
from collections.abc import Container, Sequence

from msgspec.structs import replace

from surefoot.core.model.entities import Step
from surefoot.errors import BadInput
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.submissions import insert_parts
from surefoot.ledger.tables.declared_files import output_key
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.transaction import Transaction
from surefoot.spec import paths
from surefoot.spec.batch import CANDIDATES, Jobs, check_items_with_files, check_size
from surefoot.spec.edges import EdgeBuilder
from surefoot.spec.files import InputRequest, OutputPath, UserInput
from surefoot.spec.graph.binding import Binder, StepInputs
from surefoot.spec.graph.cycles import reachable
from surefoot.spec.graph.outputs import DeclaredOutput, OutputIndex, outermost_outputs
from surefoot.spec.graph.pairing import pair
from surefoot.spec.graph.submission_parts import parts_of
from surefoot.spec.items import Table
from surefoot.spec.text import counted, quoted


class Unlisted(BadInput):
    """A directory that must be listed has not been made yet. This is raised only in a dry run."""


class _Candidates:
    """The user's files that the client recorded in advance, in case the step's jobs need them."""

    def __init__(self, fixed: Sequence[object]) -> None:
        self._fixed = {each.path.rstrip("/"): each for each in fixed if isinstance(each, UserInput)}

    def find(self, path: str) -> UserInput | None:
        found = self._fixed.get(path.rstrip("/"))
        return found and replace(found)

    def matching(self, pattern: str) -> list[str]:
        return [each.path for each in self._fixed.values() if paths.matches(pattern, each.path)]

    def nodes_see_more(self) -> bool:
        return False


def expand(tx: Transaction, resolver: InputResolver, step: Step) -> None:
    """Replace a dynamic step's placeholder job with the jobs that its pattern now gives.

    If the step cannot be expanded, `BadInput` is raised before anything changes.
    """
    state, ledger = tx.state, tx.ledger
    stored = ledger.specs.step(step.id)
    late = stored.spec.late
    assert late
    outputs = _outputs(ledger, step, stored)
    rows = [[path] for path in _matches(resolver, step, stored, outputs)]
    if not rows:
        raise BadInput(
            f"{quoted(late.pattern)} matches nothing that {', '.join(late.producers)} made"
        )
    sources = list(stored.spec.sources)
    sources[late.source] = Table(("path",), len(rows))
    spec = replace(stored.spec, sources=tuple(sources), late=replace(late, is_expanded=True))
    jobs = Jobs(
        spec, spec.items(), lambda at, row: rows[row] if at == late.source else stored.row(at, row)
    )
    if spec.has_files:
        check_items_with_files(jobs.items.total)
    check_size(1, jobs.items.total + sum(other.saved.total for other in step.batch.steps))

    later = reachable([step], lambda each: (edge.consumer for edge in each.dependants))
    index = _index(outputs, {each.name for each in step.batch.steps if each not in later})
    edges = EdgeBuilder()
    candidates = _Candidates(resolver.references(step.id, InputRequest(CANDIDATES, "")))
    inputs = StepInputs(jobs, Binder(index, candidates), edges)
    varying = [at for at, template in enumerate(jobs.files.inputs) if template.varies(spec.params)]
    for unbound in inputs.bind_jobs(varying):
        raise BadInput(f"its job {unbound.position + 1} {unbound.message}")
    for pairing in late.pairings:
        other = step.batch.by_name[pairing.producer]
        pair(
            jobs,
            jobs if other is step else ledger.specs.step(other.id).jobs,
            pairing.is_previous,
            edges,
        )
    declared = _declare(jobs, _index(outputs, step.batch.by_name))

    parts = parts_of(0, {late.source: rows}, edges.edges(), inputs.bound, declared)
    insert_parts(ledger, step.batch.id, [step.id], stored.context.destination, parts, Counter())
    ledger.steps.save_spec(step.id, spec)
    ledger.specs.step.cache_clear()
    for edge in edges.edges():
        step.add_dependency(edge)
    state.grow(step, jobs.items.total)
    step.hints.expanded_in = state.hints.generation
    message = f"{quoted(late.pattern)} gave {counted(step.saved.total, 'job')}"
    state.record(step.batch, "expanded", message, step)


def check_items(tx: Transaction, resolver: InputResolver, step: Step) -> None:
    """Check that an expanded step's pattern still matches the same paths.

    A step's jobs cannot change, so a directory that is made again must hold the same names.
    """
    state, ledger = tx.state, tx.ledger
    stored = ledger.specs.step(step.id)
    late = stored.spec.late
    assert late
    table = stored.spec.sources[late.source]
    assert isinstance(table, Table)
    had = [stored.row(late.source, row)[0] for row in range(table.rows)]
    if had != _matches(resolver, step, stored, _outputs(ledger, step, stored)):
        raise BadInput(
            f"{quoted(late.pattern)} no longer matches the paths that gave this step its jobs"
        )
    step.hints.expanded_in = state.hints.generation


def _outputs(ledger: LedgerReader, step: Step, stored: StoredStep) -> list[DeclaredOutput]:
    names = {each.id: each.name for each in step.batch.steps}
    found = []
    for row in ledger.declared_files.outputs(step.batch.id):
        output = row.output()
        if row.path == output_key(stored.context.destination, output.path):
            order = row.step, row.position, row.number
            found.append(DeclaredOutput(*order, output.path, names[row.step], output.side_of))
    return found


def _index(outputs: list[DeclaredOutput], steps: Container[str]) -> OutputIndex:
    index = OutputIndex()
    for output in outputs:
        if output.step in steps:
            index.add(output)
    return index


def _matches(
    resolver: InputResolver, step: Step, stored: StoredStep, outputs: list[DeclaredOutput]
) -> list[str]:
    late = stored.spec.late
    assert late
    if any(step.batch.by_name[name].saved.is_unexpanded for name in late.producers):
        raise Unlisted(f"its jobs depend on what {', '.join(late.producers)} will make")
    found = []
    for output, is_inside in _index(outputs, late.producers).matching(late.pattern):
        producer, job = step.batch.by_name[output.step], range(output.position, output.position + 1)
        if not is_inside:
            found.append(output.path)
        elif resolver.is_pretended(producer.id, job):
            raise Unlisted(f"its jobs depend on what {output.step} will make")
        else:
            for _, listing in resolver.results(producer.id, job):
                found += (
                    p for p in listing.matching(late.pattern) if paths.is_within(p, output.path)
                )
    return paths.as_items(late.pattern, found)


def _declare(jobs: Jobs, index: OutputIndex) -> list[tuple[int, OutputPath]]:
    declared = []
    for position in range(jobs.items.total if jobs.spec.outputs else 0):
        for output in outermost_outputs(jobs, position):
            if clash := index.add(DeclaredOutput(0, position, 0, output.path, jobs.spec.name)):
                other = (
                    f"its job {clash.position + 1}" if clash.step == jobs.spec.name else clash.step
                )
                raise BadInput(
                    f"the output {quoted(output.path)} of its job {position + 1} "
                    f"overlaps an output of {other}"
                )
            declared.append((position, output))
    return declared
