"""Guess the order of steps from their path patterns, before the actual paths are known.

For example, `*.txt` in the first step must not match the `report.txt` that the last step makes from
the first step's results.
"""

from collections.abc import Mapping
from functools import cache, cached_property

from surefoot.client.planning.steps import PlannedStep, rough_shape
from surefoot.spec.batch_checks import groups_of
from surefoot.spec.graph.cycles import reachable
from surefoot.spec.workflow.model import Glob, TableFile


class StepOrderGuess:
    """Decides which steps may supply another step's inputs, so that globs create no cycles."""

    def __init__(self, steps: Mapping[str, PlannedStep]) -> None:
        self._steps = steps
        self._followers = cache(self._find_followers)
        self._downstream = cache(lambda name: reachable([name], self._followers))

    def may_feed(self, producer: str, consumer: PlannedStep) -> bool:
        """Return whether the outputs of `producer` may be inputs of `consumer`.

        A step that is written earlier always may, because patterns can match when the real paths do
        not. A later step may only if it does not seem to depend on `consumer`.
        """
        rank = self._steps[producer].rank
        if rank <= consumer.rank:
            return rank < consumer.rank
        return producer not in self._downstream(consumer.name)

    @cached_property
    def _wants(self) -> dict[str, list[str]]:
        wants = {}
        for name, planned in self._steps.items():
            step = planned.step
            wants[name] = [
                each.pattern for each in step.sources if isinstance(each, Glob | TableFile)
            ]
            wants[name] += (rough_shape(entry.path, step.spec) for entry in step.spec.inputs)
        return wants

    def _find_followers(self, name: str) -> list[str]:
        shapes, groups = self._steps[name].shapes(), groups_of(name)
        return [
            other
            for other, planned in self._steps.items()
            if any(shape.may_make(wanted) for wanted in self._wants[other] for shape in shapes)
            or any(after.target.partition("/")[0] in groups for after in planned.step.after)
            or any(each.step == name for each in planned.step.spec.returns.values())
        ]
