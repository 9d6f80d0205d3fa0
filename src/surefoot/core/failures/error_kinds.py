"""Decide which error messages are of one kind, and give each kind a title that is true of them all.

A message is cut into pieces. In its *pattern*, a gap replaces each piece that is expected to differ
between jobs, such as a path or a number. Messages that have the same pattern are of one kind. The
kind's *title* has a gap only where its messages really did differ.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from surefoot.core.failures.error_lines import EXCEPTION_NAME, SYSTEM_ERRORS

GAP = "…"
MAX_DETAILED_KINDS_PER_STEP = 100
"""After this many kinds, a new message is grouped by the name of its exception alone."""
MAX_KINDS_PER_STEP = 150
_ID_BYTES = 5
_MAX_PIECES = 80
_VARIANTS_THAT_MAKE_A_GAP = 4
_WORDS_AROUND_A_GAP = 3

_VARIABLE = re.compile(
    r"""
      (?<![\w'])'.*?'(?!\w) | ".*?" | `.*?[`'] | \u2018.*?\u2019 | \u201c.*?\u201d
    | \b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b
    | \b\w+://\S*[\w/]
    | (?P<word>(?:\.\.?/)*[\w/~$@%+-]+(?:[.:][\w/~$@%+-]+)*)
    """,
    re.VERBOSE,
)
# One letter counts too: the word "a" must not set apart the job whose sample is called "a".
_LOOKS_LIKE_A_VALUE = re.compile(r"[\d/@]|[^\W_][.][^\W_]|[a-z]_|^[a-zA-Z]$|^-?(?:nan|inf)$")
_EXCEPTION_NAME = re.compile(rf"{EXCEPTION_NAME}\b")
_TELLING_NAME = re.compile(
    r"""
      (?:No\ module\ named|Cannot\ find\ module|package\ called|no\ attribute|import\ name
        |\bname|find\ function|Can't\ locate)\ ['"\u2018]?(?P<name>[\w.]+)['"\u2019 ]
    | ^(?P<exception>(?:\w+\.)+[A-Z][a-z]\w*)(?::|$)
    | ^"(?P<program>[\w.+-]+)"\ is\ not\ on\ the\ PATH
    | \ (?P<command>[\w.+-]+):\ (?:command\ )?not\ found$
    | (?:HTTP\ Error|returned\ error:|\bstatus)\ (?P<status>[45]\d\d)\b
    """,
    re.VERBOSE,
)
"""A missing module or program looks like a value, but two of them are two things to correct."""
_FILE_BEFORE_SYSTEM_ERROR = re.compile(rf": ([^\s:'\"]+): (?:{SYSTEM_ERRORS})")
_BETWEEN_VALUES = re.compile(r"""[\s,'"]*""")
_PIECE = re.compile(r"\w+|\W+")


class ErrorKind(NamedTuple):
    """A kind of error message. The pattern and the title have the same number of pieces."""

    pattern: tuple[str, ...]
    title: tuple[str, ...]

    @property
    def id(self) -> int:
        """A positive number that is the same for this pattern in every step and batch."""
        digest = hashlib.sha256("\n".join(self.pattern).encode()).digest()
        return int.from_bytes(digest[:_ID_BYTES]) or 1

    def in_words(self) -> str:
        return "".join(self.title)

    def together_with(self, other: "ErrorKind") -> "ErrorKind":
        """Return the kind that is true of both kinds' messages."""
        if len(self.pattern) != len(other.pattern):
            return ErrorKind(self.pattern, (GAP,) * len(self.pattern))  # Two ids have collided.
        return ErrorKind(_shared(self.pattern, other.pattern), _shared(self.title, other.title))


def shared_text(kinds: Sequence[ErrorKind]) -> str | None:
    """Return what the messages of `kinds` have in common, unless that is only punctuation."""
    text = reduce(ErrorKind.together_with, kinds).in_words() if kinds else ""
    return text if any(map(str.isalnum, text)) else None


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(a if a == b else _gap_for(a, b) for a, b in zip(first, second, strict=True))


def _gap_for(first: str, second: str) -> str:
    quotes = first[:1] + first[-1:]
    is_quoted = quotes in ("''", '""') and quotes == second[:1] + second[-1:]
    return quotes[0] + GAP + quotes[1] if is_quoted else GAP


def kind_of(message: str, values: Iterable[str] = ()) -> ErrorKind:
    """Return the kind of one message, from a job whose item has `values`."""
    pattern: list[str] = []
    title: list[str] = []
    done = 0
    for start, stop in _joined(message, sorted(_variable_spans(message, values))):
        fixed = _PIECE.findall(message[done:start])
        pattern += (*fixed, GAP)
        title += (*fixed, message[start:stop])
        done = stop
    fixed = _PIECE.findall(message[done:])
    pattern += fixed
    title += fixed
    if len(pattern) > _MAX_PIECES:
        pattern[_MAX_PIECES:] = title[_MAX_PIECES:] = [GAP]
    return ErrorKind(tuple(pattern), tuple(title))


def _variable_spans(message: str, values: Iterable[str]) -> Iterator[tuple[int, int]]:
    telling = {match.start(match.lastgroup or 0) for match in _TELLING_NAME.finditer(message)}
    for match in _VARIABLE.finditer(message):
        word = match["word"]
        is_fixed = word and (not _LOOKS_LIKE_A_VALUE.search(word) or _is_exception(word))
        start_of_text = match.start() if word else match.start() + 1
        if not is_fixed and start_of_text not in telling:
            yield match.span()
    for match in _FILE_BEFORE_SYSTEM_ERROR.finditer(message):
        yield match.span(1)
    for value in values:
        if value.strip() and value in message:
            for match in re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", message):
                if not _is_exception(value):
                    yield match.span()


def _is_exception(word: str) -> bool:
    return _EXCEPTION_NAME.fullmatch(word) is not None


def _joined(message: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join neighbouring values, so that the length of a list or of a date does not matter."""
    joined: list[tuple[int, int]] = []
    for start, stop in spans:
        if joined and _BETWEEN_VALUES.fullmatch(message[joined[-1][1] : start]):
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


class Placed(NamedTuple):
    """The kind under which a message is counted."""

    kind: ErrorKind
    replaced: tuple[ErrorKind, ...] = ()
    """Earlier kinds that have turned out to be cases of `kind`."""


def place(new: ErrorKind, known: Collection[ErrorKind]) -> Placed | None:
    """Choose a kind for a new message, given its step's kinds. Return None if there is no room.

    A name that is an ordinary word cannot be recognised in one message. It is recognised once
    several messages differ in that word and in nothing else.
    """
    variants: defaultdict[int, list[ErrorKind]] = defaultdict(list)
    for kind in known:
        if kind.pattern == new.pattern:
            return Placed(kind.together_with(new))
    for kind in known:
        if (at := _only_differing_word(kind, new)) is not None:
            if kind.pattern[at] == GAP:
                return Placed(kind.together_with(new))
            variants[at].append(kind)
    for kinds in variants.values():
        if len(kinds) + 1 >= _VARIANTS_THAT_MAKE_A_GAP:
            for kind in kinds:
                new = new.together_with(kind)
            return Placed(new, tuple(kinds))
    if len(known) < MAX_DETAILED_KINDS_PER_STEP:
        return Placed(new)
    if name := _EXCEPTION_NAME.match("".join(new.pattern)):
        coarse = ErrorKind((name[0], GAP), (name[0], GAP))
        if coarse in known or len(known) < MAX_KINDS_PER_STEP:
            return Placed(coarse)
    return None


def _only_differing_word(known: ErrorKind, new: ErrorKind) -> int | None:
    if len(known.pattern) != len(new.pattern):
        return None
    differing = [at for at, piece in enumerate(new.pattern) if piece != known.pattern[at]]
    if len(differing) != 1:
        return None
    (at,) = differing
    both = known.pattern[at], new.pattern[at]
    is_name = all(piece == GAP or (piece.isalnum() and not _is_exception(piece)) for piece in both)
    has_context = sum(piece.isalnum() for piece in new.pattern) > _WORDS_AROUND_A_GAP
    return at if is_name and has_context else None
