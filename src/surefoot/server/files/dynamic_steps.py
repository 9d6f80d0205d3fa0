"""Replace a placeholder of a dynamic (`late`) step with the jobs for its items."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from surefoot.core.jobs import expansion
from surefoot.core.model.entities import Step
from surefoot.errors import BadInput
from surefoot.ledger.submissions import insert_parts
from surefoot.server.files.declared_outputs import StoredOutputs
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.transaction import Transaction
from surefoot.spec import paths, urls
from surefoot.spec.batch import CANDIDATES, ITEM, Jobs
from surefoot.spec.batch_checks import check_items_with_files, check_size
from surefoot.spec.edges import EdgeBuilder, Need, runs_of
from surefoot.spec.files import (
    InputRequest,
    OutputPath,
    ProducedInput,
    Reference,
    RemoteInput,
    UserInput,
)
from surefoot.spec.graph.binding import Binder, OmittedOutputs
from surefoot.spec.graph.cycles import reachable
from surefoot.spec.graph.outputs import DeclaredOutput, OutputIndex, outermost_outputs
from surefoot.spec.graph.pairing import Partners, check_pairable, no_pairs, pair
from surefoot.spec.graph.patterns import OutputPattern, PatternIndex, placeholder_shapes
from surefoot.spec.graph.step_inputs import StepInputs, input_shapes, varying_entries
from surefoot.spec.graph.submission_parts import parts_of
from surefoot.spec.items import Items, Table
from surefoot.spec.late_sources import LateItem, LateItems, Pairing
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.text import counted, quoted
from surefoot.spec.workflow.job_values import JobValues, is_omitted_already


class _Candidates:
    """The user's files that the client recorded in advance, in case the step's jobs need them."""

    def __init__(self, recorded: Sequence[Reference], project: str | None, may_ask: bool) -> None:
        self._own = {e.path.rstrip("/"): e for e in recorded if isinstance(e, UserInput)}
        self._project = project
        self._may_ask = may_ask

    def find(self, path: str) -> UserInput | None:
        found = self._own.get(path.rstrip("/"))
        return found and replace(found)

    def matching(self, pattern: str) -> list[str]:
        return [each.path for each in self._own.values() if paths.matches(pattern, each.path)]

    def for_nodes_to_find(self, path: str) -> RemoteInput | None:
        if self._may_ask and path.startswith("/"):
            return RemoteInput(path)
        if self._may_ask and self._project:
            return RemoteInput(f"{self._project.rstrip('/')}/{path}", in_project=path)
        return None


class Expander:
    """Expands the placeholders of one step."""

    def __init__(self, tx: Transaction, resolver: InputResolver, step: Step) -> None:
        self._state, self._ledger = tx.state, tx.ledger
        self._resolver = resolver
        self._step = step
        self._stored = stored = tx.ledger.specs.step(step.id)
        assert isinstance(stored.items, LateItems)
        self._items = stored.items
        self._late = stored.items.late
        self._undeclared: dict[tuple[Step, int], list[DeclaredOutput]] = {}

    def expand(
        self,
        placeholder: int,
        rows: list[list[str]],
        declared_items: Mapping[str, ProducedInput],
        made_from: str | None,
    ) -> None:
        """Create the jobs for `rows`. If that cannot be done, raise `BadInput` and change nothing.

        `made_from` is the digest of the sheet or the list that the rows come from.
        """
        ledger, step, stored, spec = self._ledger, self._step, self._stored, self._stored.spec
        found = self._combined(placeholder, rows)
        added = range(step.saved.total, step.saved.total + len(found) - 1)
        check_items_with_files(added.stop)
        check_size(1, len(added) + sum(other.saved.total for other in step.batch.steps))
        new = dict(zip((placeholder, *added), found, strict=True))
        items = LateItems(
            spec.sources, spec.zipped, self._late, stored.row, new.get, lambda: added.stop
        )
        jobs = Jobs(spec, items, stored.row)
        live = self._not_omitted(jobs, list(new))
        edges = EdgeBuilder()
        bound = self._bind(jobs, placeholder, live, edges)
        for path in (item.values[0] for item in found if declared_items):
            if made := declared_items.get(path.rstrip("/")):
                bound[InputRequest(ITEM, path)] = [made]
        for pairing in self._late.pairings:
            self._pair(jobs, placeholder, live, pairing, edges)
        parts = parts_of(0, {}, [], bound, self._declare(jobs, live))

        insert_parts(ledger, step.batch.id, [step.id], stored.context.destination, parts, Counter())
        ledger.late_items.insert(step.id, placeholder, new, made_from)
        own = ((step, edge) for edge in edges.edges())
        for consumer, edge in (*expansion.edges_for_added_jobs(step, placeholder, added), *own):
            ledger.steps.insert_edges(consumer.id, [edge])
            consumer.add_dependency(edge)
        self._state.grow(step, placeholder, added)
        step.hints.matched_in[placeholder] = self._state.hints.generation
        source = quoted(self._items.scope(placeholder).within)
        position = placeholder if len(self._items.placeholders) > 1 else None
        message = f"{source} gave {counted(len(new), 'job')}"
        self._state.record(step.batch, "expanded", message, step, position)

    def _combined(self, placeholder: int, rows: list[list[str]]) -> list[LateItem]:
        """Combine the rows with the step's other sources, in the usual order of items."""
        spec, outer, at = self._stored.spec, self._items.outer, self._late.source
        if (position := self._items.scope(placeholder).outer) is not None:
            return [LateItem(position, row) for row in rows]
        sources = list(spec.sources)
        sources[at] = Table(self._items.late_names, len(rows))
        check_items_with_files(Items(sources, spec.zipped).total)
        if spec.zipped:
            return [
                LateItem(number if outer.sources else 0, row) for number, row in enumerate(rows)
            ]
        pairs = [(each, number) for each in range(outer.total) for number in range(len(rows))]
        pairs.sort(key=lambda pair: ([outer.index(pair[0], s) for s in range(at)], pair[1]))
        return [LateItem(each, rows[number]) for each, number in pairs]

    def _not_omitted(self, jobs: Jobs, positions: list[int]) -> list[int]:
        if not jobs.spec.when:
            return positions
        values, live = JobValues(jobs.spec), []
        for position in positions:
            try:
                if not is_omitted_already(values, jobs, position):
                    live.append(position)
            except BadInput:
                continue  # Only this job fails, when its condition is evaluated again.
        return live

    @cached_property
    def _earlier_outputs(self) -> StoredOutputs:
        step, destination = self._step, self._stored.context.destination
        later = reachable([step], lambda each: (edge.consumer for edge in each.dependants))
        earlier = {each.name for each in step.batch.steps if each not in later}
        return StoredOutputs(self._ledger, step.batch, destination, earlier)

    def _bind(
        self, jobs: Jobs, placeholder: int, positions: list[int], edges: EdgeBuilder
    ) -> dict[InputRequest, list[Reference]]:
        step, spec, context = self._step, jobs.spec, self._stored.context
        shapes = input_shapes(self._stored.jobs, placeholder) if self._late.placeholders else [""]
        requests = (InputRequest(CANDIDATES, shape) for shape in shapes)
        recorded = [e for each in requests for e in self._resolver.references(step.id, each)]
        project = context.directory if spec.workdir.needs_shared_project else None
        may_ask = self._late.may_read_outside and self._late.table is not None
        binder = Binder(spec.name, self._earlier_outputs, _Candidates(recorded, project, may_ask))
        binder.dynamic = self._unexpanded_outputs(placeholder).that_may_make
        omitted = self._omitted_outputs(placeholder, recorded)
        binder.omitted_makers = lambda *wanted: [made for made, _ in omitted.references(*wanted)]
        inputs = StepInputs(jobs, binder, edges, self._is_omitted)
        fixed = set(range(len(spec.inputs))).difference(varying_entries(jobs))
        for unbound in inputs.bind_jobs(positions, fixed):
            raise BadInput(
                f"its job for {self._item_in_words(jobs, unbound.position)} {unbound.message}"
            )
        if context.submitter is SubmitterMode.REMOTE and not spec.opens_paths_or_urls:
            # The server's own node may take this step, and it opens no URL for a remote caller.
            for text in (request.text for request in inputs.bound if urls.is_url(request.text)):
                raise BadInput(
                    f"an item names the URL {quoted(urls.shown(text))}, which is not allowed "
                    "for a step that was submitted over the network"
                )
        return inputs.bound

    def _item_in_words(self, jobs: Jobs, position: int) -> str:
        values = jobs.values(position)
        return ", ".join(quoted(values[name]) for name in self._items.late_names[:3])

    def _is_omitted(self, name: str, position: int) -> bool:
        return position in self._step.batch.by_name[name].derived.omitted_at

    def _omitted_outputs(self, placeholder: int, recorded: list[Reference]) -> OmittedOutputs:
        omitted = OmittedOutputs()
        for made in (each for each in recorded if isinstance(each, ProducedInput)):
            if made.is_pattern:
                omitted.shapes.extend([OutputPattern(made.step, made.path, made.position)])
            else:
                omitted.declared.add(DeclaredOutput(0, made.position or 0, 0, made.path, made.step))
        for producer, at in self._awaited_placeholders(placeholder):
            if at not in producer.derived.placeholders_at:
                for output in self._undeclared_outputs(producer, at):
                    omitted.declared.add(output)
        return omitted

    def _awaited_placeholders(self, placeholder: int) -> Iterator[tuple[Step, int]]:
        """Yield the placeholders of other steps whose outputs this one's jobs may read."""
        for producer, _, need, bands in self._step.needs:
            if need is Need.ITEMS:
                count = len(self._ledger.specs.step(producer.id).placeholders)
                for run in bands.producers_of(range(placeholder, placeholder + 1)):
                    yield from ((producer, at) for at in range(run.start, min(run.stop, count)))

    def _unexpanded_outputs(self, placeholder: int) -> PatternIndex:
        """Index the outputs of omitted placeholders, which may still get jobs after a `redo`."""
        return PatternIndex(
            shape
            for producer, at in self._awaited_placeholders(placeholder)
            if at in producer.derived.placeholders_at
            for shape in placeholder_shapes(self._ledger.specs.step(producer.id).jobs, at)
        )

    def _undeclared_outputs(self, producer: Step, placeholder: int) -> list[DeclaredOutput]:
        """List the outputs of a placeholder's jobs whose conditions rule out their items."""
        theirs = self._ledger.specs.step(producer.id)
        if theirs.spec.when and (producer, placeholder) not in self._undeclared:
            members = [at for run in theirs.jobs_of(placeholder) for at in run]
            found = self._undeclared[producer, placeholder] = []
            for at in sorted(set(members).difference(self._not_omitted(theirs.jobs, members))):
                with suppress(BadInput):  # An omitted job's outputs do not have to be valid.
                    outputs = outermost_outputs(theirs.jobs, at)
                    found += (DeclaredOutput(0, at, 0, e.path, producer.name) for e in outputs)
        return self._undeclared.get((producer, placeholder), [])

    def _pair(
        self,
        jobs: Jobs,
        placeholder: int,
        positions: list[int],
        pairing: Pairing,
        edges: EdgeBuilder,
    ) -> None:
        producer = self._step.batch.by_name[pairing.producer]
        theirs = self._ledger.specs.step(producer.id)
        if pairing.is_previous:  # Such a step has one placeholder, so all its jobs are here.
            pair(jobs, jobs if producer is self._step else theirs.jobs, True, edges)
            return
        need, unexpanded = Need.END if jobs.spec.always else pairing.need, []
        need = Need.RETURNS if pairing.need is Need.RETURNS else need
        if not theirs.spec.is_dynamic:
            if self._step.id not in theirs.partners:
                every = range(producer.saved.total)
                theirs.partners[self._step.id] = Partners(jobs, theirs.jobs).among(every)
            partners = theirs.partners[self._step.id]
        else:
            edge, count = self._step.edges.get((producer, Need.ITEMS)), len(theirs.placeholders)
            runs = edge.bands.producers_of(range(placeholder, placeholder + 1)) if edge else ()
            near = sorted({at for run in runs for at in range(run.start, min(run.stop, count))})
            unexpanded = [at for at in near if at in producer.derived.placeholders_at]
            members = (at for each in near for run in theirs.jobs_of(each) for at in run)
            partners = Partners(jobs, theirs.jobs).among(
                at for at in members if at not in unexpanded
            )
        if need is not Need.RETURNS:
            check_pairable(partners, producer.name)
        found = {at: partners.of(jobs, at) or unexpanded for at in positions}
        if positions and not any(found.values()) and len(self._items.placeholders) == 1:
            raise no_pairs(partners, producer.name)
        for position, producers in found.items():
            for slot, run in enumerate(runs_of(producers)):
                edges.add(position, producer.name, need, run, ("pairs", slot))

    def _declare(self, jobs: Jobs, positions: list[int]) -> list[tuple[int, OutputPath]]:
        if not jobs.spec.outputs:
            return []
        batch, own, declared = self._step.batch, OutputIndex(), []
        others = StoredOutputs(self._ledger, batch, self._stored.context.destination, batch.by_name)
        for position in positions:
            for output in outermost_outputs(jobs, position):
                new = DeclaredOutput(0, position, 0, output.path, jobs.spec.name)
                if clash := own.add(new) or others.overlapping(output.path):
                    is_own = clash.step == jobs.spec.name
                    raise BadInput(
                        f"the output {quoted(output.path)} of its job {position + 1} overlaps an "
                        f"output of {f'its job {clash.position + 1}' if is_own else clash.step}"
                    )
                declared.append((position, output))
        return declared
