"""Find the steps that read outputs that are not published, as inputs or as sources of items."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from surefoot.client.planning.steps import PlannedStep, rough_shape
from surefoot.protocol.files import Outline
from surefoot.spec import paths
from surefoot.spec.batch import StepSpec
from surefoot.spec.files import FileEntry, ProducedInput
from surefoot.spec.graph.patterns import OutputPattern, output_shapes
from surefoot.spec.output_fates import withholds


class WithheldOutputs:
    """The patterns of the outputs that have `temp: true` or `publish: false`, by step."""

    def __init__(self, steps: Iterable[PlannedStep], earlier: Sequence[Outline]) -> None:
        specs: dict[tuple[int | None, str], StepSpec]
        specs = {(None, each.name): each.spec for each in steps}
        specs |= {(one.id, s.spec.name): s.spec for one in earlier for s in one.steps}
        self._specs = {key: spec for key, spec in specs.items() if withholds(spec.outputs)}
        self._shapes = {key: _withheld_shapes(spec) for key, spec in self._specs.items()}

    def are_read_by(self, planned: PlannedStep) -> bool:
        if not self._specs or planned.spec.has_key:
            return False
        if planned.spec.late:  # Its inputs are bound later, so any of them may be withheld.
            producers = (*planned.producers(), *planned.may_need)
            return any((None, name) in self._specs for name in producers)
        references = (each for found in planned.bound.values() for each in found)
        return any(self._may_be(each) for each in references if isinstance(each, ProducedInput))

    def _may_be(self, made: ProducedInput) -> bool:
        shapes = self._shapes.get((made.batch, made.step), [])
        wanted = made.path if made.is_pattern else paths.escaped(made.path)
        return any(made.rebase or _may_cover(shape, wanted) for shape in shapes)


def keep_made_sheets(steps: Mapping[str, PlannedStep]) -> None:
    """Keep in the store the temporary outputs that give a step its items.

    Every run has to read such a file, even when all the jobs are cached.
    """
    for reader in steps.values():
        if (late := reader.spec.late) and late.table:
            sheet = rough_shape(late.pattern, reader.spec).removeprefix("./")
            for producer in (steps[name] for name in late.producers if name in steps):
                spec = producer.spec
                outputs = tuple(_kept_if_read(each, spec, sheet) for each in spec.outputs)
                producer.spec = replace(spec, outputs=outputs)


def _kept_if_read(output: FileEntry, spec: StepSpec, sheet: str) -> FileEntry:
    shape = OutputPattern(spec.name, rough_shape(output.path, spec).removeprefix("./"))
    if output.temp and _may_cover(shape, sheet):
        return replace(output, temp=False, publish=False)
    return output


def _withheld_shapes(spec: StepSpec) -> list[OutputPattern]:
    withheld = tuple(entry for entry in spec.outputs if withholds([entry]))
    shapes = output_shapes(replace(spec, outputs=withheld).file_templates(), spec.params, None)
    return [OutputPattern(spec.name, shape) for shape in shapes]


def _may_cover(shape: OutputPattern, wanted: str) -> bool:
    """Compare only the fixed ends if a value may have put a slash where the pattern has a star."""
    if shape.may_make(wanted):
        return True
    start, end = paths.literal_ends(shape.pattern)
    is_deeper = paths.is_pattern(shape.pattern) and wanted.startswith(start)
    return is_deeper and (wanted.endswith(end) or shape.pattern.endswith("/"))
