"""Write the bash code that activates an environment, as `conda activate` would."""

import json
import os
import shlex
from collections.abc import Mapping

from surefoot.conda.requests import BadEnvironment
from surefoot.spec.conda import ACTIVATION_VARIABLE
from surefoot.spec.text import to_bytes
from surefoot.storage.local.digests import contents_of

_UNSET = "***unset***"  # This is how `conda env config vars unset` marks a variable.


def variables_for(prefix: str, stated: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a command needs if it starts with `spec.conda.ACTIVATE`."""
    variables = {"PYTHONNOUSERSITE": "1"}  # Otherwise ~/.local would come before the environment.
    for path in _files(f"{prefix}/etc/conda/env_vars.d", ".json"):
        variables |= _variables_in(path)
    if os.path.exists(state := f"{prefix}/conda-meta/state"):
        variables |= _variables_in(state, "env_vars")
    return {**variables, **stated, ACTIVATION_VARIABLE: _script(prefix)}


def _script(prefix: str) -> str:
    word = shlex.quote(prefix)
    scripts = _files(f"{prefix}/etc/conda/activate.d", ".sh")
    # Packages write their scripts to run inside a function, in a shell that ignores errors.
    return "\n".join(
        (
            "_surefoot_activate() {",
            f'export CONDA_PREFIX={word} CONDA_DEFAULT_ENV={word} PATH={word}/bin:"$PATH"',
            *(f". {shlex.quote(script)}" for script in scripts),
            "}",
            "set +e +o pipefail; _surefoot_activate; set -e -o pipefail",
            f"unset -f _surefoot_activate; unset {ACTIVATION_VARIABLE}",
        )
    )


def _files(folder: str, suffix: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith(suffix)]
    except FileNotFoundError:
        return []


def _variables_in(path: str, key: str | None = None) -> dict[str, str]:
    try:
        found = json.loads(contents_of(to_bytes(path)) or b"{}")
        variables = found.get(key, {}) if key else found
        return {name: str(value) for name, value in variables.items() if value != _UNSET}
    except (ValueError, AttributeError):
        raise BadEnvironment(f"{path} is not a JSON object of variables") from None
