"""Plan a step whose items come from files that other steps have yet to make.

The step gets one placeholder for each part of those files that has its own producers, so that one
sample never waits for another.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from hashlib import file_digest
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from surefoot.client.planning.layout import Layout
from surefoot.client.planning.open_sources import OpenSource, Paths
from surefoot.client.planning.steps import PlannedStep, describe_sources
from surefoot.errors import BadInput
from surefoot.spec import paths, urls
from surefoot.spec.batch import ITEM
from surefoot.spec.batch_checks import check_items_with_files
from surefoot.spec.edges import Need
from surefoot.spec.files import File, InputRequest, ProducedInput, Reference
from surefoot.spec.graph.step_inputs import producers_of
from surefoot.spec.late_sources import ItemScope, LateSource, outer_items
from surefoot.spec.located_tree import Problems
from surefoot.spec.sources import Rows
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.workflow.model import Glob, TableFile
from surefoot.storage.local.output_marks import Marks


class _Part(msgspec.Struct):
    """Some of the files that a source stands for, and the jobs that make them."""

    within: str
    made: list[ProducedInput]
    listed: list[ProducedInput] = []
    """Outputs that are items themselves. Their names are known before their jobs have run."""


def is_late(layout: Layout, planned: PlannedStep, source: OpenSource, texts: Sequence[str]) -> bool:
    if isinstance(source, TableFile):
        return any(_makers_of_table(layout, planned, path) for path in texts)
    return any(
        layout.feeding_shapes(planned, pattern)
        or any(is_inside for _, is_inside in layout.feeding_outputs(planned, pattern))
        for pattern in texts
        if not urls.is_url(pattern)
    )


def make_dynamic(layout: Layout, planned: PlannedStep, source: OpenSource) -> None:
    if any(isinstance(each, Rows) and not each.rows for each in planned.sources):
        raise BadInput("another source of the step has no items. Omit the step with when.")
    at, texts = planned.sources.index(source), Paths(planned, source)
    describe_sources(planned, Problems())
    outer = outer_items(planned.spec.sources, at, planned.spec.zipped)
    is_one = planned.spec.zipped or any(each.key == "after_previous" for each in planned.step.after)
    if is_one and source.template:
        raise BadInput("after_previous cannot follow a source that uses the other sources' values.")
    parts = {text: _parts(layout, planned, source, text, is_one) for text in texts.distinct}
    for text in (text for text in parts if not parts[text]):
        raise BadInput(f"no step makes {quoted(text)}.{texts.origin(text)}")
    check_items_with_files(outer.total * max(map(len, parts.values())))
    scopes: list[tuple[ItemScope, _Part]] = []
    for position in [None] if is_one else range(outer.total):
        text = texts.texts[(position or 0) if source.template else 0]
        scopes += ((ItemScope(position, text, part.within), part) for part in parts[text])
    producers = {made.step: None for _, part in scopes for made in (*part.made, *part.listed)}
    planned.may_need.update(producers)
    planned.scopes = [scope.as_row() for scope, _ in scopes]
    late = LateSource(at, source.pattern, tuple(producers), placeholders=len(scopes))
    if isinstance(source, TableFile):
        _check_table(planned, source, at)
        late = replace(late, table=source.query)
        for text, (part,) in parts.items():
            planned.bound[InputRequest(ITEM, text)] = list[Reference](part.made)
    layout.list_jobs_and_outputs(planned, late)
    for position, (_, part) in enumerate(scopes):
        if not planned.is_omitted(position):
            _add_edges(planned, position, part)


def _check_table(planned: PlannedStep, source: TableFile, at: int) -> None:
    if not planned.late_columns(source):
        raise BadInput(
            f"a step makes {quoted(source.pattern)}, so its columns are not known yet. Name at "
            "least one of them, like {sample}."
        )
    if any(join.rows.path for join in source.query.joins.values()):
        raise BadInput(
            f"a step makes {quoted(source.pattern)}, so it can be joined only with itself."
        )


def _add_edges(planned: PlannedStep, position: int, part: _Part) -> None:
    needs = [(made, planned.usual_need) for made in part.made]
    if not planned.reads_its_item:
        needs += ((made, planned.usual_need) for made in part.listed)
    else:  # Each job will wait for its own item, so it is enough to know the items' names.
        needs += ((made, Need.ITEMS) for made in part.listed if made.position is None)
    wanted = dict.fromkeys((made.step, need, producers_of(made)) for made, need in needs)
    for slot, (step, need, producers) in enumerate(wanted):
        planned.edges.add(position, step, need, producers, ("items", slot))


def _parts(
    layout: Layout, planned: PlannedStep, source: OpenSource, text: str, is_one: bool
) -> list[_Part]:
    if not isinstance(source, Glob):
        made = _makers_of_table(layout, planned, text)
        return [_Part(text, made)] if made else []
    found: list[tuple[str | None, ProducedInput, bool]] = []
    for output, is_inside in layout.feeding_outputs(planned, text):
        within = paths.narrowed(text, paths.escaped(output.path)) if is_inside else None
        found.append((within, ProducedInput(output.path, output.step, output.position), is_inside))
    for shape in layout.feeding_shapes(planned, text):
        is_inside = shape.pattern.endswith("/") and paths.reaches_into(text, shape.pattern)
        reference = ProducedInput(text, shape.step, None, placeholder=shape.placeholder)
        found.append((paths.narrowed(text, shape.pattern), reference, is_inside))
    if not found:
        omitted = layout.omitted_makers(planned, text, is_pattern=True)
        return [_Part(text, omitted)] if omitted else []
    patterns = {within or "" for within, _, _ in found}
    if not is_one and "" not in patterns:
        omitted_parts = _omitted_parts(layout, planned, text, patterns)
        found += ((within, made, True) for within, made in omitted_parts)
        patterns.update(within for within, _ in omitted_parts)
    is_split = not is_one and len(patterns) > 1 and "" not in patterns and _are_apart(patterns)
    parts: defaultdict[str, _Part] = defaultdict(lambda: _Part("", []))
    for within, reference, is_inside in found:
        part = parts[key := within if is_split and within else text]
        part.within = key
        (part.made if is_inside else part.listed).append(reference)
    return [parts[key] for key in sorted(parts, key=to_bytes)]


def _omitted_parts(
    layout: Layout, planned: PlannedStep, text: str, live: set[str]
) -> list[tuple[str, ProducedInput]]:
    """List the parts of a glob that only omitted jobs would have made.

    They get placeholders too, so that the later jobs for those samples are known to be omitted.
    """
    parts = []
    for made in layout.omitted_makers(planned, text, is_pattern=True):
        within = paths.narrowed(text, made.path if made.is_pattern else paths.escaped(made.path))
        if within and within not in live:
            parts.append((within, made))
    return parts if parts and _are_apart(live | {within for within, _ in parts}) else []


def _are_apart(patterns: set[str]) -> bool:
    """Say whether it is certain that no path matches two of the patterns."""

    def differ_in(literal: Callable[[tuple[str, str]], str]) -> bool:
        ordered = sorted(literal(paths.literal_ends(pattern)) for pattern in patterns)
        return not any(longer.startswith(shorter) for shorter, longer in pairwise(ordered))

    return differ_in(lambda ends: ends[0]) or differ_in(lambda ends: ends[1][::-1])


def _makers_of_table(layout: Layout, planned: PlannedStep, text: str) -> list[ProducedInput]:
    path = paths.normalize_source(text)
    if (output := layout.outputs.holding(path)) and output.step != planned.name:
        is_declared = output.path == path
        return [ProducedInput(path, output.step, output.position, is_declared=is_declared)]
    made = [
        ProducedInput(path, shape.step, None, is_declared=False, placeholder=shape.placeholder)
        for shape in layout.feeding_shapes(planned, paths.escaped(path))
    ]
    if made and _is_users_file(layout.workflow.root, path):
        return []  # A dynamic step only might make this path.
    return made or layout.omitted_makers(planned, path, is_pattern=False)


def _is_users_file(root: str, path: str) -> bool:
    """Say whether there is a file that no earlier run has published."""
    try:
        with open(to_bytes(os.path.join(root, path)), "rb") as file:
            return not Marks(root).has(File(path, file_digest(file, "sha256").hexdigest()))
    except OSError:
        return False
