"""Collect the parameters that the templates of one step use, such as its command and its paths."""

import os
import re
from collections.abc import Iterator, Sequence

from surefoot.spec.files import FileEntry
from surefoot.spec.located_tree import LocatedValue, Place
from surefoot.spec.paths import PIPELINE_FOLDER, is_within
from surefoot.spec.placeholders import RETURNS, names_in, renamed
from surefoot.spec.workflow.scope import HERE, Scope

_AFTER_HERE = r"((?:/[\w.+@-]+)*)(/?[{*?$[]|/)?"


class StepTemplates:
    """Gives a step one set of parameters, although its templates come from several files.

    A template from an outer file gets new names for that file's parameters.
    """

    def __init__(self, scope: Scope, aliases: dict[str, str] | None) -> None:
        """`aliases` is given for a step whose jobs get their own directories.

        A pipeline's folder outside the project is staged there under a fixed relative name, so that
        remote nodes get its scripts, and the cache does not depend on where it is installed.
        """
        self.params = dict.fromkeys(scope.params, "0") | dict(scope.values)
        self.lists: set[str] = set()
        self.lacks_a_value = False
        self._scope = scope
        self._aliases = aliases
        self._files: dict[str, Place] = {}
        self._folders: dict[str, Place] = {}

    def text(self, entry: LocatedValue) -> str:
        scope, text, new_names = self._scope.of(entry), entry.text(), {}
        for name in names_in(text):
            own = name if scope is self._scope else f"_{scope.depth}_{name}"
            if name in scope.params:
                new_names[name], self.params[own] = own, scope.values.get(name, "0")
                self.lacks_a_value |= name in scope.without_value
                if name in scope.lists:
                    self.lists.add(own)
                if scope.params[name].type == "file" and scope.values.get(name):
                    self._files[own] = scope.params[name].place
            elif name == HERE:
                new_names[name], self.params[own] = own, self._here(scope)
                self._folders[own] = entry.place
            elif name == RETURNS and scope.prefix:
                new_names[name] = f"{RETURNS}.{scope.prefix[:-1]}"
        return renamed(text, new_names)

    def give_way_to(self, columns: Sequence[str]) -> None:
        """Let a column that is named `here` keep its meaning."""
        if HERE in columns and HERE in self._folders:
            del self.params[HERE], self._folders[HERE]

    def _here(self, scope: Scope) -> str:
        if self._aliases is None or not scope.here.startswith("/"):
            return scope.here
        top = scope.outermost.folder
        base = top if is_within(scope.folder, top) else scope.folder
        if base not in self._aliases.values():
            number = f"-{len(self._aliases) + 1}" if self._aliases else ""
            self._aliases[PIPELINE_FOLDER + number] = base
        alias = next(name for name, folder in self._aliases.items() if folder == base)
        return os.path.normpath(os.path.join(alias, os.path.relpath(scope.folder, base)))

    def implied_inputs(self, commands: Sequence[str]) -> Iterator[tuple[FileEntry, Place]]:
        """Yield an input for each file parameter, and each path under `{here}`, in the commands."""
        used = {name for text in commands for name in names_in(text)}
        for name in sorted(used & self._files.keys()):
            yield FileEntry(f"{{{name}}}", implied=True), self._files[name]
        for name in sorted(used & self._folders.keys()):
            found = re.findall(rf"(?<![${{])\{{{name}\}}{_AFTER_HERE}", "\n".join(commands))
            for path, rest in dict.fromkeys(found):
                if rest and not rest.startswith("/"):  # Only the start of a file's name is known.
                    path = path.rpartition("/")[0]
                if path or self.params[name] != ".":
                    yield FileEntry(f"{{{name}}}{path}", implied=True), self._folders[name]
