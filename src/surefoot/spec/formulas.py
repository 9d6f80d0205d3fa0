"""An expression as a batch stores it, and the values that it sees for one job."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import msgspec

from surefoot.errors import BadInput
from surefoot.spec import word_lists
from surefoot.spec.placeholders import RETURNS
from surefoot.spec.text import quoted

if TYPE_CHECKING:  # The evaluator is imported late, because most submissions have no expression.
    from surefoot.spec.expressions.expression import Expression, Lookup
    from surefoot.spec.expressions.operations import Value

ATTEMPT = "attempt"
_VALUES_SHOWN = 8
_FROM_TEXT: "dict[str, Callable[[str], Value]]" = {
    "bool": lambda text: text == "true",
    "int": int,
    "float": float,
    "list": word_lists.split,
}


class Formula(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An expression, with the parameters that it uses.

    A step's own parameters are not enough, because a module's steps also get conditions from the
    workflow that uses the module.
    """

    text: str
    params: dict[str, tuple[str, str]] = {}
    """The type and the value of each parameter."""
    module: str = ""
    """The start of the names of the steps whose returns the expression reads."""
    unused_params: tuple[str, ...] = ()
    """The names of the other parameters, to suggest in place of a misspelled name."""

    def parse(self) -> "Expression":
        from surefoot.spec.expressions.expression import parsed

        return parsed(self.text)

    @property
    def expression(self) -> "Expression":
        return self.parse()

    @property
    def other_names(self) -> list[str]:
        return [self._full(name) for name in self.expression.names if name not in self.params]

    @property
    def list_names(self) -> list[str]:
        return [self._full(name) for name in self.expression.list_names]

    def _full(self, name: str) -> str:
        if self.module and name.startswith(f"{RETURNS}."):
            return f"{RETURNS}.{self.module}{name.partition('.')[2]}"
        return name

    def check(self, item_names: Collection[str]) -> None:
        if twice := [name for name in self.params if name in item_names]:
            raise BadInput(
                f"{quoted(twice[0])} is both a parameter and a value of the step's items. Rename "
                "one of them."
            )
        as_written = [name for name in self.expression.names if self._full(name) in item_names]
        unused = [name for name in self.unused_params if name not in self.expression.names]
        known = (*item_names, *self.params, *unused, *as_written)
        self.expression.check_names(list(dict.fromkeys(known)))
        try:
            self.lookup({}, ())
        except ValueError:
            raise BadInput("a parameter's value does not have the parameter's type.") from None

    def lookup(
        self, item: Mapping[str, str], lists: Collection[str], others: "Lookup" = lambda _: None
    ) -> "Lookup":
        """Return the lookup for a job. `lists` names the values of its `item` that are lists.

        `others` is asked for any other name, but only if the expression gets as far as that name.
        """
        known: dict[str, Value] = {
            name: _FROM_TEXT.get(kind, str)(text) for name, (kind, text) in self.params.items()
        }
        for name in self.expression.names:
            if name in item:
                known[name] = word_lists.split(item[name]) if name in lists else item[name]
        return lambda name: known[name] if name in known else others(self._full(name))

    def why_false(self, item: Mapping[str, str]) -> list[str]:
        """Describe a condition and the values that it read."""
        lines = [f"its condition is false: {self.expression.text}"]
        for name in self.expression.names:
            if self._full(name) in item:
                lines.append(f"{name} is {quoted(item[self._full(name)])}")
            elif name in self.params:
                kind, text = self.params[name]
                is_plain = kind in ("bool", "int", "float")
                lines.append(f"the parameter {name} is {text if is_plain else quoted(text)}")
        return lines[:_VALUES_SHOWN]


class Conditions:
    """Tests a step's `when` conditions for one job after another."""

    def __init__(self, formulas: Collection[Formula], lists: Collection[str]) -> None:
        self._tests = [(formula, formula.expression.tester()) for formula in formulas]
        self._lists = lists

    def first_false(
        self, item: Mapping[str, str], others: "Lookup" = lambda _: None
    ) -> Formula | None:
        for formula, test in self._tests:
            try:
                if not test(formula.lookup(item, self._lists, others)):
                    return formula
            except BadInput as error:
                raise BadInput(f"in {quoted(formula.expression.text, 200)}, {error}") from None
        return None
