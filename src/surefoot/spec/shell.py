"""Find the placeholders in a shell script, and the kind of quoting around each of them.

Values are never pasted into a script. Each placeholder becomes a variable reference that suits its
quoting. This module parses only as much shell grammar as it needs to find that quoting.
"""

import re
from enum import Enum
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec.placeholders import Placeholder, PlaceholderParser, Words

_KEYWORD = re.compile(
    r"(?:case|esac|let|\[\[|\]\]|(?:declare|typeset|local) +-\w*i\w*)(?![^\s;&|)])"
)
_COMMAND_START = re.compile(r"(?:^|[\n;&|(){!]|\b(?:then|do|else|if|elif|while|until|time))\s*\Z")
_SUBSCRIPT = re.compile(r"(\w*)\[(?=[^\s\]]*\]\+?=)")
_PARAMETER = re.compile(r"\$\{[#!]?(?:\w+|[@*?$!#-])?")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:[^\s;&|<>()'"]|'[^']*'|"[^"]*")+)""")
_COMPARISON = r"\s-(?:eq|ne|lt|le|gt|ge)\s"
_AFTER_COMPARISON = re.compile(rf"{_COMPARISON}\s*\S*\Z")
_BEFORE_COMPARISON = re.compile(rf"\S*\s*{_COMPARISON}")
_AFTER_SEQUENCE_START = re.compile(r"\{[\w-]+\.\.\Z")
_BEFORE_SEQUENCE_END = re.compile(r"\.\.(?:[\w.-]+|\{[\w.:]*\})\}")
_LOOK_BACK = 200


class Quoting(Enum):
    """The kind of quoting around a placeholder.

    Each value is the text that closes the quoting, and the text that opens it again.
    """

    BARE = ("", "")
    DOUBLE = ('"', '"')
    SINGLE = ("'", "'")
    ANSI = ("'", "$'")
    UNSPLIT = None  # In heredocs and arithmetic, quotes have no effect and words are not split.


class ScriptPlaceholder(NamedTuple):
    """A placeholder in a shell script, with the quoting around it."""

    field: Placeholder
    quoting: Quoting
    is_in_word: bool = False
    """True for a list of values that has other text in the same shell word."""

    @property
    def is_joined(self) -> bool:
        """Whether the values are joined with spaces, as a reader of quoted text expects."""
        return self.is_in_word and self.quoting is not Quoting.BARE

    def to_variable(self, variable: str) -> str:
        variable += "[*]" if self.is_joined else "[@]" if self.field.is_list else ""
        if self.quoting in (Quoting.DOUBLE, Quoting.UNSPLIT):
            return f"${{{variable}}}"
        return self.to_word(f'"${{{variable}}}"')

    def to_word(self, word: str) -> str:
        close, reopen = self.quoting.value or ("", "")
        return f"{close}{word}{reopen}"


def split_script(script: str, placeholders: PlaceholderParser) -> list[str | ScriptPlaceholder]:
    scanner = _ScriptScanner(script, placeholders)
    try:
        scanner.commands(nested=False)
    except RecursionError:
        raise BadInput(
            "the script is nested too deeply for Surefoot to find its placeholders."
        ) from None
    return scanner.finish()


class _ScriptScanner:
    """Reads a shell script from left to right, and splits it at its placeholders."""

    def __init__(self, text: str, placeholders: PlaceholderParser) -> None:
        self._text = text
        self._placeholders = placeholders
        self._at = 0
        self._copied_to = 0
        self._parts: list[str | ScriptPlaceholder] = []
        self._heredocs: list[re.Match[str]] = []
        self._arithmetic = False
        self._in_test = False

    def finish(self) -> list[str | ScriptPlaceholder]:
        return [*self._parts, self._text[self._copied_to :]]

    def commands(self, nested: bool) -> None:
        """Scan a whole script or, if `nested`, up to the `)` that ends a command substitution."""
        outer = self._arithmetic, self._in_test
        self._arithmetic = self._in_test = False
        parentheses = cases = 0
        while character := self._peek():
            starts_word = self._at == 0 or self._text[self._at - 1] in " \t\n;&|()"
            if self._word_part(quoted=False):
                continue
            if starts_word and character == "#":
                self._at = self._line_end()
            elif starts_word and self._skip("(("):
                self._arithmetic_until("(", ")", depth=2)
            elif (
                starts_word
                and (match := _SUBSCRIPT.match(self._text, self._at))
                and (match[1] or parentheses)
            ):
                self._at = match.end()
                self._arithmetic_until("[", "]")
            elif starts_word and (match := _KEYWORD.match(self._text, self._at)):
                cases = max(0, cases + self._keyword(match[0]))
                self._at = match.end()
            elif self._skip("<<<"):
                pass
            elif match := _HEREDOC.match(self._text, self._at):
                self._refuse_until(match.end(), "a heredoc's delimiter", "Use a fixed word.")
                self._heredocs.append(match)
            else:
                self._at += 1
                if character in "\n;&|":
                    self._arithmetic = False
                if character == "\n":
                    self._heredoc_bodies()
                elif character == "(":
                    parentheses += 1
                elif character == ")" and parentheses:
                    parentheses -= 1
                elif character == ")" and nested and not cases:
                    break
        self._arithmetic, self._in_test = outer

    def _keyword(self, word: str) -> int:
        """Update the state for a keyword, and return the change in the number of open `case`s."""
        if word == "]]":
            self._in_test = False
        elif self._follows(_COMMAND_START):
            if word in ("case", "esac"):
                return 1 if word == "case" else -1
            if word == "[[":
                self._in_test = True
            else:
                self._arithmetic = True
        return 0

    def _word_part(self, quoted: bool) -> bool:
        """Scan a placeholder, escape, quoted string or expansion, and say whether there was one."""
        if self._placeholder(Quoting.BARE):
            pass
        elif self._peek() == "\\":
            self._at += 2
        elif self._skip('"'):
            self._expanding(Quoting.DOUBLE, len(self._text))
        elif not quoted and self._skip("'"):
            self._literal(Quoting.SINGLE)
        elif not quoted and self._skip("$'"):
            self._literal(Quoting.ANSI)
        else:
            return self._expansion(quoted)
        return True

    def _literal(self, quoting: Quoting) -> None:
        while self._peek() and not self._skip("'"):
            if quoting is Quoting.ANSI and self._peek() == "\\":
                self._backslash()
            elif not self._placeholder(quoting):
                self._at += 1

    def _expanding(self, quoting: Quoting, end: int) -> None:
        while self._at < end and not (quoting is Quoting.DOUBLE and self._skip('"')):
            if self._peek() == "\\":
                self._backslash()
            elif not self._placeholder(quoting) and not self._expansion(quoted=True):
                self._at += 1

    def _backslash(self) -> None:
        self._at += 1
        if self._placeholders.at(self._text, self._at):
            # The backslash before the brace is literal. Double it, so that it does not escape the
            # text that replaces the placeholder.
            self._replace("\\", self._at)
        else:
            self._at += 1

    def _expansion(self, quoted: bool) -> bool:
        if self._skip("$(("):
            self._arithmetic_until("(", ")", depth=2)
        elif self._skip("$["):
            self._arithmetic_until("[", "]")
        elif self._skip("$("):
            self.commands(nested=True)
        elif match := _PARAMETER.match(self._text, self._at):
            self._at = match.end()
            self._parameter(quoted)
        elif self._peek() == "`":
            match = re.compile(r"`(?:[^`\\]|\\.)*`?", re.DOTALL).match(self._text, self._at)
            assert match
            self._refuse_until(match.end(), "backticks", "Write $(...) instead.")
        else:
            return self._skip("$$")
        return True

    def _parameter(self, quoted: bool) -> None:
        if self._skip("["):
            self._arithmetic_until("[", "]")
        if self._peek() == ":" and self._text[self._at + 1 : self._at + 2] not in "-=+?":
            self._arithmetic_until("{", "}")
            return
        while self._peek() and not self._skip("}"):
            if not self._word_part(quoted):
                self._at += 1

    def _arithmetic_until(self, opener: str, closer: str, depth: int = 1) -> None:
        outer, self._arithmetic = self._arithmetic, True
        while depth and (character := self._peek()):
            if not self._placeholder(Quoting.UNSPLIT) and not self._expansion(quoted=True):
                depth += (character == opener) - (character == closer)
                self._at += 1
        self._arithmetic = outer

    def _heredoc_bodies(self) -> None:
        heredocs, self._heredocs = self._heredocs, []
        for heredoc in heredocs:
            word = re.sub(r"""['"\\]""", "", heredoc[2])
            indent = r"\t*" if heredoc[1] else ""
            closing = re.compile(rf"^{indent}{re.escape(word)}$\n?|\Z", re.MULTILINE)
            last_line = closing.search(self._text, self._at)
            assert last_line
            if word == heredoc[2]:
                self._expanding(Quoting.UNSPLIT, last_line.start())
            else:
                advice = f"Write <<{word} without quotes, and escape each $ that is literal."
                self._refuse_until(last_line.start(), "a quoted heredoc", advice)
            self._at = max(self._at, last_line.end())

    def _refuse_until(self, end: int, where: str, advice: str) -> None:
        while self._at < end:
            found = self._placeholders.at(self._text, self._at)
            if not found:
                self._at += 1
            elif isinstance(found[0], str):
                self._replace(found[0], found[1])
            else:
                raise self._refusal(found[1], where, advice)

    def _placeholder(self, quoting: Quoting) -> bool:
        found = self._peek() == "{" and self._placeholders.at(self._text, self._at)
        if not found:
            return False
        meaning, end = found
        if isinstance(meaning, str):
            self._replace(meaning, end)
            return True
        if quoting is Quoting.BARE and (
            self._follows(_AFTER_SEQUENCE_START) or _BEFORE_SEQUENCE_END.match(self._text, end)
        ):
            raise self._refusal(end, "a {A..B} sequence", "Write $(seq A B) instead.")
        compared = self._in_test and (
            self._follows(_AFTER_COMPARISON) or _BEFORE_COMPARISON.match(self._text, end)
        )
        field = meaning._replace(arithmetic=bool(self._arithmetic or compared))
        if field.arithmetic and field.is_list:
            raise self._refusal(end, "arithmetic", "This placeholder is a list, and not a number.")
        is_of_values = field.words_from not in (None, Words.PATHS)
        is_in_word = is_of_values and not self._is_whole_word(quoting, end)
        self._replace(ScriptPlaceholder(field, quoting, is_in_word), end)
        return True

    def _is_whole_word(self, quoting: Quoting, end: int) -> bool:
        close, reopen = map(re.escape, quoting.value or ("", ""))
        starts = self._follows(re.compile(rf"(?:\A|[\s;&|<>()]){reopen}\Z"))
        ends = re.compile(rf"{close}(?:\Z|[\s;&|<>()]|\\\n)").match(self._text, end)
        return bool(starts and ends)

    def _refusal(self, end: int, where: str, advice: str) -> BadInput:
        line = self._text.count("\n", 0, self._at) + 1
        return BadInput(
            f"{self._text[self._at : end]} on line {line} of the script is inside {where}, where "
            f"Surefoot cannot substitute its value safely. {advice}"
        )

    def _replace(self, part: str | ScriptPlaceholder, end: int) -> None:
        self._parts += (self._text[self._copied_to : self._at], part)
        self._at = self._copied_to = end

    def _follows(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(self._text, max(0, self._at - _LOOK_BACK), self._at))

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def _skip(self, expected: str) -> bool:
        found = self._text.startswith(expected, self._at)
        if found:
            self._at += len(expected)
        return found

    def _line_end(self) -> int:
        end = self._text.find("\n", self._at)
        return len(self._text) if end < 0 else end
