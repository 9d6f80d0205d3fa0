"""Check the parameters that a project member gives to a registered workflow.

Its files are read and published with an admin's permissions, so a member's values must not lead
outside its directory.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec import word_lists
from surefoot.spec.conda import is_plain_word
from surefoot.spec.limits import MAX_MODULE_DEPTH
from surefoot.spec.located_tree import LocatedValue, Problems
from surefoot.spec.placeholders import fill_in, names_in
from surefoot.spec.text import quoted
from surefoot.spec.workflow.keys import may_be_path
from surefoot.spec.workflow.modules import module_path
from surefoot.spec.workflow.params import Param
from surefoot.spec.workflow.reader import declared_params
from surefoot.spec.yaml_file import load_yaml

# Any other top-level key of a workflow is checked as a path, unless the schema says that it is not
# one. A registered workflow runs with no profile.
_TOP_KEYS_WITHOUT_OWN_PATHS = ("name", "params", "groups", "defaults", "steps", "profiles")
_PLAIN_NAME = re.compile(r"\w([\w.+-]*\w)?")


class OutsideDirectory(BadInput):
    """The values of the parameters `names` make a path that leads out of the directory."""

    def __init__(self, path: str, names: list[str]) -> None:
        super().__init__(
            f"the path {quoted(path, 200)} is outside the workflow's directory. Only an admin may "
            "use a path outside that directory."
        )
        self.names = names


class _Values(NamedTuple):
    actual: dict[str, str]
    harmless: dict[str, str]
    """The same, but with a harmless value wherever the member chose one."""

    @property
    def theirs(self) -> dict[str, str]:
        return {name: each for name, each in self.actual.items() if each != self.harmless[name]}


def check_stays_inside(
    document: LocatedValue, params: Mapping[str, Param], given: Mapping[str, str]
) -> None:
    """Refuse values that would make a path lead out of the workflow's directory.

    Each path is checked with all values filled in, because harmless values can combine into a
    harmful path.
    """
    actual = {name: given.get(name, param.default or "") for name, param in params.items()}
    chosen = (
        n for n, p in params.items() if n in given and given[n] not in (p.default, *p.choices)
    )
    _check_file(document, params, _Values(actual, actual | dict.fromkeys(chosen, "1")), ".", 0)


def _check_file(
    document: LocatedValue, params: Mapping[str, Param], values: _Values, folder: str, depth: int
) -> None:
    top, theirs = document.mapping(), values.theirs
    for name in (name for name in theirs if params[name].type == "list"):
        values.actual[name] = theirs[name] = _worst_of(word_lists.split_at_commas(theirs[name]))
    sections = list(_sections(top))
    paths = (entry for keys in sections for key, entry in keys.items() if _is_path(key))
    files = (f"{{{name}}}" for name in theirs if params[name].type == "file")
    for text in (*(text for entry in paths for text in _texts(entry)), *files):
        path, harmless = _filled(text, values)
        if _count_escapes(path) > _count_escapes(harmless):
            raise OutsideDirectory(path, [name for name in theirs if name in names_in(text)])
    for keys in sections:
        if "conda" in keys:
            _check_conda(keys["conda"], theirs)
        if "use" in keys and theirs and depth < MAX_MODULE_DEPTH:
            _check_module(keys, values, folder, depth)


def _check_module(
    keys: Mapping[str, LocatedValue], values: _Values, folder: str, depth: int
) -> None:
    document = load_yaml(path := module_path(keys["use"], folder))
    params = declared_params(document, Problems())
    defaults = {name: param.default or "" for name, param in params.items()}
    inner = _Values(defaults, dict(defaults))
    if "with" in keys:
        for name, entry in keys["with"].mapping().items():
            if name in params:
                pairs = [_filled(text, values) for text in _texts(entry)]
                inner.actual[name], inner.harmless[name] = (
                    ",".join(p[at] for p in pairs) for at in (0, 1)
                )
    if inner.theirs:
        _check_file(document, params, inner, os.path.dirname(path), depth + 1)


def _filled(text: str, values: _Values) -> tuple[str, str]:
    actual = values.actual
    if ":split}" in text:
        actual = actual | {name: _worst_of(each.split()) for name, each in values.theirs.items()}
    return fill_in(text, actual), fill_in(text, values.harmless)


def _worst_of(words: list[str]) -> str:
    """Return one value that is at least as harmful in a path as any value of a list."""
    odd = next((word for word in words if not _PLAIN_NAME.fullmatch(word)), None)
    return "2" if odd is None else f"/../{odd}"


def _sections(top: dict[str, LocatedValue]) -> Iterator[dict[str, LocatedValue]]:
    for key in ("steps", "groups"):
        yield from (each.mapping() for each in top[key].mapping().values()) if key in top else ()
    if "defaults" in top:
        yield top["defaults"].mapping()
    yield {key: top[key] for key in top if key not in _TOP_KEYS_WITHOUT_OWN_PATHS}


def _is_path(key: str) -> bool:
    return key != "with" and may_be_path(key)  # The module shows what becomes of its values.


def _texts(entry: LocatedValue) -> Iterator[str]:
    if isinstance(entry.value, str):
        yield entry.value
        return
    for each in entry.value.values() if isinstance(entry.value, dict) else entry.listed():
        yield from _texts(each)


def _count_escapes(path: str) -> int:
    names = re.split("[/:]", path)  # In a mount, a colon ends the path.
    return path.startswith(("/", "~")) + path.count("://") + names.count("..")


def _check_conda(entry: LocatedValue, theirs: Mapping[str, str]) -> None:
    """Refuse values that could choose a channel, because packages run with the admin's rights."""
    for name in (name for text in _texts(entry) for name in names_in(text)):
        if not is_plain_word(theirs.get(name, "")):
            raise BadInput(
                f"conda uses the parameter {name}, so its value must be a single name or version, "
                f"and not {quoted(theirs[name], 200)}. Only an admin may give another value."
            )
