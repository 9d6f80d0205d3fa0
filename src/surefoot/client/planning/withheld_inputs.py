"""Tell whether a step reads an output that is not published, and so needs its inputs staged."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from surefoot.client.planning.steps import PlannedStep
from surefoot.protocol.files import Outline
from surefoot.spec import paths
from surefoot.spec.batch import StepSpec
from surefoot.spec.files import ProducedInput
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
