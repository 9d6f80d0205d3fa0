"""Read YAML into a tree of text with line numbers.

Scalars such as `007`, `3.10` and `no` stay as written. The tree is built from the parser's events,
so that the limits on depth and aliases apply before a document can use much memory.
"""

import re
from typing import Any

import msgspec
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from surefoot.errors import BadInput, TooLarge
from surefoot.spec.limits import MAX_ALIASED_VALUES, MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH
from surefoot.spec.located_tree import LocatedValue, Place, Problems
from surefoot.spec.sources import file_name, read_file
from surefoot.spec.text import from_bytes, quoted
from surefoot.spec.text_encoding import decode
from surefoot.spec.units import format_bytes

_STANDARD_TAGS = ("!!", "tag:yaml.org,2002:")
_BRACES_HINT = (
    " Put a value in quotes if it starts with a placeholder, or has a placeholder inside [ ]: "
    '"{i}".'
)


class _Subtree(msgspec.Struct):
    """A finished value, with its size and depth, which count again for each alias of it."""

    entry: LocatedValue
    size: int = 1
    depth: int = 0


class _OpenCollection(msgspec.Struct):
    """A list or mapping whose end the parser has not reached yet."""

    start: Any
    place: Place
    children: list[_Subtree] = []


def load_yaml(path: str, problems: Problems | None = None, has_nulls: bool = False) -> LocatedValue:
    """Read a YAML file.

    Duplicate keys are added to `problems` if it is given, and raise `BadInput` otherwise. With
    `has_nulls`, an unquoted `null` or `~` is an empty value. Otherwise it is text.
    """
    data, name = read_file(path), file_name(path)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise TooLarge(
            f"{name} is {format_bytes(len(data))}; the limit for a YAML file is "
            f"{format_bytes(MAX_DOCUMENT_BYTES)}."
        )
    builder = _TreeBuilder(name, Problems() if problems is None else problems, has_nulls)
    decoded = decode(data)
    if decoded is None:
        raise BadInput(_not_unicode(name, data))
    text = decoded.text
    try:
        for event in YAML(typ="base", pure=True).parse(text):
            builder.on_event(event)
    except YAMLError as error:
        raise BadInput(_not_valid(name, text, error)) from None
    if problems is None:
        builder.problems.raise_any()
    return builder.root or LocatedValue(None, Place(name, 1))


def _not_unicode(name: str, data: bytes) -> str:
    """Build the error message for a file that is not Unicode.

    YAML must be Unicode, and guessing another encoding could change a command.
    """
    lines = from_bytes(data).split("\n")
    bad = next((at for at, line in enumerate(lines) if re.search("[\0\udc80-\udcff]", line)), 0)
    shown = quoted(lines[bad].strip())
    return f"{name}:{bad + 1}: the text is not UTF-8: {shown}. Save the file as UTF-8."


def _not_valid(name: str, text: str, error: Any) -> str:
    mark = getattr(error, "problem_mark", None)
    line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    problem = getattr(error, "problem", None) or getattr(error, "reason", error)
    written = "".join(text.split("\n")[line : line + 1])
    hint = " Indent with spaces, not tabs." if written.startswith("\t") else ""
    if text.lstrip().startswith("```"):
        hint = " Remove the ``` lines around the YAML."
    elif "\xa0" in text:
        first = text.count("\n", 0, text.index("\xa0")) + 1
        hint = f" Line {first} has a no-break space, which YAML does not treat as a space."
    elif "mapping values" in str(problem):
        hint = ' A value that contains ": " must be in quotes, or in a block (run: |).'
    elif re.search(r"\{.*\b(?:where|when|expr): [^\"'].*[\[,]", written):
        hint = " Inside { }, put an expression in single quotes if it has a comma or brackets."
    elif "escape" in str(problem) or "hexadecimal" in str(problem):
        hint = " A backslash is special inside double quotes. Use single quotes."
    elif "{" in written:
        hint = _BRACES_HINT
    return f"{name}:{line + 1}: not valid YAML: {problem}.{hint}"


class _TreeBuilder:
    """Builds a tree of `LocatedValue` from the YAML parser's events."""

    def __init__(self, name: str, problems: Problems, has_nulls: bool) -> None:
        self._empty = ("", "null", "Null", "NULL", "~") if has_nulls else ("",)
        self.root: LocatedValue | None = None
        self.problems = problems
        self._name = name
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, _Subtree] = {}
        self._aliased = 0

    def on_event(self, event: Any) -> None:
        place = Place(self._name, event.start_mark.line + 1)
        if (tag := getattr(event, "tag", None)) and not tag.startswith(_STANDARD_TAGS):
            raise BadInput(
                f"{place}: YAML reads {quoted(tag)} as a tag, and would drop it from the value. In "
                "a condition, write not in place of !. Otherwise put the value in quotes."
            )
        if isinstance(event, events.ScalarEvent):
            self._add(_Subtree(LocatedValue(self._text(event), place)), event.anchor)
        elif isinstance(event, events.CollectionStartEvent):
            self._check_depth(1, place)
            self._open.append(_OpenCollection(event, place))
        elif isinstance(event, events.CollectionEndEvent):
            self._close(self._open.pop())
        elif isinstance(event, events.AliasEvent):
            self._add(self._aliased_subtree(event.anchor, place), None)

    def _text(self, scalar: Any) -> str | None:
        text = str(scalar.value)
        if scalar.style == '"' and not text.isascii():
            # JSON writes a character beyond U+FFFF as two escapes, which the parser leaves apart.
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return None if text in self._empty and not scalar.style else text

    def _aliased_subtree(self, anchor: str, place: Place) -> _Subtree:
        subtree = self._anchors.get(anchor)
        if subtree is None:
            raise BadInput(
                f"{place}: YAML reads *{anchor} as an alias, but no anchor &{anchor} comes before "
                "it. If it is a file pattern, put it in quotes."
            )
        self._aliased += subtree.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise TooLarge(
                f"{place}: aliases expand to more than {MAX_ALIASED_VALUES:,} values, which is the "
                "limit."
            )
        self._check_depth(subtree.depth, place)
        return subtree

    def _check_depth(self, more: int, place: Place) -> None:
        if len(self._open) + more > MAX_DOCUMENT_DEPTH:
            raise TooLarge(
                f"{place}: the values are nested more than {MAX_DOCUMENT_DEPTH} levels deep."
            )

    def _close(self, closed: _OpenCollection) -> None:
        entries = [child.entry for child in closed.children]
        is_mapping = isinstance(closed.start, events.MappingStartEvent)
        entry = LocatedValue(self._mapping(entries) if is_mapping else entries, closed.place)
        size = 1 + sum(child.size for child in closed.children)
        depth = 1 + max((child.depth for child in closed.children), default=0)
        self._add(_Subtree(entry, size, depth), closed.start.anchor)

    def _mapping(self, entries: list[LocatedValue]) -> dict[str, LocatedValue]:
        merged: dict[str, LocatedValue] = {}
        own: dict[str, LocatedValue] = {}
        for key, entry in zip(entries[::2], entries[1::2], strict=True):
            if not isinstance(key.value, str):
                raise BadInput(
                    f"{key.place}: a key must be text, and cannot be empty, a list or a "
                    f"mapping.{_BRACES_HINT}"
                )
            if key.value == "<<":
                for other in reversed(entry.listed()):
                    merged |= other.mapping()
            elif first := own.get(key.value):
                message = f"{quoted(key.value)} is also set on line {first.place.line}."
                self.problems.add(key.place, message)
            else:
                own[key.value] = LocatedValue(entry.value, key.place)
        return merged | own

    def _add(self, subtree: _Subtree, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = subtree
        if self._open:
            self._open[-1].children.append(subtree)
        elif self.root is None:
            self.root = subtree.entry
        elif subtree.entry.value is not None:
            raise BadInput(
                f"{subtree.entry.place}: a second YAML document starts here. The file must have "
                "only one document."
            )
