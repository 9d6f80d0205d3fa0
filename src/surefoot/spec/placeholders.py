"""Distinguish placeholders from other uses of braces, and compute their values."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec import urls, word_lists
from surefoot.spec.items import RESOURCE_NAMES
from surefoot.spec.text import near_miss, quoted, suggestion

RETURNS = "returns"
_PARTS = rf"(?<=\{{{RETURNS})(?:\.[\w-]+)+|(?:\.\w+)*"  # A step's name may contain a dash.
_INSIDE = rf"(?P<name>\w*)(?P<parts>{_PARTS})(?::(?P<format>[\w.+,<>^=#%-]+))?"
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


class Words(Enum):
    """Where the words of a placeholder come from, if it can give any number of them."""

    PATHS = auto()
    """The declared paths of `{inputs}` or `{outputs}`."""
    SPLIT = auto()
    """A value that is a list, or that `:split` makes one."""
    UNLESS_BLANK = auto()
    """A single value, which gives no word if it is blank."""


class Placeholder(NamedTuple):
    """One parsed placeholder, such as `{path.stem}` or `{i:04d}`."""

    name: str
    parts: tuple[str, ...] = ()
    format: str | None = None
    arithmetic: bool = False
    words_from: Words | None = None
    before_each: str | None = None

    @property
    def is_list(self) -> bool:
        return self.words_from is not None

    def words(self, named: Mapping[str, str], lists: Mapping[str, Sequence[str]]) -> list[str]:
        if self.words_from is Words.PATHS:
            values = lists.get(self.name, ())
        elif self.words_from is Words.SPLIT:
            values = word_lists.split(named[self.name])
        else:
            values = [named[self.name]] if named[self.name] else []
        texts = [self.text({self.name: value}) for value in values]
        if self.before_each:
            return [word for text in texts if text for word in (self.before_each, text)]
        return texts

    def text(self, values: Mapping[str, str]) -> str:
        text = values[self.name]
        for part in self.parts:
            text = _path_part(text, part)
        if self.format:
            text = self._formatted(text, self.format)
        if self.arithmetic:
            if not _INTEGER.fullmatch(text):
                raise BadInput(
                    f"{{{self.name}}} is used in shell arithmetic, but its value {quoted(text)} is "
                    "not a whole number. Pass the value as an argument to a tool such as awk or "
                    "bc."
                )
            text = str(int(text))  # The shell would read 010 as octal.
        return text

    def _formatted(self, text: str, spec: str) -> str:
        whole = spec[-1] not in "feg"
        if not (_INTEGER if whole else _DECIMAL).fullmatch(text):
            kind = "a whole number" if whole else "a number"
            raise BadInput(f"{{{self.name}:{spec}}} needs {kind}, but the value is {quoted(text)}.")
        return format(int(text) if whole else Decimal(text), spec)


def _path_part(path: str, part: str) -> str:
    """Return the same part of a path as `pathlib` would, about ten times faster."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    if part == "parent":
        if urls.is_in_bucket(path):  # `pathlib` would leave only one of the scheme's two slashes.
            return f"{names[0]}//{'/'.join(names[1:-1] or names[1:])}"
        return ("/" if path.startswith("/") else "") + "/".join(names[:-1]) or "."
    name = names[-1] if names else ""
    dot = name.rfind(".")
    dot = dot if 0 < dot < len(name) - 1 else len(name)
    return name if part == "name" else name[:dot] if part == "stem" else name[dot:]


def names_in(text: str) -> set[str]:
    """List the names that could be placeholders, before it is known which names are defined."""
    return {match["name"] for match in _BRACES.finditer(text) if not match["doubled"]} - {""}


def dotted_names_in(text: str) -> set[str]:
    """List what could be placeholders with a dot in them, such as `normal.sample`."""
    found = (match for match in _BRACES.finditer(text) if not match["doubled"])
    return {match["name"] + match["parts"] for match in found if match["name"] and match["parts"]}


def possible_columns(names: Collection[str], taken: Collection[str]) -> list[str]:
    """List the names that must be columns of a sheet that cannot be read yet."""
    own = (*_AWK_WORDS, *RESOURCE_NAMES, "inputs", "outputs", RETURNS)
    return sorted(set(names).difference(taken, own))


def renamed(text: str, new_names: Mapping[str, str]) -> str:
    def with_new_name(match: re.Match[str]) -> str:
        if match["doubled"] or match["name"] not in new_names:
            return match[0]
        return "{" + new_names[match["name"]] + match[0][1 + len(match["name"]) :]

    return _BRACES.sub(with_new_name, text)


def uses_only_value(text: str) -> bool:
    """Say whether the text has `{}`, or a part of it such as `{.stem}`."""
    return any(not match["name"] and not match["doubled"] for match in _BRACES.finditer(text))


def numbers_in(text: str) -> Iterator[tuple[str, str]]:
    """Yield each number in braces, such as `{2}`, with the character before the opening brace."""
    for match in _BRACES.finditer(text):
        if is_number(match["name"]) and not match["doubled"]:
            yield match["name"], text[: match.start()][-1:]


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit()


def fill_in(text: str, values: Mapping[str, str]) -> str:
    """Substitute the given values, and leave every other placeholder unchanged."""

    def filled(match: re.Match[str]) -> str:
        if match["doubled"] or match["name"] not in values:
            return match[0]
        parts, spec = tuple(match["parts"].split(".")[1:]), match["format"]
        number_format = spec if spec and _FORMAT.fullmatch(spec) else None
        return Placeholder(match["name"], parts, number_format).text(values)

    return _BRACES.sub(filled, text)


def as_pattern(text: str, values: Mapping[str, str]) -> str:
    """Substitute the given values, and put a wildcard in place of every other placeholder."""
    return re.sub(r"\**(\{[^{}]*\}\**)+", "*", fill_in(text, values))


class PlaceholderParser:
    """Finds and validates the placeholders in text, given the names that a step defines."""

    def __init__(
        self,
        item_names: Sequence[str],
        others: Sequence[str] = (),
        lists: Sequence[str] = (),
        list_values: Collection[str] = (),
    ) -> None:
        """Define the names that may be used.

        `item_names` have a value for each job, and `others` have one value for the whole step.
        `lists` name lists of paths, such as `inputs.gvcfs`. `list_values` are those among the
        other names whose values are lists.
        """
        self.item_names = item_names
        self._lists = lists
        self._list_values = list_values
        self._known = (*item_names, *others, *RESOURCE_NAMES, *(n for n in lists if "." not in n))
        self._dotted = {name.partition(".")[0] for name in self._known if "." in name}
        self._has_numbered_columns = "1" in item_names
        self.undefined_names: set[str] = set()
        """Names in braces that look like placeholders but are undefined, and were left as text."""

    def split(self, text: str) -> list[str | Placeholder]:
        parts: list[str | Placeholder] = []
        done = 0
        for match in _BRACES.finditer(text):
            if (meaning := self._meaning(match)) is not None:
                parts += (text[done : match.start()], meaning)
                done = match.end()
        return [part for part in (*parts, text[done:]) if part != ""]

    def literal(self, text: str) -> str:
        """Escape text so that nothing in it is read as a placeholder."""

        def doubled(match: re.Match[str]) -> str:
            with suppress(BadInput):
                if self._meaning(match) is None:
                    return match[0]
            return f"{{{match[0]}}}"

        return _BRACES.sub(doubled, text)

    def undefined_message(self, name: str) -> str:
        known = [each for each in self._known if each not in (*RESOURCE_NAMES, *self._lists)]
        listed = ", ".join(f"{{{each}}}" for each in known)
        hint = f"You can use {listed}." if known else "No placeholder can be used here."
        return f"{{{name}}} is not defined. {hint}"

    def at(self, text: str, index: int) -> tuple[str | Placeholder, int] | None:
        """Parse the placeholder or doubled braces at `index`, and return that and its end index."""
        match = _BRACES.match(text, index)
        if match and (meaning := self._meaning(match)) is not None:
            return meaning, match.end()
        return None

    def _meaning(self, match: re.Match[str]) -> str | Placeholder | None:
        name = match["name"]
        parts = tuple(match["parts"].split(".")[1:])
        if not name and parts and parts[0] not in _PATH_PARTS:
            return None  # This is a Go template or a jq filter.
        if name in self._dotted:
            name, parts = self._longest_name(name, parts)
        if name in _AWK_WORDS and name not in self._known:
            # This is awk, even if the word resembles a column such as `point` or `text`.
            return None
        if match["doubled"] and is_number(name) and self._has_numbered_columns:
            return match[0][1:-1]  # This applies even if the sheet has fewer columns.
        if name and name not in (*self._known, *_COMES_FROM) and not near_miss(name, self._known):
            if name.isidentifier() and not match["doubled"]:
                self.undefined_names.add(name)
            return None
        if match["doubled"]:
            return match[0][1:-1]
        if not name and not self.item_names:
            return None  # The step has no items, so `{}` is literal, as in `find -exec`.
        if name in self._lists:
            return self._list(match[0], name, parts, match["format"])
        spec = match["format"]
        before_each = spec.removeprefix("each=") if spec and spec.startswith("each=") else None
        number_format = None if spec == "split" or before_each is not None else spec
        if problem := self._problem(name, parts, number_format):
            raise BadInput(f"{match[0]} {problem} For literal braces write {{{match[0]}}}.")
        name, words_from = name or self.item_names[0], None
        if spec == "split" or name in self._list_values:
            words_from = Words.SPLIT
        elif before_each is not None:
            words_from = Words.UNLESS_BLANK
        return Placeholder(name, parts, number_format, False, words_from, before_each)

    def _longest_name(self, name: str, parts: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
        """Move as many parts into the name as belong to it, as `sample` in `normal.sample` does."""
        for length in range(len(parts), 0, -1):
            if (longer := ".".join((name, *parts[:length]))) in self._known:
                return longer, parts[length:]
        return name, parts

    def _list(
        self, written: str, name: str, parts: tuple[str, ...], spec: str | None
    ) -> Placeholder:
        if parts and f"{name}.{parts[0]}" in self._lists:
            name, parts = f"{name}.{parts[0]}", parts[1:]
        if unknown := [part for part in parts if part not in _PATH_PARTS]:
            named = [each.partition(".")[2] for each in self._lists if each.startswith(f"{name}.")]
            hint = suggestion(unknown[0], (*dict.fromkeys(named), *_PATH_PARTS))
            raise BadInput(f"{written} has no .{unknown[0]}. {hint}")
        if spec and not spec.startswith("each="):
            raise BadInput(
                f"{written} is a list of paths, so its only format is :each=WORD, which puts WORD "
                "before each path."
            )
        return Placeholder(
            name, parts, words_from=Words.PATHS, before_each=spec and spec.removeprefix("each=")
        )

    def _problem(self, name: str, parts: tuple[str, ...], spec: str | None) -> str | None:
        choices = ", ".join(f"{{{known}}}" for known in self.item_names)
        if not name and len(self.item_names) > 1:
            return f"is ambiguous: use one of {choices}."
        if name and name not in self._known:
            if likely := near_miss(name, self._known):
                return f"is not defined. Did you mean {{{likely}}}?"
            here = f" You can use {choices}." if choices else ""
            return f"is not defined in this step. It comes from {_COMES_FROM[name]}.{here}"
        if unknown := [part for part in parts if part not in _PATH_PARTS]:
            return f"has no .{unknown[0]}. The choices are .name, .stem, .parent and .suffix."
        if spec and not (_FORMAT.fullmatch(spec) and _accepts(spec)):
            return f"has a format that is not a valid number format. Write it like {{{name}:04d}}."
        return None


def _accepts(spec: str) -> bool:
    try:
        format(Decimal(1) if spec[-1] in "feg" else 1, spec)
    except ValueError:
        return False
    return True
