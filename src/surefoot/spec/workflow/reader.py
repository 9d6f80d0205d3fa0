"""Build a `Workflow` from what the user wrote, and collect every problem that is found."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from surefoot.errors import BadInput
from surefoot.spec import containers, paths, sources, units, urls
from surefoot.spec.batch import Publish, StepSpec, check_step_name, groups_of
from surefoot.spec.commands import Run
from surefoot.spec.conda import parse_conda
from surefoot.spec.files import FileEntry, Stage
from surefoot.spec.items import Range
from surefoot.spec.limits import MAX_JOBS_PER_BATCH
from surefoot.spec.located_tree import LocatedValue, Place, Problems
from surefoot.spec.placeholders import PlaceholderParser, names_in
from surefoot.spec.ranges import Frames
from surefoot.spec.settings import GROUP_KEYS, GroupLimits, Settings, check_settings
from surefoot.spec.sheets.options import SHEET_KEYS, SheetOptions, parse_options
from surefoot.spec.text import WORD_RULE, quoted, suggestion
from surefoot.spec.workflow.declaration import KeyKind
from surefoot.spec.workflow.keys import DEFAULT_SPEC, SETTING_KEYS, keys_of, parsed
from surefoot.spec.workflow.model import After, Glob, Workflow, WorkflowStep
from surefoot.spec.workflow.params import Param, read_params, values_of
from surefoot.spec.workflow.schema import WorkflowKeys
from surefoot.spec.workflow.validation import validated

Keys = Mapping[str, LocatedValue]
_EDGE_KEYS = ("after", "after_each", "after_previous", "after_any")
_NOTHING = LocatedValue(None, Place())


def declared_params(document: LocatedValue, problems: Problems) -> dict[str, Param]:
    top = (validated(document, WorkflowKeys, "the workflow", problems) or _NOTHING).mapping()
    return read_params(top.get("params", _NOTHING).mapping(), problems)


def read_workflow(
    document: LocatedValue,
    root: str,
    default_name: str,
    given: Mapping[str, str],
    overrides: Keys,
    problems: Problems,
) -> Workflow:
    """Read a workflow from `document`, with the parameter values in `given`.

    `overrides` come from command-line flags. Group limits and priority replace the batch's values,
    and the other overrides replace the workflow's `defaults`.
    """
    top = (validated(document, WorkflowKeys, "the workflow", problems) or _NOTHING).mapping()
    params = read_params(top.get("params", _NOTHING).mapping(), problems)
    reader = _StepReader(
        root, params, values_of(params, given, root, document.place, problems), problems
    )
    of_batch = (*GROUP_KEYS, "priority")
    top |= {key: entry for key, entry in overrides.items() if key in of_batch}
    defaults = _merged(top.get("defaults", _NOTHING).mapping(), overrides, of_batch)
    groups = {
        name: entry.mapping() for name, entry in top.get("groups", _NOTHING).mapping().items()
    }
    groups[""] = top

    workflow = Workflow(
        top["name"].text() if "name" in top else default_name, root, [], document.place
    )
    written = top.get("steps", _NOTHING).mapping()
    if "steps" in top and not written and not problems:
        problems.add(top["steps"].place, "the workflow has no steps.")
    for name, entry in written.items():
        inherited = dict(defaults)
        for group in groups_of(name):
            if priority := groups.get(group, {}).get("priority"):
                inherited["priority"] = priority
        if "image" not in defaults and "image" not in entry.mapping():
            # These defaults are meant for the workflow's other steps.
            inherited = {key: inherited[key] for key in inherited if key not in containers.KEYS}
        workflow.steps.append(reader.step(name, _merged(inherited, entry.mapping()), entry.place))
    known = {group for name in written for group in groups_of(name)} | {""}
    for name, keys in groups.items():
        if name not in known:
            hint = suggestion(name, sorted(known - {""}))
            problems.add(
                top["groups"].mapping()[name].place,
                f"no step is in the group {quoted(name)}. {hint}",
            )
        elif limits := reader.settings({key: keys[key] for key in GROUP_KEYS if key in keys}):
            workflow.groups[name] = GroupLimits(**limits)
    if (publish := top.get("publish", _NOTHING)).value == "ipfs":
        workflow.publish = Publish(urls.TO_IPFS + root.lstrip("/"))
    else:
        workflow.publish = reader.publish(publish.mapping())
    return workflow


def _merged(lower: Keys, upper: Keys, leaving: tuple[str, ...] = ()) -> dict[str, LocatedValue]:
    keys = {**lower, **{key: entry for key, entry in upper.items() if key not in leaving}}
    if "env" in lower and "env" in upper:
        keys["env"] = LocatedValue(
            lower["env"].mapping() | upper["env"].mapping(), upper["env"].place
        )
    return keys


def _stage(keys: Keys) -> Stage | None:
    if "stage" not in keys:
        return None
    return "link" if keys["stage"].text() == "link" else "copy"


class _MissingParameter(Exception):
    """Raised when a value uses a parameter whose own problem has already been reported."""


class _StepReader:
    """Reads a workflow's steps and settings, with the parameters' values filled in."""

    def __init__(
        self, root: str, params: Mapping[str, Param], values: dict[str, str], problems: Problems
    ) -> None:
        self._root = root
        self._params = params
        self._values = values
        self._problems = problems

    def step(self, name: str, keys: Keys, place: Place) -> WorkflowStep:
        subject, problems = f"step {quoted(name)}", self._problems
        step = WorkflowStep(
            StepSpec(name=name, run=""), place, run_place=keys.get("run", _NOTHING).place
        )
        with problems.at(place):
            check_step_name(name)
        written_settings = {key: keys[key] for key in SETTING_KEYS if key in keys}
        settings = Settings(**self.settings(written_settings))
        with problems.at(place, subject):
            check_settings(settings, str)
        run: Run = ""
        if written := keys.get("run"):
            is_argv = isinstance(written.value, list)
            run = tuple(word.text() for word in written.listed()) if is_argv else written.text()
        env = {key: each.text() for key, each in keys.get("env", _NOTHING).mapping().items()}
        inputs = self._files(keys.get("inputs", _NOTHING), step.input_places, subject)
        outputs = self._files(keys.get("outputs", _NOTHING), step.output_places, subject)
        for entry, where in zip(outputs, step.output_places, strict=True):
            if entry.partial:
                problems.add(
                    where,
                    f"{subject}: partial applies only to inputs. For an output that may be absent, "
                    "use optional.",
                )
            if entry.stage:
                problems.add(
                    where,
                    f"{subject}: stage applies only to inputs. To publish outputs as links, set "
                    "the mode in publish.",
                )
        setup = keys["setup"].text() if "setup" in keys else None
        texts = [*((run,) if isinstance(run, str) else run or ()), *env.values(), setup or ""]
        inputs += self._file_params(texts, inputs, step)
        each = keys.get("each", _NOTHING).mapping()
        step.spec = StepSpec(
            name=name,
            run=run,
            zipped=self._switch(each, "zip", False),
            env=env,
            settings=settings,
            params=dict.fromkeys(self._params, "0") | self._values,
            setup=setup,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            checkpoint=keys["checkpoint"].text() if "checkpoint" in keys else None,
            **self._switches(keys),
        )
        step.after = [
            After(key, target.text(), target.place)
            for key in _EDGE_KEYS
            for target in keys.get(key, _NOTHING).listed()
        ]
        texts.append(step.spec.checkpoint or "")
        texts += (entry.path for entry in inputs + outputs)
        used = {name for text in texts for name in names_in(text)}
        before = len(problems)
        try:
            self._sources(step, each, texts, subject)
            self._single_values(step, keys, subject)
            self._container(step, keys, subject)
            self._conda(step, keys, subject)
        except _MissingParameter:
            step.is_valid = False
        step.is_valid &= len(problems) == before and not used & self._without_value()
        step.is_valid &= written is not None
        return step

    def _switches(self, keys: Keys) -> dict[str, Any]:
        """Read the keys that are declared as `SWITCH`."""
        return {
            name: self._switch(keys, name, getattr(DEFAULT_SPEC, name))
            for name in keys_of(KeyKind.SWITCH)
        }

    def _single_values(self, step: WorkflowStep, keys: Keys, subject: str) -> None:
        """Read the keys that are declared as `VALUE`."""
        for name, key in keys_of(KeyKind.VALUE).items():
            if entry := keys.get(name):
                with self._problems.at(entry.place, subject):
                    value = key.value_of(self._with_params(entry), self._root)
                    step.spec = replace(step.spec, **{name: value})

    def _container(self, step: WorkflowStep, keys: Keys, subject: str) -> None:
        mounts = []
        for entry in keys.get("mounts", _NOTHING).listed():
            with self._problems.at(entry.place, subject):
                # Otherwise a member could make a registered workflow's mount writable.
                for name in names_in(entry.text()):
                    if ":" in self._values.get(name, ""):
                        raise BadInput(
                            f"a mount uses the parameter {name}, whose value has a colon."
                        )
                mounts.append(containers.parse_mount(self._with_params(entry), self._root))
        entrypoint: containers.Entrypoint = False
        if written := keys.get("entrypoint"):
            with self._problems.at(written.place, subject):
                if isinstance(written.value, list):
                    entrypoint = tuple(map(self._with_params, written.listed())) or False
                else:
                    entrypoint = containers.parse_entrypoint(self._with_params(written))
        step.spec = replace(step.spec, mounts=tuple(mounts), entrypoint=entrypoint)

    def _conda(self, step: WorkflowStep, keys: Keys, subject: str) -> None:
        if entry := keys.get("conda"):
            step.conda_place = entry.place
            with self._problems.at(entry.place, subject):
                texts = [self._with_params(each) for each in entry.listed()]
                written = texts[0] if isinstance(entry.value, str) else texts
                step.spec = replace(step.spec, conda=parse_conda(written, self._root))

    def _without_value(self) -> set[str]:
        return self._params.keys() - self._values.keys()

    def settings(self, keys: Keys) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, entry in keys.items():
            with self._problems.at(entry.place):
                try:
                    if isinstance(entry.value, dict):
                        words = [
                            f"{name}={self._with_params(each)}"
                            for name, each in entry.value.items()
                        ]
                    else:
                        words = [self._with_params(each) for each in entry.listed()]
                    text = ",".join(words) or "none"
                except _MissingParameter:
                    continue
                fields |= parsed({key: text}, str)
        return fields

    def publish(self, keys: Keys) -> Publish:
        to = None
        if written := keys.get("to"):
            with self._problems.at(written.place, "publish"):
                if not names_in(written.text()) & self._without_value():
                    text = self._with_params(written)
                    to = (
                        urls.bucket_folder(text)
                        if urls.is_url(text)
                        else os.path.realpath(self._resolved_path(written))
                    )
        is_link = "mode" in keys and keys["mode"].text() == "link"
        return Publish(None if to == self._root else to, "link" if is_link else "copy")

    def _with_params(self, entry: LocatedValue) -> str:
        """Substitute parameters in a value. Other placeholders have no values at this point."""
        if names_in(entry.text()) & self._without_value():
            raise _MissingParameter
        placeholders = PlaceholderParser((), tuple(self._values))
        parts = placeholders.split(entry.text())
        unknown = {part.name for part in parts if not isinstance(part, str)} - self._values.keys()
        if unknown := unknown | placeholders.undefined_names:
            raise BadInput(
                "this value can use only parameters. "
                f"{placeholders.undefined_message(min(unknown))}"
            )
        return "".join(p if isinstance(p, str) else p.text(self._values) for p in parts)

    def _resolved_path(self, entry: LocatedValue) -> str:
        """Resolve a path that is relative to the workflow.

        If the file is under the current directory, return the shorter relative path.
        """
        text = self._with_params(entry)
        if text == "-":
            return text
        whole = os.path.join(self._root, os.path.expanduser(text))
        return whole.removeprefix(os.getcwd() + "/")

    def _switch(self, keys: Keys, key: str, default: bool) -> bool:
        if key in keys and not names_in(keys[key].text()) & self._without_value():
            with self._problems.at(keys[key].place, key):
                return units.parse_switch(self._with_params(keys[key]))
        return default

    def _files(self, written: LocatedValue, places: list[Place], subject: str) -> list[FileEntry]:
        groups: Mapping[Any, LocatedValue] = (
            written.value if isinstance(written.value, dict) else {None: written}
        )
        entries = []
        for name, group in groups.items():
            if name is not None and not name.isidentifier():
                self._problems.add(
                    group.place, f"{subject}: the name {quoted(name)} must be {WORD_RULE}."
                )
            for each in group.listed():
                keys = {"path": each} if isinstance(each.value, str) else each.mapping()
                if "path" in keys:
                    sides = tuple(side.text() for side in keys.get("with", _NOTHING).listed())
                    optional = self._switch(keys, "optional", False)
                    partial = self._switch(keys, "partial", False)
                    path = os.path.expanduser(keys["path"].text())
                    entries.append(
                        FileEntry(
                            path,
                            name,
                            sides,
                            optional,
                            partial,
                            stage=_stage(keys),
                            temp=self._switch(keys, "temp", False),
                            publish=self._switch(keys, "publish", True),
                        )
                    )
                    places.append(each.place)
        return entries

    def _file_params(
        self, texts: list[str], inputs: list[FileEntry], step: WorkflowStep
    ) -> list[FileEntry]:
        """Return an input for each non-empty file parameter that a command uses."""
        implied = []
        for name in sorted({name for text in texts for name in names_in(text)}):
            is_file = self._values.get(name) and self._params[name].type == "file"
            if is_file and not any(entry.path == f"{{{name}}}" for entry in inputs):
                implied.append(FileEntry(f"{{{name}}}", implied=True))
                step.input_places.append(self._params[name].place)
        return implied

    def _sheet_options(self, each: Keys, subject: str) -> SheetOptions | None:
        """Parse the sheet options. If a key is invalid, report it at its line and return None."""
        stated = [key for key in SHEET_KEYS if key in each]
        written = {}
        for key in stated:
            with self._problems.at(each[key].place, subject):
                text = self._with_params(each[key])
                parse_options({key: text})
                written[key] = text
        return parse_options(written) if len(written) == len(stated) else None

    def _sources(self, step: WorkflowStep, each: Keys, texts: list[str], subject: str) -> None:
        needs = {"chunk": "range", "null": "lines", **dict.fromkeys(("by", *SHEET_KEYS), "sheet")}
        for key, needed in needs.items():
            if key in each and needed not in each:
                self._problems.add(
                    each[key].place, f"{subject}: {key} can be used only together with {needed}."
                )
        for key, entry in each.items():
            with self._problems.at(entry.place, subject):
                if key in ("sheet", "lines"):
                    step.source_files.append((self._resolved_path(entry), entry.place))
                if key == "range":
                    Frames(text := self._with_params(entry))
                    size = self._with_params(each["chunk"]) if "chunk" in each else None
                    chunk = (
                        None if size is None else units.parse_integer(size, 1, MAX_JOBS_PER_BATCH)
                    )
                    step.sources.append(Range(text, chunk))
                elif key == "glob":
                    pattern = os.path.expanduser(self._with_params(entry))
                    # A path outside the project directory is fine as an item. It is an error
                    # only as an input.
                    is_outside = pattern.startswith("../")
                    step.sources.append(
                        Glob(pattern if is_outside else paths.normalize(pattern), entry.place)
                    )
                elif key == "lines":
                    null = self._switch(each, "null", False)
                    step.sources.append(sources.read_lines(self._resolved_path(entry), null))
                elif key == "sheet" and (options := self._sheet_options(each, subject)):
                    from surefoot.spec.sheets.reader import read_sheet

                    by = [self._with_params(name) for name in each.get("by", _NOTHING).listed()]
                    wanted = {n for text in texts for n in names_in(text)} - self._params.keys()
                    path = self._resolved_path(entry)
                    step.sources.append(read_sheet(path, wanted, by, options, texts))
                elif key == "values":
                    for name, listed in entry.mapping().items():
                        values = [self._with_params(value) for value in listed.listed()]
                        step.sources.append(sources.listed_values(name, values))
