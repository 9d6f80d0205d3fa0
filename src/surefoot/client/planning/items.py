"""List every step's items.

A glob matches the declared outputs of other steps if there are any that match. Otherwise it matches
files on disk. A glob that is a URL matches only what its bucket holds. A sheet or a list is read
from disk unless a step makes it.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from surefoot.client.planning import dynamic_steps
from surefoot.client.planning.bucket_globs import BucketGlobs
from surefoot.client.planning.layout import Layout
from surefoot.client.planning.open_sources import OpenSource, Paths, merged_rows
from surefoot.client.planning.steps import PlannedStep, describe_sources
from surefoot.errors import BadInput
from surefoot.protocol.files import Outline
from surefoot.spec import paths, urls
from surefoot.spec.batch import ITEM, Omission
from surefoot.spec.edges import Need
from surefoot.spec.files import InputRequest, ProducedInput
from surefoot.spec.graph.outputs import DeclaredOutput
from surefoot.spec.graph.patterns import PatternIndex
from surefoot.spec.located_tree import Problems
from surefoot.spec.sources import Rows, glob_rows
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Glob, TableFile, Workflow


def lay_out(workflow: Workflow, joined: Outline | None, earlier: Sequence[Outline]) -> Layout:
    """Build a workflow's `Layout`.

    A glob may find outputs of an earlier run on disk. If so, the layout is built again without
    them.
    """
    stale: set[tuple[str, str]] = set()
    bucket_globs = BucketGlobs()
    while True:
        layout = Layout(workflow, joined, earlier)
        lister = _ItemLister(layout, stale, bucket_globs)
        lister.list_steps()
        if not (more := lister.stale_matches() - stale):
            for output in layout.earlier.all():
                layout.outputs.add(output)
            return layout
        stale |= more


class _OnlyOmitted(Exception):
    """Only omitted jobs would have made what a glob matches."""


class _ItemLister:
    def __init__(self, layout: Layout, stale: set[tuple[str, str]], buckets: BucketGlobs) -> None:
        self._layout = layout
        self._stale = stale
        self._bucket_globs = buckets
        self._from_disk: list[tuple[PlannedStep, list[str]]] = []
        self._made: dict[str, DeclaredOutput] = {}
        """The outputs that the glob of the step being listed has matched, by their item."""

    def list_steps(self) -> None:
        layout, waiting = self._layout, []
        for planned in layout.own:
            omission = planned.spec.omitted
            if not planned.step.is_valid:
                layout.shapes.extend(planned.shapes())
            elif omission and (planned.open_sources or not planned.step.has_items):
                layout.omit(planned, omission)
            elif planned.open_sources:
                describe_sources(planned, Problems())
                waiting.append(planned)
            else:
                self._list(planned)
        self._resolve_in_order(waiting)

    def stale_matches(self) -> set[tuple[str, str]]:
        layout = self._layout
        return {
            (planned.name, path)
            for planned, found in self._from_disk
            for path in found
            if (output := layout.outputs.holding(path) or layout.omitted.declared.holding(path))
            and (output.step != planned.name or not _is_item(planned, output.position, path))
        }

    def _list(self, planned: PlannedStep) -> None:
        if empty := [each for each in planned.sources if isinstance(each, Rows) and not each.rows]:
            cause = "is empty" if empty[0].unit == "value" else "has no row that passes where"
            omission = Omission("no_rows", (f"{empty[0].origin} {cause}",))
            self._layout.omit(planned, planned.spec.omitted or omission)
        else:
            self._layout.list_jobs_and_outputs(planned)

    def _resolve_in_order(self, steps: list[PlannedStep]) -> None:
        """Resolve the steps' open sources, each after the steps whose outputs they may match."""
        layout = self._layout
        shapes = PatternIndex(shape for planned in steps for shape in planned.shapes())
        unseen = dict.fromkeys(planned.name for planned in steps)
        todo = list(reversed(steps))
        while todo:
            planned = todo[-1]
            unseen.pop(planned.name, None)
            feeding = (
                shape.step
                for source in planned.open_sources
                for shape in shapes.that_may_make(source.pattern)
                if shape.step in unseen and layout.order_guess.may_feed(shape.step, planned)
            )
            if first := next(feeding, None):
                todo = [each for each in todo if each.name != first] + [layout.steps[first]]
            else:
                self._resolve(todo.pop())

    def _resolve(self, planned: PlannedStep) -> None:
        layout, late = self._layout, None
        self._made = {}
        # A source that uses the others' values comes last, when those have been read.
        for source in sorted(planned.open_sources, key=lambda each: each.template is not None):
            try:
                if late and source.template:
                    raise _two_late_sources(late, source)
                texts = Paths(planned, source)
                if not dynamic_steps.is_late(layout, planned, source, texts.distinct):
                    self._read_now(planned, source, texts)
                elif late:
                    raise _two_late_sources(late, source)
                else:
                    late = source
                if late and planned.open_sources == [late]:
                    source = late
                    dynamic_steps.make_dynamic(layout, planned, late)
                    return
            except _OnlyOmitted as error:
                layout.omit(planned, Omission("upstream_omitted", error.args))
                return
            except BadInput as error:
                about = f"{planned.subject}: " if source.place.file else ""
                layout.problems.add(source.place, f"{about}{error}", planned.name)
                layout.shapes.extend(planned.shapes())
                return
        self._list(planned)
        if planned.jobs and planned.has_items and self._made:
            self._tie_to_items(planned)

    def _read_now(self, planned: PlannedStep, source: OpenSource, texts: Paths) -> None:
        read: Callable[[str], Rows]
        if isinstance(source, Glob):
            read = lambda pattern: self._matches(planned, pattern)  # noqa: E731
        else:
            read = lambda path: self._table(planned, source, path)  # noqa: E731
        if source.template is None:
            planned.sources[planned.sources.index(source)] = read(texts.distinct[0])
            return
        found, omitted = {}, None
        for text in texts.distinct:
            try:
                found[text] = read(text)
            except _OnlyOmitted as error:
                omitted = error
            except BadInput as error:
                raise BadInput(f"{error}{texts.origin(text)}") from None
        if omitted and not found:
            raise omitted
        planned.sources = [merged_rows(planned, texts, found)]

    def _table(self, planned: PlannedStep, source: TableFile, path: str) -> Rows:
        return source.read(planned.step, paths.to_open(path, self._layout.workflow.root))

    def _matches(self, planned: PlannedStep, pattern: str) -> Rows:
        layout = self._layout
        if urls.is_url(pattern):
            return self._bucket_globs.rows(pattern, planned.spec)
        made = layout.feeding_outputs(planned, pattern) or layout.earlier.matching(pattern)
        for output in (output for output, is_inside in made if is_inside):
            raise BadInput(
                f"the glob {quoted(pattern)} matches inside a directory that batch {output.batch} "
                f"has not produced yet. Use --into {output.batch}, or wait for that batch to end."
            )
        if made:
            self._made |= {each.path.rstrip("/"): each for each, _ in made if not each.batch}
            return glob_rows(pattern, paths.as_items(pattern, (each.path for each, _ in made)))
        if omitted := layout.omitted_makers(planned, pattern, is_pattern=True):
            raise _OnlyOmitted(
                f"{quoted(pattern)} matches only outputs of {omitted[0].step}, which are omitted"
            )
        on_disk = paths.on_disk(pattern, layout.workflow.root)
        found = [path for path in on_disk if (planned.name, path) not in self._stale]
        self._from_disk.append((planned, found))
        return glob_rows(pattern, found)

    def _tie_to_items(self, planned: PlannedStep) -> None:
        """Make each job wait for the job that makes its item, and check that the item was made."""
        assert planned.jobs
        steps, need = self._layout.steps, Need.END if planned.spec.always else Need.RESULT
        may_lack = any(e.optional or steps[e.step].spec.checks_item for e in self._made.values())
        planned.spec = replace(planned.spec, checks_item=may_lack)
        for position in planned.positions:
            path = planned.jobs.values(position)["path"]
            if not (item := self._made.get(path.rstrip("/"))):
                continue
            if may_lack:
                made = ProducedInput(item.path, item.step, item.position)
                planned.bound[InputRequest(ITEM, path)] = [made]
            if not planned.reads_its_item and not planned.is_omitted(position):
                job = range(item.position, item.position + 1)
                wait = planned.usual_need if may_lack else need
                planned.edges.add(position, item.step, wait, job, "glob")


def _two_late_sources(first: OpenSource, second: OpenSource) -> BadInput:
    return BadInput(
        f"{quoted(first.pattern)} is known only once other steps have run, so "
        f"{quoted(second.pattern)} can neither use other sources nor wait for steps too. Let one "
        "step write a sheet that lists both."
    )


def _is_item(planned: PlannedStep, position: int, path: str) -> bool:
    return planned.jobs is not None and planned.jobs.values(position).get("path") == path
