"""Turn an environment file or a list of packages into what the solver is asked."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from surefoot.conda.platforms import this_platform
from surefoot.conda.requests import Wanted
from surefoot.errors import BadInput
from surefoot.spec.conda import CondaEnvironment
from surefoot.spec.located_tree import LocatedValue, Place
from surefoot.spec.text import quoted, suggestion

_DEFAULT_CHANNEL = "conda-forge"
_NOT_CHANNELS = ("defaults", "nodefaults")
_KEYS = ("name", "channels", "dependencies", "variables", "prefix")
_CREDENTIALS = re.compile(r"://[^/]*@|://.*/t/")


def wanted_by(environment: CondaEnvironment) -> tuple[Wanted, dict[str, str]]:
    """Return what to solve, and the variables that the environment sets."""
    if environment.file is None:
        return _wanted(environment.specs, [], environment.directory), {}
    from surefoot.spec.yaml_file import load_yaml  # YAML is slow to import.

    document = load_yaml(environment.file.removeprefix(os.getcwd() + "/"))
    nothing, keys = LocatedValue(None, Place()), document.mapping()
    for key, entry in keys.items():
        if key not in _KEYS:
            raise BadInput(
                f"{entry.place}: {quoted(key)} is not a key of an environment file. "
                f"{suggestion(key, _KEYS)}"
            )
    dependencies = keys.get("dependencies", nothing).listed()
    for entry in dependencies:
        if isinstance(entry.value, dict) and "pip" in entry.value:
            raise BadInput(
                f"{entry.place}: a pip section is not supported, because its packages could change "
                "without changing the cache key. Use conda packages, or build the environment "
                "yourself and give its path."
            )
    if not dependencies:
        raise BadInput(f"{document.place}: the environment has no dependencies.")
    variables = {}
    for name, entry in keys.get("variables", nothing).mapping().items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadInput(f"{entry.place}: {quoted(name)} is not a valid name for a variable.")
        variables[name] = entry.text()
    channels = [entry.text() for entry in keys.get("channels", nothing).listed()]
    specs = [entry.text() for entry in dependencies]
    return _wanted(specs, channels, os.path.dirname(environment.file)), variables


def _wanted(specs: Iterable[str], channels: list[str], directory: str) -> Wanted:
    listed = [_channel(each, directory) for each in channels if each not in _NOT_CHANNELS]
    listed, complete = listed or [_DEFAULT_CHANNEL], set()
    for spec in sorted(specs):
        channel, separator, package = spec.strip().rpartition("::")
        if "/" in package:
            raise BadInput(
                "a package cannot be given as a path or a URL. Write CHANNEL::NAME=VERSION=BUILD."
            )
        if separator:
            listed.append(channel := _channel(channel, directory))
        complete.add(channel + separator + package)
    platform = os.environ.get("CONDA_SUBDIR") or this_platform()
    if not re.fullmatch(r"linux-\w+", platform):
        raise BadInput(f"CONDA_SUBDIR is {quoted(platform)}, but jobs run only on Linux.")
    return Wanted(tuple(sorted(complete)), tuple(dict.fromkeys(listed)), platform)


def _channel(written: str, directory: str) -> str:
    if _CREDENTIALS.search(written):
        raise BadInput(
            "a channel's URL has a password or a token, which would be saved in the lock file and "
            "shown with the batch. Put it in ~/.netrc, or in the file that RATTLER_AUTH_FILE names."
        )
    if written.startswith(("/", ".", "~")):
        path = os.path.join(directory, os.path.expanduser(written))
        return Path(os.path.abspath(path)).as_uri()
    return written.rstrip("/")
