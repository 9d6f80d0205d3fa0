"""The parameters that one workflow file sees, and how they are filled into its values.

A module's step has values from several files, because it inherits the defaults of the workflows
that use it. Each value is read with the parameters of the file in which it was written.
"""

from collections.abc import Mapping

from surefoot.errors import BadInput
from surefoot.spec import paths, units, word_lists
from surefoot.spec.formulas import Formula
from surefoot.spec.located_tree import LocatedValue, Place, Problems
from surefoot.spec.placeholders import PlaceholderParser, names_in
from surefoot.spec.text import counted, quoted, suggestion
from surefoot.spec.workflow.params import Param, relative_to_root

HERE = "here"
Keys = Mapping[str, LocatedValue]
NOTHING = LocatedValue(None, Place())


class MissingParameter(Exception):
    """Raised when a value uses a parameter whose own problem has already been reported."""


class Scope:
    """One use of a workflow file, with the values of its parameters."""

    def __init__(
        self,
        root: str,
        folder: str,
        params: Mapping[str, Param],
        values: Mapping[str, str],
        *,
        file: str = "",
        prefix: str = "",
        parent: "Scope | None" = None,
    ) -> None:
        self.root = root
        """The project directory."""
        self.folder = folder
        """The directory of the file."""
        self.params = params
        self.values = values
        self.file = file
        self.prefix = prefix
        """What the names of the file's steps start with."""
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.lists = [name for name, param in params.items() if param.type == "list"]
        self.without_value = params.keys() - values.keys()
        self.here = "." if folder == root else relative_to_root(folder, root)

    def of(self, entry: LocatedValue) -> "Scope":
        """Return the scope in which a value was written. Flags belong to the outermost."""
        if self.parent is None or entry.place.file == self.file:
            return self
        return self.parent.of(entry)

    @property
    def outermost(self) -> "Scope":
        return self.parent.outermost if self.parent else self

    def other_names(self, entry: LocatedValue) -> set[str]:
        """List the names in braces that are not parameters."""
        return names_in(entry.text()).difference(self.of(entry).params, [HERE])

    def fill(self, entry: LocatedValue) -> str:
        """Substitute parameters in a value. Other placeholders have no values at this point."""
        if len(texts := self._filled(entry)) != 1:
            raise BadInput(f"one value is needed, but the list has {counted(len(texts), 'value')}.")
        return texts[0]

    def texts(self, entry: LocatedValue) -> list[str]:
        """Substitute parameters in a list. A list parameter gives one element for each value."""
        return [text for each in entry.listed() for text in self._filled(each)]

    def is_list(self, entry: LocatedValue) -> bool:
        if isinstance(entry.value, str):
            return not names_in(entry.value).isdisjoint(self.of(entry).lists)
        return True

    def _filled(self, entry: LocatedValue) -> list[str]:
        scope = self.of(entry)
        if names_in(entry.text()) & scope.without_value:
            raise MissingParameter
        values = {HERE: scope.here, **scope.values}
        known = values if HERE in names_in(entry.text()) else scope.values
        placeholders = PlaceholderParser((), tuple(known), (), scope.lists)
        parts = placeholders.split(entry.text())
        unknown = {part.name for part in parts if not isinstance(part, str)} - values.keys()
        if unknown := unknown | placeholders.undefined_names:
            raise BadInput(
                "this value can use only parameters. "
                f"{placeholders.undefined_message(min(unknown))}"
            )
        texts = [""]
        for part in parts:
            if isinstance(part, str):
                ends = [part]
            else:
                ends = part.words(values, {}) if part.is_list else [part.text(values)]
            texts = [text + end for text in texts for end in ends]
        return texts

    def switch(self, keys: Keys, key: str, default: bool, problems: Problems) -> bool:
        if key in keys and not names_in(keys[key].text()) & self.of(keys[key]).without_value:
            with problems.at(keys[key].place, key):
                return units.parse_switch(self.fill(keys[key]))
        return default

    def formula(self, entry: LocatedValue) -> Formula:
        scope = self.of(entry)
        expression = Formula(entry.text()).expression
        names = expression.names
        for param in (scope.params[name] for name in names if name in scope.params):
            for text in expression.texts_compared_with(param.name, param.type == "list"):
                if param.choices and text not in param.choices:
                    raise BadInput(
                        f"{param.name} is never {quoted(text)}. {suggestion(text, param.choices)}"
                    )
        if scope.without_value.intersection(names):
            raise MissingParameter
        used = {n: (scope.params[n].type, scope.values[n]) for n in names if n in scope.values}
        unused = tuple(name for name in scope.params if name not in used)
        return Formula(entry.text(), used, scope.prefix, unused)

    def path_to_open(self, text: str) -> str:
        return paths.to_open(text, self.root)

    def as_typed(self, entry: LocatedValue) -> str:
        """Return the value for a module's parameter, in the form that `-p` takes."""
        if self.is_list(entry):
            return word_lists.joined_with_commas(self.texts(entry))
        return self.fill(entry)
