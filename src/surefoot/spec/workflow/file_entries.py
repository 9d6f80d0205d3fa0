"""Read a step's `inputs` and `outputs`."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from surefoot.spec.files import FileEntry, Stage
from surefoot.spec.located_tree import LocatedValue, Place, Problems
from surefoot.spec.text import WORD_RULE, quoted
from surefoot.spec.workflow.scope import NOTHING, Keys, Scope
from surefoot.spec.workflow.templates import StepTemplates

_ONLY_FOR_INPUTS = {
    "partial": " For an output that may be absent, use optional.",
    "stage": " To publish outputs as links, set the mode in publish.",
    "first_of": "",
}
_ONLY_FOR_OUTPUTS = {"temp": "", "publish": ""}


def named_entries(written: LocatedValue) -> Iterator[tuple[str | None, LocatedValue]]:
    groups: Mapping[Any, LocatedValue] = (
        written.value if isinstance(written.value, dict) else {None: written}
    )
    return ((name, each) for name, group in groups.items() for each in group.listed())


def keys_of_entry(entry: LocatedValue) -> Keys:
    return {"path": entry} if isinstance(entry.value, str) else entry.mapping()


class FileEntries:
    """Reads the files that one step declares."""

    def __init__(
        self, scope: Scope, templates: StepTemplates, subject: str, problems: Problems
    ) -> None:
        self._scope = scope
        self._templates = templates
        self._subject = subject
        self._problems = problems

    def read(self, written: LocatedValue, are_outputs: bool) -> list[tuple[FileEntry, Place]]:
        found: list[tuple[FileEntry, Place]] = []
        for name, each in named_entries(written):
            keys = keys_of_entry(each)
            self._check(name, keys, each.place, are_outputs)
            choice = len(found) if "first_of" in keys else None
            for one in keys["first_of"].listed() if "first_of" in keys else [each]:
                if "path" in (own := {**keys, **keys_of_entry(one)}):
                    found.append((self._entry(name, own, choice), one.place))
        return found

    def _check(self, name: str | None, keys: Keys, place: Place, is_output: bool) -> None:
        def report(problem: str) -> None:
            self._problems.add(place, f"{self._subject}: {problem}")

        if name == "first_of":
            report(
                "first_of is one input, so give it a name or put it in a list: [{first_of: ...}]."
            )
        elif name is not None and not name.isidentifier():
            report(f"the name {quoted(name)} must be {WORD_RULE}.")
        for key, advice in (_ONLY_FOR_INPUTS if is_output else _ONLY_FOR_OUTPUTS).items():
            if key in keys and (key, keys[key].value) != ("partial", "false"):
                report(f"{key} applies only to {'inputs' if is_output else 'outputs'}.{advice}")
        if "first_of" in keys and len(keys["first_of"].listed()) < 2:
            report("first_of needs a list of at least two paths.")

    def _entry(self, name: str | None, keys: Keys, choice: int | None) -> FileEntry:
        def switch(key: str, default: bool = False) -> bool:
            return self._scope.switch(keys, key, default, self._problems)

        return FileEntry(
            os.path.expanduser(self._templates.text(keys["path"])),
            name,
            tuple(side.text() for side in keys.get("with", NOTHING).listed()),
            switch("optional"),
            switch("partial"),
            stage=_stage(keys),
            choice=choice,
            temp=switch("temp"),
            publish=switch("publish", True),
        )


def _stage(keys: Keys) -> Stage | None:
    if "stage" not in keys:
        return None
    return "link" if keys["stage"].text() == "link" else "copy"
