"""List a workflow's steps, with the steps of each module that it uses in their place."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec.batch_checks import check_step_name, groups_of
from surefoot.spec.limits import MAX_MODULE_DEPTH, MAX_STEPS_PER_BATCH
from surefoot.spec.located_tree import LocatedValue, Place, Problems
from surefoot.spec.placeholders import names_in
from surefoot.spec.settings import GROUP_KEYS
from surefoot.spec.text import quoted, suggestion
from surefoot.spec.workflow.params import Param, read_params
from surefoot.spec.workflow.schema import WorkflowKeys
from surefoot.spec.workflow.scope import NOTHING, Keys, MissingParameter, Scope
from surefoot.spec.workflow.validation import validated

EDGE_KEYS = ("after", "after_each", "after_previous", "after_any")
_OF_EVERY_STEP = ("when", *EDGE_KEYS)
_OF_GROUPS = (*GROUP_KEYS, "priority")


class WrittenStep(NamedTuple):
    """A step as its file has it, with what it inherits."""

    name: str
    entry: LocatedValue
    scope: Scope
    defaults: Keys
    of_users: tuple[Keys, ...]
    """The keys beside each `use` that led to the step. Their conditions and dependencies add up."""


def merged(lower: Keys, upper: Keys, leaving: tuple[str, ...] = ()) -> dict[str, LocatedValue]:
    keys = {**lower, **{key: entry for key, entry in upper.items() if key not in leaving}}
    if "env" in lower and "env" in upper:
        variables = lower["env"].mapping() | upper["env"].mapping()
        keys["env"] = LocatedValue(variables, upper["env"].place)
    return keys


def top_keys(document: LocatedValue, problems: Problems) -> dict[str, LocatedValue]:
    return (validated(document, WorkflowKeys, "the workflow", problems) or NOTHING).mapping()


def module_path(use: LocatedValue, folder: str) -> str:
    if names_in(use.text()):
        raise BadInput("use cannot have placeholders. To choose between modules, give each a when.")
    path = os.path.normpath(os.path.join(folder, os.path.expanduser(use.text())))
    return path.removeprefix(os.getcwd() + "/")


class Modules:
    """Follows `use` from one workflow file to the next."""

    def __init__(self, problems: Problems) -> None:
        self.groups: dict[str, tuple[Keys, Scope, Place]] = {}
        """The keys of each group that has any, by its full name."""
        self.files: list[str] = []
        """The absolute paths of the modules."""
        self._problems = problems
        self._read: dict[str, tuple[Place, Keys]] = {}
        self._count = 0

    def steps(
        self, top: Keys, scope: Scope, inherited: Keys, of_users: tuple[Keys, ...] = ()
    ) -> Iterator[WrittenStep]:
        defaults = merged(inherited, top.get("defaults", NOTHING).mapping())
        for keys in of_users:
            defaults = merged(defaults, keys, ("use", "with", *_OF_EVERY_STEP, *_OF_GROUPS))
        for name, entry in top.get("groups", NOTHING).mapping().items():
            self._add_group(scope.prefix + name, entry.mapping(), scope, entry.place)
        for name, entry in top.get("steps", NOTHING).mapping().items():
            self._count += 1
            if "use" not in entry.mapping():
                yield WrittenStep(scope.prefix + name, entry, scope, defaults, of_users)
                continue
            found: list[WrittenStep] = []
            with self._problems.at(entry.mapping()["use"].place, f"step {quoted(name)}"):
                check_step_name(scope.prefix + name)
                found += self._use(scope.prefix + name, entry, scope, defaults, of_users)
            yield from found

    def _add_group(self, name: str, keys: Keys, scope: Scope, place: Place) -> None:
        """The workflow that uses a module is read first, and its limits win over the module's."""
        earlier = self.groups[name][0] if name in self.groups else {}
        if keys := {key: each for key, each in keys.items() if key in _OF_GROUPS}:
            self.groups[name] = {**keys, **earlier}, scope, place

    def _use(
        self,
        name: str,
        entry: LocatedValue,
        user: Scope,
        defaults: Keys,
        of_users: tuple[Keys, ...],
    ) -> Iterator[WrittenStep]:
        keys = entry.mapping()
        path = module_path(keys["use"], user.folder)
        self._refuse_cycle(path, user)
        if path not in self._read:
            from surefoot.spec.yaml_file import load_yaml  # YAML is slow to import.

            document = load_yaml(path, self._problems)
            self._read[path] = document.place, top_keys(document, self._problems)
            self.files.append(os.path.abspath(path))
        place, top = self._read[path]
        folder = os.path.realpath(os.path.dirname(path))
        params = read_params(top.get("params", NOTHING).mapping(), self._problems)
        values = self._values(name, params, entry, user, Scope(user.root, folder, {}, {}).here)
        scope = Scope(
            user.root, folder, params, values, file=place.file, prefix=f"{name}.", parent=user
        )
        self._add_group(name, merged(top, keys), scope, entry.place)
        yield from self.steps(top, scope, defaults, (keys, *of_users))

    def _refuse_cycle(self, path: str, user: Scope) -> None:
        chain, scope = [path], user
        while True:
            chain.insert(0, scope.file)
            if os.path.realpath(scope.file) == os.path.realpath(path):
                raise BadInput(f"the modules use each other in a cycle: {' -> '.join(chain)}.")
            if scope.parent is None:
                break
            scope = scope.parent
        if user.depth >= MAX_MODULE_DEPTH:
            raise BadInput(f"modules are nested more than {MAX_MODULE_DEPTH} deep.")
        if self._count > MAX_STEPS_PER_BATCH:
            raise BadInput(f"the modules add up to more than {MAX_STEPS_PER_BATCH:,} steps.")

    def _values(
        self, name: str, params: Mapping[str, Param], entry: LocatedValue, user: Scope, here: str
    ) -> dict[str, str]:
        """Return the values of a module's parameters. A parameter with a problem is left out."""
        given, subject = entry.mapping().get("with", NOTHING).mapping(), f"step {quoted(name)}"
        for key in given.keys() - params.keys():
            hint = suggestion(key, params) if params else "It has no parameters."
            message = f"{subject}: the module has no parameter {quoted(key)}. {hint}"
            self._problems.add(given[key].place, message)
        values = {}
        for key, param in params.items():
            place = given[key].place if key in given else entry.place
            with self._problems.at(place, f"{subject}, parameter {quoted(key)}"):
                try:
                    values[key] = _value(param, given.get(key), user, here)
                except MissingParameter:
                    continue
        return values

    def check_groups(self, steps: list[WrittenStep]) -> None:
        known = {group for step in steps for group in groups_of(step.name)}
        for name, (_, _, place) in list(self.groups.items()):
            if name and name not in known:
                hint = suggestion(name, sorted(known - {""}))
                self._problems.add(place, f"no step is in the group {quoted(name)}. {hint}")
                del self.groups[name]


def _value(param: Param, given: LocatedValue | None, user: Scope, here: str) -> str:
    if given is None:
        if param.default is None:
            about = f" ({param.help})" if param.help else ""
            raise BadInput(
                f"a value is required{about}, because {param.place} gives no default. Set it "
                "under with."
            )
        return param.default_value(here)
    if param.type != "list" and user.is_list(given):
        raise BadInput("the value is a list, but the module takes one value.")
    return param.stored(param.accepted(user.as_typed(given)))
