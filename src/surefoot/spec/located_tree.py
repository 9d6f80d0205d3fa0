"""A tree of the text values that a user wrote in YAML or Python, with their source locations."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from surefoot.errors import BadInput, TooLarge
from surefoot.spec.limits import MAX_DOCUMENT_DEPTH
from surefoot.spec.text import counted

_PROBLEMS_SHOWN = 50


class Place(NamedTuple):
    """The file and line where something was written, for use in error messages."""

    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class LocatedValue(NamedTuple):
    """An element of the tree: a text value, a list, a mapping or nothing, with its location."""

    value: "str | list[LocatedValue] | dict[str, LocatedValue] | None"
    place: Place

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise BadInput(f"{self.place}: expected a single value here.")
        return self.value

    def mapping(self) -> dict[str, "LocatedValue"]:
        if not isinstance(self.value, dict | None):
            raise BadInput(f"{self.place}: expected keys and values here, like name: value.")
        return dict(self.value or {})

    def listed(self) -> list["LocatedValue"]:
        """Return the value as a list. A single value counts as a list with one element."""
        return self.value if isinstance(self.value, list) else [] if self.value is None else [self]


def from_python(value: object, place: Place, depth: int = 0) -> LocatedValue:
    """Convert a Python value to the tree that the equivalent YAML would give.

    Scalars become text. A key whose value is None counts as not set.
    """
    if depth > MAX_DOCUMENT_DEPTH:
        raise TooLarge(
            f"{place}: the values are nested more than {MAX_DOCUMENT_DEPTH} levels deep."
        )
    if isinstance(value, Mapping):
        given = ((str(key), each) for key, each in value.items() if each is not None)
        return LocatedValue(
            {key: from_python(each, place, depth + 1) for key, each in given}, place
        )
    if isinstance(value, bool):
        return LocatedValue(str(value).lower(), place)
    if isinstance(value, int | float):
        return LocatedValue(str(value), place)
    if isinstance(value, str | bytes | os.PathLike):
        # A subclass of str becomes plain text, because validation goes by the exact type.
        return LocatedValue(str.__str__(os.fsdecode(value)), place)
    if isinstance(value, Sequence):
        return LocatedValue([from_python(each, place, depth + 1) for each in value], place)
    raise BadInput(
        f"{place}: expected text, a number, a list or a dict, but the value has the type "
        f"{type(value).__name__}."
    )


class Problems:
    """Collects the errors in a submission, so that they can all be reported together."""

    def __init__(self) -> None:
        self._found: dict[tuple[Place, str], str | None] = {}
        self._kind = BadInput

    def __len__(self) -> int:
        return len(self._found)

    def add(self, place: Place, message: str, step: str | None = None) -> None:
        """Record a problem. If `step` is given, the problem counts only if that step will run."""
        self._found[place, message] = step

    @contextmanager
    def at(self, place: Place, subject: str = "") -> Iterator[None]:
        """Record a `BadInput` that the block raises as a problem at `place`, and continue."""
        try:
            yield
        except BadInput as error:
            self._kind = type(error) if not self._found else BadInput
            self.add(place, f"{subject}: {error}" if subject and place.file else str(error))

    def extend(self, other: "Problems") -> None:
        self._kind = (
            BadInput
            if self._found and other._found
            else other._kind
            if other._found
            else self._kind
        )
        self._found |= other._found

    def keep_only(self, steps: set[str]) -> None:
        self._found = {key: s for key, s in self._found.items() if s is None or s in steps}

    def listed(self) -> list[tuple[Place, str]]:
        """List the first problems, in the order of their places."""
        return sorted(self._found, key=lambda problem: problem[0])[:_PROBLEMS_SHOWN]

    def raise_any(self) -> None:
        lines = [f"{place}: {text}" if place.file else text for place, text in self.listed()]
        if len(self) > _PROBLEMS_SHOWN:
            lines.append(f"... and {len(self) - _PROBLEMS_SHOWN:,} more.")
        if lines:
            heading = [f"{counted(len(self), 'problem')}:"] if len(self) > 1 else []
            raise self._kind("\n".join((*heading, *lines)))
