"""Turn the options of function calls into the keys of a step."""

import sys
from collections.abc import Mapping
from typing import Any

from surefoot.errors import BadInput
from surefoot.spec.placeholders import PlaceholderParser
from surefoot.spec.text import suggestion
from surefoot.spec.workflow.schema import Defaults


def step_keys(
    options: Mapping[str, Any], subject: str, defaults: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """`defaults` are the keys that the step will inherit from its workflow."""
    keys = dict(options)
    python = keys.pop("python", None)
    if unknown := keys.keys() - Defaults.__annotations__.keys():
        hint = suggestion(min(unknown), Defaults.__annotations__)
        raise BadInput(f"{min(unknown)} is not a setting of {subject}. {hint}")
    software = ({**defaults, **keys}.get(key) for key in ("image", "conda"))
    has_own_python = any(each not in (None, "none") for each in software)
    program = python or ("python3" if has_own_python else sys.executable)
    return keys | {"run": [PlaceholderParser(["i"]).literal(program)]}
