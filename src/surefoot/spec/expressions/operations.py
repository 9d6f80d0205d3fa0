"""The operators and functions of expressions.

Cells and returns are text. Python would quietly give a surprising answer for `"10" > "9"`,
`lane == 1` or `not "false"`, and the wrong jobs would run. Each of those is an error here.
"""

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from surefoot.errors import BadInput
from surefoot.spec import units
from surefoot.spec.limits import MAX_VALUE_BYTES
from surefoot.spec.text import quoted

_LARGEST = 1e30
_LONGEST_LIST = 100_000
_WHOLE = re.compile(r"\s*[-+]?[0-9]{1,30}\s*")
_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\s*")
_SEEM_FALSE = ("false", "no", "off", "0", "f", "n", "none", "null", "na", "n/a")


class Files(NamedTuple):
    """The value of `inputs` or `inputs.NAME`, which only `size` and `len` accept."""

    paths: int
    size: int


Value = bool | int | float | str | list[Any] | Files


def described(value: Value) -> str:
    if isinstance(value, str):
        return f"the text {quoted(value)}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Files):
        return "a list of files"
    return "a list" if isinstance(value, list) else f"the number {value}"


def _kind(value: Value) -> type:
    return float if type(value) is int else type(value)


def _bounded(number: Any) -> Any:
    if not abs(number) <= _LARGEST:
        raise BadInput(f"a number is larger than {_LARGEST:g}.")
    return number


def _number(value: Value) -> Any:
    if _kind(value) is not float:
        advice = " Convert it with int() or float()." if isinstance(value, str) else ""
        raise BadInput(f"a number is needed, but the value is {described(value)}.{advice}")
    return value


def _text(value: Value) -> str:
    if not isinstance(value, str):
        raise BadInput(f"text is needed, but the value is {described(value)}.")
    return value


def _list(value: Value) -> list[Any]:
    if not isinstance(value, list):
        raise BadInput(f"a list is needed, but the value is {described(value)}.")
    return value


def as_condition(value: Value) -> Value:
    """Return a value unchanged, unless it would be a mistake to test whether it is true."""
    if isinstance(value, str) and value.strip().lower() in _SEEM_FALSE:
        raise BadInput(
            f"{described(value)} is used as a condition, where any text that is not blank is "
            "true. Use bool(), or compare the text with ==. A parameter can have type: bool."
        )
    if isinstance(value, Files):
        raise BadInput("a list of files is used as a condition. Use len() or size().")
    return value


def _equal(one: Value, other: Value) -> bool:
    if _kind(one) is not _kind(other):
        advice = "Convert the text with int(), float() or bool(), or put the other value in quotes."
        if list in (type(one), type(other)):
            advice = "To look for a value in a list, use in."
        raise BadInput(f"{described(one)} is compared with {described(other)}. {advice}")
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    return one == other


def _texts_or_numbers(one: Value, other: Value) -> tuple[Any, Any]:
    """Check two operands. Texts that both look like numbers were probably meant as numbers."""
    are_texts = isinstance(one, str) and isinstance(other, str)
    if are_texts and not all(_NUMBER.fullmatch(_text(each)) for each in (one, other)):
        return one, other
    return _number(one), _number(other)


def _add(one: Value, other: Value) -> Value:
    total: Value = operator.add(*_texts_or_numbers(one, other))
    if not isinstance(total, str):
        _bounded(total)
    elif len(total) > MAX_VALUE_BYTES:
        raise BadInput(f"a text is longer than {MAX_VALUE_BYTES:,} characters.")
    return total


def _power(base: float, exponent: float) -> float:
    rough = _bounded(math.pow(base, exponent))  # This is quick, however large the answer is.
    exact: float = base**exponent if abs(base) > 1 and exponent > 0 else rough
    return exact


def _contains(sought: Value, within: Value) -> bool:
    if isinstance(within, str):
        return _text(sought) in within
    return any(_equal(sought, each) for each in _list(within))


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: _bounded(function(*map(_number, values)))


def _ordering(function: Callable[[Any, Any], bool]) -> Callable[[Value, Value], bool]:
    return lambda one, other: function(*_texts_or_numbers(one, other))


def _to_int(value: Value) -> int:
    if isinstance(value, str) and not _WHOLE.fullmatch(value):
        raise BadInput(f"{quoted(value)} is not a whole number.")
    return int(value if isinstance(value, str | bool) else _bounded(_number(value)))


def _to_float(value: Value) -> float:
    if isinstance(value, str) and not _NUMBER.fullmatch(value):
        raise BadInput(f"{quoted(value)} is not a number.")
    return float(value if isinstance(value, str | bool) else _number(value))


def _to_bool(value: Value) -> bool:
    if isinstance(value, str):
        return bool(value) and units.parse_switch(value)
    return bool(as_condition(value))


def _to_text(value: Value) -> str:
    if isinstance(value, str | bool):
        return value if isinstance(value, str) else str(value).lower()
    return str(_number(value))


def _length(value: Value) -> int:
    if isinstance(value, Files):
        return value.paths
    return len(value if isinstance(value, str) else _list(value))


def _size(value: Value) -> int:
    if not isinstance(value, Files):
        raise BadInput(f"size() takes inputs or inputs.NAME, but the value is {described(value)}.")
    return value.size


def _over_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def of_values(*values: Value) -> Any:
        listed = values[0] if len(values) == 1 and isinstance(values[0], list) else values
        return _bounded(function(map(_number, listed)))

    return of_values


def _each(convert: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Let a conversion take a list too, since expressions have no loops."""
    return lambda value: list(map(convert, value)) if isinstance(value, list) else convert(value)


def _round(number: Value, digits: Value = 0) -> float:
    if not isinstance(digits, int) or abs(digits) > 30:
        raise BadInput("round() takes a whole number of digits, of at most 30.")
    rounded: float = round(_number(number), digits or None)
    return rounded


def _element(listed: Value, index: Value) -> Any:
    if not -len(_list(listed)) <= _number(index) < len(_list(listed)):
        raise BadInput(f"the list has no element {index}. Its first element is number 0.")
    return _list(listed)[_number(index)]


def _split(text: Value, separator: Value = " ") -> list[str]:
    pieces = _text(text).split(None if separator == " " else _text(separator), _LONGEST_LIST)
    return pieces if text else []


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _add,
    ast.Sub: _arithmetic(operator.sub),
    ast.Mult: _arithmetic(operator.mul),
    ast.Div: _arithmetic(operator.truediv),
    ast.FloorDiv: _arithmetic(operator.floordiv),
    ast.Mod: _arithmetic(operator.mod),
    ast.Pow: _arithmetic(_power),
    ast.USub: _arithmetic(operator.neg),
    ast.UAdd: _arithmetic(operator.pos),
    ast.Not: lambda value: not as_condition(value),
    ast.Eq: _equal,
    ast.NotEq: lambda one, other: not _equal(one, other),
    ast.Lt: _ordering(operator.lt),
    ast.LtE: _ordering(operator.le),
    ast.Gt: _ordering(operator.gt),
    ast.GtE: _ordering(operator.ge),
    ast.In: _contains,
    ast.NotIn: lambda sought, within: not _contains(sought, within),
}
CONDITION = "?"
"""The name of the function that checks a condition. A user cannot write this name."""
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": _each(_to_int),
    "float": _each(_to_float),
    "bool": _to_bool,
    "str": _to_text,
    "len": _length,
    "size": _size,
    "min": _over_numbers(min),
    "max": _over_numbers(max),
    "sum": _over_numbers(sum),
    "abs": _arithmetic(abs),
    "ceil": _arithmetic(math.ceil),
    "floor": _arithmetic(math.floor),
    "round": _round,
    ".lower": lambda text: _text(text).lower(),
    ".upper": lambda text: _text(text).upper(),
    ".startswith": lambda text, start: _text(text).startswith(_text(start)),
    ".endswith": lambda text, end: _text(text).endswith(_text(end)),
    ".split": _split,
    "[]": _element,
    CONDITION: as_condition,
}
CONSTANTS: dict[str, Value] = {
    "true": True,
    "false": False,
    "K": 1 << 10,
    "M": 1 << 20,
    "G": 1 << 30,
    "T": 1 << 40,
    "s": 1,
    "m": 60,
    "h": 3600,
}
