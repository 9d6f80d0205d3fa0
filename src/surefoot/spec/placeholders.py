"""Tell placeholders from every other use of braces, and work out the text of one."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import PurePosixPath
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec.items import RESOURCE_NAMES
from surefoot.spec.text import near_miss, quoted

_INSIDE = r"(?P<name>\w*)(?P<parts>(?:\.\w+)*)(?::(?P<format>[\w.+,<>^=#%-]+))?"
_BRACES = re.compile(rf"(?<!\$)\{{(?P<doubled>\{{)?{_INSIDE}\}}(?(doubled)\}})")
_FORMAT = re.compile(r"\+?[0-9]{0,3},?(?:[dxXob]|(?:\.[0-9]{1,2})?[feg])|\+?0[0-9]{1,2}")
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]{1,100}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_PATH_PARTS = ("name", "stem", "parent", "suffix")
_AWK_WORDS = ("print", "next", "exit", "getline", "nextfile")
_COMES_FROM = {
    "i": "a range without a chunk size",
    **dict.fromkeys(("first", "last", "step", "range"), "a range with a chunk size"),
    "path": "a glob",
    "line": "a list of lines",
    "inputs": "declared inputs",
    "outputs": "declared outputs",
}


class Field(NamedTuple):
    name: str
    parts: tuple[str, ...] = ()
    format: str | None = None
    arithmetic: bool = False

    def text(self, values: Mapping[str, str]) -> str:
        text = values[self.name]
        for part in self.parts:
            text = str(getattr(PurePosixPath(text), part))
        if self.format:
            text = self._formatted(text, self.format)
        if self.arithmetic:
            if not _INTEGER.fullmatch(text):
                raise BadInput(
                    f"{{{self.name}}} stands in shell arithmetic, but {quoted(text)} is not a "
                    "whole number. Pass it as an argument to a tool such as awk or bc."
                )
            text = str(int(text))  # The shell would read 010 as octal.
        return text

    def _formatted(self, text: str, spec: str) -> str:
        whole = spec[-1] not in "feg"
        if not (_INTEGER if whole else _DECIMAL).fullmatch(text):
            kind = "a whole number" if whole else "a number"
            raise BadInput(f"{{{self.name}:{spec}}} needs {kind}, but the value is {quoted(text)}.")
        return format(int(text) if whole else Decimal(text), spec)


def names_in(text: str) -> set[str]:
    """List what could be placeholders, before it is known which names exist."""
    return {match["name"] for match in _BRACES.finditer(text) if not match["doubled"]} - {""}


class Placeholders:
    def __init__(self, item_names: Sequence[str]) -> None:
        self._item_names = item_names
        self._known = (*item_names, *RESOURCE_NAMES)
        self.passed_over: set[str] = set()
        """Names in braces that were left alone, though they could have been placeholders."""

    def split(self, text: str) -> list[str | Field]:
        parts: list[str | Field] = []
        done = 0
        for match in _BRACES.finditer(text):
            if (meaning := self._meaning(match)) is not None:
                parts += (text[done : match.start()], meaning)
                done = match.end()
        return [part for part in (*parts, text[done:]) if part != ""]

    def at(self, text: str, index: int) -> tuple[str | Field, int] | None:
        """Read the placeholder or doubled braces that start at `index`, and say where they end."""
        match = _BRACES.match(text, index)
        if match and (meaning := self._meaning(match)) is not None:
            return meaning, match.end()
        return None

    def _meaning(self, match: re.Match[str]) -> str | Field | None:
        name = match["name"]
        parts = tuple(match["parts"].split(".")[1:])
        if not name and parts and parts[0] not in _PATH_PARTS:
            return None  # A Go template or a jq filter.
        if name in _AWK_WORDS and name not in self._known:
            return None  # However near it is to a column such as `point` or `text`.
        if name and name not in (*self._known, *_COMES_FROM) and not near_miss(name, self._known):
            if name.isidentifier() and not match["doubled"]:
                self.passed_over.add(name)
            return None
        if match["doubled"]:
            return match[0][1:-1]
        if not name and not self._item_names:
            return None  # As in `find -exec`.
        if problem := self._problem(name, parts, match["format"]):
            raise BadInput(f"{match[0]} {problem} For literal braces write {{{match[0]}}}.")
        return Field(name or self._item_names[0], parts, match["format"])

    def _problem(self, name: str, parts: tuple[str, ...], spec: str | None) -> str | None:
        choices = ", ".join(f"{{{known}}}" for known in self._item_names)
        if not name and len(self._item_names) > 1:
            return f"is ambiguous: use one of {choices}."
        if name and name not in self._known:
            if likely := near_miss(name, self._known):
                return f"is not defined. Did you mean {{{likely}}}?"
            here = f"; here there is {choices}" if choices else ""
            return f"is not defined: it comes from {_COMES_FROM[name]}{here}."
        if unknown := [part for part in parts if part not in _PATH_PARTS]:
            return f"has no .{unknown[0]}: there is .name, .stem, .parent and .suffix."
        if spec and not (_FORMAT.fullmatch(spec) and _accepts(spec)):
            return f"has a format that is not for numbers: write one like {{{name}:04d}}."
        return None


def _accepts(spec: str) -> bool:
    try:
        format(Decimal(1) if spec[-1] in "feg" else 1, spec)
    except ValueError:
        return False
    return True
