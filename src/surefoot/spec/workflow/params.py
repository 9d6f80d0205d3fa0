"""Read a workflow's parameter declarations, and validate the values that they are given."""

import os
import re
from collections.abc import Mapping
from decimal import Decimal

import msgspec

from surefoot.errors import BadInput
from surefoot.spec import units, word_lists
from surefoot.spec.batch_checks import check_value
from surefoot.spec.items import RESOURCE_NAMES
from surefoot.spec.located_tree import LocatedValue, Place, Problems
from surefoot.spec.text import WORD_RULE, quoted, suggestion

_NUMBERS = {
    "int": (r"[-+]?[0-9]{1,100}", "a whole number"),
    "float": (r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?", "a number"),
}


class Param(msgspec.Struct):
    """The declaration of one workflow parameter: its type, default and allowed values."""

    name: str
    place: Place
    type: str = "string"
    default: str | None = None
    least: str | None = None
    most: str | None = None
    choices: tuple[str, ...] = ()
    help: str = ""

    def accepted(self, text: str) -> str:
        """Validate a value and return it. A number stays as written, so `007` does not become 7."""
        check_value(text, "the value")
        if self.type == "bool":
            text = str(units.parse_switch(text)).lower()
        if self.type in _NUMBERS:
            number = self.number(text)
            if self.least is not None and number < self.number(self.least):
                raise BadInput(f"{text} is less than the minimum, {self.least}.")
            if self.most is not None and number > self.number(self.most):
                raise BadInput(f"{text} is more than the maximum, {self.most}.")
        for each in word_lists.split_at_commas(text) if self.type == "list" else [text]:
            if self.choices and each not in self.choices:
                raise BadInput(
                    f"{quoted(each)} is not an allowed value. {suggestion(each, self.choices)}"
                )
        return text

    def stored(self, text: str) -> str:
        """Convert a value from the form that `-p` takes to the form that a step stores."""
        return word_lists.joined(word_lists.split_at_commas(text)) if self.type == "list" else text

    def default_value(self, here: str) -> str:
        """Return the default, in which `{here}` is the folder of the workflow's file."""
        text = self.default or ""
        if self.type == "file" and text.startswith("{here}/"):
            return os.path.normpath(here + text.removeprefix("{here}"))
        return self.stored(text)

    def number(self, text: str) -> Decimal:
        if self.type not in _NUMBERS:
            raise BadInput(f"min and max need the type int or float, but the type is {self.type}.")
        pattern, kind = _NUMBERS[self.type]
        if not re.fullmatch(pattern, text):
            raise BadInput(f"{quoted(text)} is not {kind}.")
        return Decimal(text)


def read_params(written: Mapping[str, LocatedValue], problems: Problems) -> dict[str, Param]:
    params = {}
    for name, entry in written.items():
        keys = entry.mapping() if isinstance(entry.value, dict | None) else {"default": entry}
        text = {key: each.value for key, each in keys.items() if isinstance(each.value, str)}
        if is_list := "default" in keys and isinstance(keys["default"].value, list):
            listed = (each.text() for each in keys["default"].listed())
            text = {"type": "list", **text, "default": word_lists.joined_with_commas(listed)}
        choices = (
            tuple(each.text() for each in keys["choices"].listed()) if "choices" in keys else ()
        )
        param = params[name] = Param(
            name,
            entry.place,
            text.get("type", "string"),
            text.get("default"),
            text.get("min"),
            text.get("max"),
            choices,
            text.get("help", ""),
        )
        with problems.at(entry.place, f"parameter {quoted(name)}"):
            if not name.isidentifier():
                raise BadInput(f"the name must be {WORD_RULE}.")
            if name in (*RESOURCE_NAMES, "inputs", "outputs"):
                raise BadInput(f"Surefoot already defines {{{name}}}. Choose another name.")
            if is_list and param.type != "list":
                raise BadInput(f"the default is a list, but the type is {param.type}.")
            for bound in filter(None, (param.least, param.most)):
                param.number(bound)
            if param.default is not None:
                param.default = param.accepted(param.default)
    return params


def values_of(
    params: Mapping[str, Param],
    given: Mapping[str, str],
    root: str,
    top: Place,
    problems: Problems,
    here: str,
) -> dict[str, str]:
    """Return each parameter's given or default value. A parameter with a problem is left out."""
    for name in given.keys() - params.keys():
        hint = suggestion(name, params) if params else "The workflow has no parameters."
        problems.add(top, f"there is no parameter {quoted(name)}. {hint}")
    values = {}
    for name, param in params.items():
        with problems.at(param.place, f"parameter {quoted(name)}"):
            if name in given:
                value = param.accepted(given[name])
                values[name] = (
                    relative_to_root(value, root)
                    if param.type == "file" and value
                    else param.stored(value)
                )
            elif param.default is None:
                about = f" ({param.help})" if param.help else ""
                raise BadInput(
                    "a value is required, because there is no default. Set it with -p "
                    f"{name}=VALUE{about}."
                )
            else:
                values[name] = param.default_value(here)
    return values


def relative_to_root(path: str, root: str) -> str:
    """Convert a path relative to the current directory into one relative to `root`.

    Jobs need that form. A path outside `root`, the project directory, becomes absolute.
    """
    if "://" in path:
        return path
    whole = os.path.abspath(os.path.expanduser(path))
    real = os.path.join(os.path.realpath(os.path.dirname(whole)), os.path.basename(whole))
    inside = [each for each in (whole, real) if each.startswith(root.rstrip("/") + "/")]
    return (os.path.relpath(inside[0], root) if inside else whole) + (
        "/" if path.endswith("/") else ""
    )
