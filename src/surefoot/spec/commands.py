"""Turn a step's command template and one job's values into what is run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec.placeholders import Field, Placeholders
from surefoot.spec.shell import Quoting, Reference, split_script
from surefoot.spec.text import printable, shell_word

Run = str | tuple[str, ...] | None
"""A script, an argv, or None where each item's `command` is a script of its own."""


class Invocation(NamedTuple):
    argv: list[str]
    is_script: bool
    variables: dict[str, str]


class Command:
    def __init__(self, run: Run, item_names: Sequence[str], env: Mapping[str, str]) -> None:
        placeholders = Placeholders(item_names)
        self._item_names = item_names
        self._env = {name: placeholders.split(value) for name, value in env.items()}
        self._is_script = not isinstance(run, tuple)
        self._words: list[list[str | Field]] = []
        self._script: list[str | Reference] = []
        self._variables: dict[Field, str] = {}
        if run is None:
            if "command" not in item_names:
                raise BadInput('a step with no command needs a "command" column.')
            self._words = [[Field("command")]]
        elif not (run.strip() if isinstance(run, str) else run and run[0]):
            raise BadInput("the command is empty.")
        elif isinstance(run, tuple):
            self._words = [placeholders.split(word) for word in run]
        else:
            self._script = split_script(run, placeholders)
            self._words = [["".join(map(self._in_script, self._script))]]
        self.unknown_names = placeholders.passed_over
        templates = (*self._words, *self._env.values(), self._variables)
        self.fields = {part for parts in templates for part in parts if isinstance(part, Field)}

    def _in_script(self, part: str | Reference) -> str:
        if isinstance(part, str):
            return part
        unused = f"SUREFOOT_VALUE_{len(self._variables) + 1}"
        return part.to_variable(self._variables.setdefault(part.field, unused))

    def bind(self, values: Sequence[str], millicpus: int, memory_bytes: int) -> dict[str, str]:
        named = dict(zip(self._item_names, values, strict=True))
        named["cpus"] = str(-(-millicpus // 1000))
        named["memory_mb"] = str(memory_bytes >> 20)
        return named

    def invocation(self, named: Mapping[str, str]) -> Invocation:
        variables = {name: _joined(parts, named) for name, parts in self._env.items()}
        for field, variable in self._variables.items():
            variables[variable] = field.text(named)
        argv = [_joined(parts, named) for parts in self._words]
        return Invocation(argv, self._is_script, variables)

    def shown(self, named: Mapping[str, str]) -> str:
        """Write the command as a person would type it. This text is never run."""
        argv = self.invocation(named).argv
        if not self._is_script:
            return " ".join(map(shell_word, argv))
        script = "".join(_shown(part, named) for part in self._script) or argv[0]
        return printable(script.strip())


def describe(run: Run) -> str:
    if run is None:
        return "(a command for each job)"
    return printable(run.strip()) if isinstance(run, str) else " ".join(map(shell_word, run))


def _joined(parts: Sequence[str | Field], named: Mapping[str, str]) -> str:
    return "".join([part if isinstance(part, str) else part.text(named) for part in parts])


def _shown(part: str | Reference, named: Mapping[str, str]) -> str:
    if isinstance(part, str):
        return part
    text = part.field.text(named)
    word = shell_word(text)
    return text if word == text or part.quoting is Quoting.UNSPLIT else part.to_word(word)
