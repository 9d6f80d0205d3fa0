"""Change a workflow for one run without editing it: profiles, `--set` and files of parameters."""

import os
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from surefoot.errors import BadInput
from surefoot.spec import word_lists
from surefoot.spec.batch_checks import groups_of
from surefoot.spec.located_tree import LocatedValue, Place, Problems, from_python
from surefoot.spec.text import quoted, suggestion
from surefoot.spec.workflow.modules import merged
from surefoot.spec.workflow.params import Param
from surefoot.spec.workflow.schema import ProfileKeys, StepChanges
from surefoot.spec.workflow.scope import NOTHING, Keys
from surefoot.spec.workflow.validation import validated

_YAML_ENDINGS = (".yaml", ".yml", ".json")
_WITH_NAMES = ("env", "labels", "limits")


class RunChoices(msgspec.Struct, frozen=True):
    """What the user chose for one run, apart from parameters and flags."""

    folder: str | None = None
    """The directory of the workflow's file, if it is not the project directory."""
    profiles: Sequence[str] = ()
    changes: Sequence[str] = ()
    """Each is written `STEP.KEY=VALUE`."""
    params_files: Sequence[str] = ()


class _Change(NamedTuple):
    pattern: str
    entry: LocatedValue


class Overrides:
    """The keys from the chosen profiles and from `--set`, in the order in which they apply."""

    def __init__(self, top: Keys, choices: RunChoices, problems: Problems) -> None:
        self.defaults: Keys = {}
        self.params: dict[str, LocatedValue] = {}
        self._changes: list[_Change] = []
        self._unused: dict[str, Place] = {}
        self._problems = problems
        for name in choices.profiles:
            with problems.at(Place("--profile")):
                profile = self._profile(name, top.get("profiles", NOTHING).mapping())
                self.defaults = merged(self.defaults, profile.get("defaults", NOTHING).mapping())
                self.params |= profile.get("params", NOTHING).mapping()
                self._changes += map(_Change._make, profile.get("steps", NOTHING).mapping().items())
        for text in choices.changes:
            with problems.at(place := Place(f"--set {text}")):
                pattern, keys = _parsed(text)
                written = validated(from_python(keys, place), StepChanges, "a step", problems)
                self._changes.append(_Change(pattern, written or NOTHING))
        self._unused = {change.pattern: change.entry.place for change in self._changes}

    def _profile(self, name: str, written: Keys) -> Keys:
        if name in written:
            return written[name].mapping()
        if not name.lower().endswith(_YAML_ENDINGS):
            hint = suggestion(name, written) if written else "The workflow has no profiles."
            raise BadInput(f"there is no profile {quoted(name)}. {hint}")
        from surefoot.spec.yaml_file import load_yaml  # YAML is slow to import.

        document = load_yaml(name, self._problems)
        return (
            validated(document, ProfileKeys, "the profile", self._problems) or NOTHING
        ).mapping()

    def applied_to(self, step: str, keys: Keys) -> Keys:
        for pattern, entry in self._changes:
            if any(fnmatchcase(group, pattern) for group in groups_of(step)[1:]):
                keys = merged(keys, entry.mapping())
                self._unused.pop(pattern, None)
        return keys

    def report_unused(self, steps: Sequence[str]) -> None:
        for pattern, place in self._unused.items():
            self._problems.add(
                place, f"no step matches {quoted(pattern)}. {suggestion(pattern, steps)}"
            )


def _parsed(text: str) -> tuple[str, Mapping[str, object]]:
    target, equals, value = text.partition("=")
    *steps, key = target.split(".")
    if not equals or not steps:
        raise BadInput("write a step, a key and a value, like align.memory=8G or 'align.*.cpus=4'.")
    if len(steps) > 1 and steps[-1] in _WITH_NAMES:
        return ".".join(steps[:-1]), {steps[-1]: {key: value}}
    return ".".join(steps), {key: value}


def read_params_file(path: str, params: Mapping[str, Param], problems: Problems) -> Keys:
    """Read the values in a YAML or JSON file. Its relative paths start at its own directory."""
    from surefoot.spec.yaml_file import load_yaml  # YAML is slow to import.

    written = load_yaml(path, problems, has_nulls=True).mapping()
    for name, (value, place) in written.items():
        is_file = name in params and params[name].type == "file"
        if is_file and isinstance(value, str) and value and "://" not in value:
            whole = os.path.join(os.path.dirname(os.path.abspath(path)), os.path.expanduser(value))
            written[name] = LocatedValue(whole, place)
    return written


def as_typed(entry: LocatedValue, param: Param) -> str:
    """Return a parameter's value from YAML in the form that `-p` takes."""
    if isinstance(entry.value, str):
        is_list = param.type == "list"
        return re.sub(r"(?<!\\), +", ",", entry.value) if is_list else entry.value
    if param.type == "list" and isinstance(entry.value, list):
        return word_lists.joined_with_commas(each.text() for each in entry.value)
    if entry.value is None:
        raise BadInput(
            'the value is empty or null. Remove it to keep the default, or write "" for blank text.'
        )
    raise BadInput(f"the value must be {'a list' if param.type == 'list' else 'a single value'}.")
