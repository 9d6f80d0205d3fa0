"""An expression as a batch stores it, and the values that it sees for one job."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import msgspec

from surefoot.errors import BadInput
from surefoot.spec import word_lists
from surefoot.spec.text import quoted

if TYPE_CHECKING:  # The evaluator is imported late, because most submissions have no expression.
    from surefoot.spec.expressions.expression import Expression, Lookup
    from surefoot.spec.expressions.operations import Value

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

    @property
    def expression(self) -> "Expression":
        from surefoot.spec.expressions.expression import parsed

        return parsed(self.text)

    @property
    def other_names(self) -> list[str]:
        return [name for name in self.expression.names if name not in self.params]

    def check(self, item_names: Collection[str]) -> None:
        if twice := [name for name in self.params if name in item_names]:
            raise BadInput(
                f"{quoted(twice[0])} is both a parameter and a value of the step's items. Rename "
                "one of them."
            )
        self.expression.check_names((*item_names, *self.params))
        try:
            self.lookup({}, ())
        except ValueError:
            raise BadInput("a parameter's value does not have the parameter's type.") from None

    def lookup(self, item: Mapping[str, str], lists: Collection[str]) -> "Lookup":
        """Return the lookup for a job. `lists` names the values of its `item` that are lists."""
        known: dict[str, Value] = {
            name: _FROM_TEXT.get(kind, str)(text) for name, (kind, text) in self.params.items()
        }
        for name in self.expression.names:
            if name in item:
                known[name] = word_lists.split(item[name]) if name in lists else item[name]
        return known.get

    def values_in_words(self, item: Mapping[str, str]) -> list[str]:
        """Describe the values that the expression reads, to explain its answer."""
        lines = []
        for name in self.expression.names:
            if name in item:
                lines.append(f"{name} is {quoted(item[name])}")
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

    def first_false(self, item: Mapping[str, str]) -> Formula | None:
        for formula, test in self._tests:
            try:
                if not test(formula.lookup(item, self._lists)):
                    return formula
            except BadInput as error:
                raise BadInput(f"in {quoted(formula.expression.text, 200)}, {error}") from None
        return None
