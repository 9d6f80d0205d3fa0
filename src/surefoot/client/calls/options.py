"""Check the options of function calls, and choose the Python that runs them."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from surefoot.spec.batch import StepSpec


class Initializer(NamedTuple):
    """A function that each worker calls first, and its arguments."""

    function: Callable[..., object]
    arguments: tuple[object, ...]


class Reuse(NamedTuple):
    """How many calls one process runs, where 0 means no limit, and what it does first."""

    calls_per_process: int
    initializer: Initializer | None

    @classmethod
    def of(
        cls,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        max_tasks_per_child: int | None,
    ) -> "Reuse":
        check_count("max_tasks_per_child", max_tasks_per_child)
        if initializer is None:
            return cls(max_tasks_per_child or 1, None)
        if not callable(initializer):
            raise TypeError(f"initializer must be a function, and not {initializer!r}.")
        return cls(max_tasks_per_child or 0, Initializer(initializer, tuple(initargs)))


def check_count(name: str, count: object) -> None:
    """Raise the errors that a process pool would."""
    if count is not None and not isinstance(count, int):
        raise TypeError(f"{name} must be a whole number, and not {count!r}.")
    if count is not None and count < 1:
        raise ValueError(f"{name} must be at least 1, and not {count}.")


def interpreter(spec: StepSpec, python: str | None) -> tuple[str, ...]:
    """Return the `run` of a step of calls."""
    program = python or ("python3" if spec.image or spec.conda else sys.executable)
    return (spec.placeholders().literal(str(program)),)
