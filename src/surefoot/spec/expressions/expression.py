"""Evaluate an expression, with the library simpleeval."""

import ast
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache

from simpleeval import EvalWithCompoundTypes

from surefoot.errors import BadInput
from surefoot.spec.expressions.operations import (
    CONSTANTS,
    FUNCTIONS,
    OPERATORS,
    Value,
    as_condition,
)
from surefoot.spec.expressions.syntax import parse
from surefoot.spec.text import quoted, suggestion

Lookup = Callable[[str], Value | None]
"""Gives the value of a name, or None if the name is not defined."""


_OF_LISTS = ("len", "sum", "[]")


def _name(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else ""


def _unconverted(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Call) and node.args and _name(node.func) in ("int", "float"):
        return node.args[0]
    return node


class _Names:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup

    def __getitem__(self, name: str) -> Value:
        found = self._lookup(name)
        if found is None and name not in CONSTANTS:
            raise BadInput(f"{quoted(name)} is not defined.")
        return CONSTANTS[name] if found is None else found


class Expression:
    """A parsed expression. Get one from `parsed`."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(text.split())
        """The expression on one line, for messages."""
        self._tree = parse(text)
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        functions = {call.func for call in calls}
        read = (node for node in ast.walk(self._tree) if node not in functions)
        self.names = tuple(dict.fromkeys(node.id for node in read if isinstance(node, ast.Name)))
        operands = [
            *(call.args[0] for call in calls if call.args and _name(call.func) in _OF_LISTS),
            *(
                operand
                for node in ast.walk(self._tree)
                if isinstance(node, ast.Compare)
                for operator, operand in zip(node.ops, node.comparators, strict=True)
                if isinstance(operator, ast.In | ast.NotIn)
            ),
        ]
        self.list_names = {_name(_unconverted(operand)) for operand in operands} - {""}
        """The names that are counted, added up, indexed or searched."""

    def texts_compared_with(self, name: str, is_list: bool) -> Iterator[str]:
        """Yield the literal texts that are tested against a name's whole value or values."""
        for node in (each for each in ast.walk(self._tree) if isinstance(each, ast.Compare)):
            left, operator, right = node.left, node.ops[0], node.comparators[0]
            others: list[ast.expr] = []
            if isinstance(operator, ast.Eq | ast.NotEq) and name in (_name(left), _name(right)):
                others = [left, right]
            elif isinstance(operator, ast.In | ast.NotIn):
                if _name(left) == name and isinstance(right, ast.List):
                    others = right.elts
                elif _name(right) == name and is_list:
                    others = [left]
            for other in others:
                if isinstance(other, ast.Constant) and isinstance(other.value, str):
                    yield other.value

    def check_names(self, known: Collection[str]) -> None:
        for name in self.names:
            if name not in known and name not in CONSTANTS:
                hint = suggestion(name, known) if known else "No name can be used here."
                raise BadInput(f"{quoted(name)} is not defined. {hint} Text needs quotes.")

    def evaluator(self) -> Callable[[Lookup], Value]:
        """Return a function that evaluates the expression. Only one thread may use it."""
        machine = EvalWithCompoundTypes(OPERATORS, dict(FUNCTIONS), {})

        def evaluate(lookup: Lookup) -> Value:
            machine.names = _Names(lookup)
            try:
                value: Value = machine.eval(self.text, self._tree)
            except ZeroDivisionError:
                raise BadInput("a number is divided by zero.") from None
            except OverflowError:
                raise BadInput("a number is too large.") from None
            except (TypeError, ValueError):
                raise BadInput("a function is given arguments that it cannot use.") from None
            return value

        return evaluate

    def tester(self) -> Callable[[Lookup], bool]:
        """Return a function that says whether the expression is true."""
        evaluate = self.evaluator()
        return lambda lookup: bool(as_condition(evaluate(lookup)))


@lru_cache(256)
def parsed(text: str) -> Expression:
    return Expression(text)
