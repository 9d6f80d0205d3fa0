"""Decide whether a batch matches what someone typed into the search box, and how well.

The databases disagree about case and know nothing of accents. So both a batch's text and the typed
text are folded here, and the ledger stores the folded text.
"""

import re
import unicodedata
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

# Marks that people often leave out: accents, Hebrew and Arabic vowels, and invisible characters.
# Other marks stay, because in scripts such as Devanagari, Thai and kana they make a different word.
_OPTIONAL_MARKS = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670"
    "\u00ad\u200b-\u200f\ufe00-\ufe0f\ufeff]"
)
# Unicode does not split these into a plain letter and an accent.
_PLAIN_SPELLINGS = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "þ": "th"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
)
_LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")
_LINK_TO_A_PAGE = re.compile(r"\S*?/ui/(?!nodes/|pools/|workflows/)[\w-]+/([^\s?#]+)\S*")


class Match(IntEnum):
    """How well a batch matches. A lower number is a better match."""

    WHOLE_NAME = 1
    START_OF_NAME = 2
    WORDS_OF_NAME = 3
    PART_OF_NAME = 4
    STEP_NAME = 5
    COMMAND = 6


def folded(text: str) -> str:
    """Remove the differences of case, accents, width and white space from `text`."""
    if not text.isascii():
        split = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        text = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", split))
        text = text.translate(_PLAIN_SPELLINGS)
    return " ".join(text.lower().split())


def spaced_words(text: str) -> str:
    """Drop the punctuation, and put a space on each side of every word: ` shot 10 `."""
    return f" {' '.join(_LETTERS_AND_DIGITS.findall(text))} "


class BatchText(NamedTuple):
    """The folded text by which a batch can be found."""

    name: str
    steps: str = ""
    commands: str = ""

    def with_steps(self, names: Iterable[str], commands: Iterable[str]) -> "BatchText":
        return BatchText(self.name, _merged(self.steps, names), _merged(self.commands, commands))


def _merged(known: str, added: Iterable[str]) -> str:
    """Keep each word once, because a batch may have thousands of steps that are nearly the same."""
    return " ".join(dict.fromkeys([*known.split(), *folded(" ".join(added)).split()]))


def match(phrase: str, text: BatchText) -> Match | None:
    """Rank a batch for a folded phrase. Every word of the phrase must occur, in any order."""
    words = phrase.split()
    if text.name.startswith(phrase):
        return Match.WHOLE_NAME if text.name == phrase else Match.START_OF_NAME
    if not (missing := [word for word in words if word not in text.name]):
        words_of_name = spaced_words(text.name)
        are_whole = all(spaced_words(word) in words_of_name for word in words)
        return Match.WORDS_OF_NAME if are_whole else Match.PART_OF_NAME
    if not (missing := [word for word in missing if word not in text.steps]):
        return Match.STEP_NAME
    return Match.COMMAND if all(word in text.commands for word in missing) else None


def possible_address(typed: str) -> str:
    """Return the part of `#5`, `12/align/7` or a link to the dashboard that may be an address."""
    link = _LINK_TO_A_PAGE.fullmatch(typed.strip())
    return link[1] if link else typed.strip().removeprefix("#").lstrip()
