"""Convert the jobs and dependencies of an OpenCue spec to a workflow.

Each unsupported feature is rejected with an error that names it.
"""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from surefoot.bridges.opencue import layers
from surefoot.bridges.opencue.elements import Element, read_xml
from surefoot.errors import BadInput
from surefoot.spec.located_tree import LocatedValue, Place, Problems, from_python
from surefoot.spec.ranges import Frames
from surefoot.spec.text import quoted, suggestion

_OF_SPEC = ("facility", "dept", "show", "shot", "user", "email", "uid", "job", "depends")
_OF_JOB = ("paused", "priority", "maxretries", "maxcores", "autoeat", "os", "dept", "env", "layers")
_OF_DEPEND = ("depjob", "deplayer", "depframe", "onjob", "onlayer", "onframe")
_SWITCHES = {
    "paused": "Use surefoot pause.",
    "autoeat": "Convert the file to a workflow, and use after_any there.",
}
_BY_ITEM = {"FRAME_BY_FRAME": "after_each", "PREVIOUS_FRAME": "after_previous"}
_DEFAULT_RETRIES = 1


class ConvertedStep(NamedTuple):
    """The step keys for one OpenCue layer, and the layer's location in the XML."""

    keys: dict[str, Any]
    place: Place


def _is_true(text: str) -> bool:
    return text.lower() in ("true", "1", "yes")


def _word(name: str) -> str:
    return re.sub(r"\.|^(?=[\d-])", "_", name)


def _name_of(element: Element) -> str:
    """Return an element's validated name. Names are inserted into commands without quoting."""
    if not re.fullmatch(r"[\w.-]+", name := element.attributes.get("name", ""), re.ASCII):
        raise BadInput(f"the name {quoted(name)} may contain only letters, digits, dots, - and _.")
    return name


class _Converter:
    def __init__(self, spec: Element, problems: Problems) -> None:
        self.top: dict[str, Any] = {}
        self.steps: dict[str, ConvertedStep] = {}
        self._spec = spec
        self._problems = problems
        self._layers: dict[str, dict[str, str]] = {}
        """The name of each step, by OpenCue job and then by layer."""
        self._check_tags(spec, _OF_SPEC)
        if not (jobs := spec.all("job")):
            problems.add(spec.place, "the <spec> has no <job>.")
        for job in jobs:
            with problems.at(job.place, "<job>"):
                self._job(job, is_alone=len(jobs) == 1)
        if not problems:
            for depend in spec.all("depends", "depend"):
                self._check_tags(depend, _OF_DEPEND)
                with problems.at(depend.place, f"the dependency {depend.attributes.get('type')}"):
                    self._depend(depend)

    def _check_tags(self, element: Element, known: Collection[str]) -> None:
        seen = set()
        for child in element.children:
            if child.tag not in known:
                self._problems.add(child.place, f"<{child.tag}> is not supported.")
            elif child.tag in seen and child.tag != "job":
                self._problems.add(child.place, f"<{child.tag}> is given twice.")
            seen.add(child.tag)

    def _job(self, job: Element, is_alone: bool) -> None:
        self._check_tags(job, _OF_JOB)
        for tag, advice in _SWITCHES.items():
            if _is_true(job.text(tag)):
                self._problems.add(job.all(tag)[0].place, f"<{tag}> is not supported. {advice}")
        name, (show, shot, user) = _name_of(job), map(self._spec.text, ("show", "shot", "user"))
        if name.lower() in self._layers:
            raise BadInput(f"another job is also named {name}.")
        prefix = re.sub(r"[^\w.-]", "_", f"{show}-{shot}-{user}_", flags=re.ASCII).lower()
        full_name = prefix + name.lower().removeprefix(prefix)
        inherited = {"CUE_SHOW": show, "CUE_SHOT": shot, "CUE_USER": user} | layers.variables(job)
        own = self._layers[name.lower()] = self._layers[full_name] = {}
        if not (listed := job.all("layers", "layer")):
            raise BadInput("the job has no <layer>.")
        for layer in listed:
            self._check_tags(layer, layers.KNOWN)
            with self._problems.at(
                layer.place, f"layer {quoted(layer.attributes.get('name', ''))}"
            ):
                step = (f"{_word(name)}." if not is_alone else "") + _word(_name_of(layer))
                if step in self.steps:
                    raise BadInput("another layer has the same name.")
                keys = layers.step_keys(layer, full_name, inherited)
                if retries := layers.integer_of(job, "maxretries", _DEFAULT_RETRIES):
                    keys["retries"] = retries
                if system := job.text("os"):
                    keys["labels"] = keys.get("labels", {}) | {"os": system}
                own[_name_of(layer).lower()], self.steps[step] = (
                    step,
                    ConvertedStep(keys, layer.place),
                )
        for step in own.values():
            if self.steps[step].keys.get("always"):
                others = [each for each in own.values() if not self.steps[each].keys.get("always")]
                self._wait(step, "after_any", others)
        limits = self._limits(job, listed)
        if is_alone:
            self.top = {"name": name, **limits}
        elif limits:
            self.top.setdefault("groups", {})[_word(name)] = limits

    def _limits(self, job: Element, listed: list[Element]) -> dict[str, int]:
        limits = {"priority": layers.integer_of(job, "priority")}
        if job.text("maxcores") and not self._problems:
            widest = max(map(layers.cores_of, listed))
            limits["max_parallel"] = max(1, int(layers.cores_of(job, "maxcores") // widest))
        return {key: value for key, value in limits.items() if value}

    def _wait(self, step: str, key: str, targets: list[str]) -> None:
        keys = self.steps[step].keys
        keys[key] = list(dict.fromkeys((*keys.get(key, ()), *targets)))

    def _side(self, depend: Element, side: str, level: str) -> list[str]:
        """Return the steps, or the one job of a step, that one side of a dependency refers to."""
        name, frame = depend.text(f"{side}job"), depend.text(f"{side}frame")
        if (own := self._layers.get(name.lower())) is None:
            raise BadInput(
                f"the job {quoted(name)} is not in this file. To wait for another batch, use run "
                "--after BATCH."
            )
        if level == "JOB":
            return [step for step in own.values() if not self.steps[step].keys.get("always")]
        layer, number = depend.text(f"{side}layer"), None
        if level != "LAYER":
            if not (found := re.fullmatch(r"(-?[0-9]{1,15})-(.+)", frame)):
                raise BadInput(f"<{side}frame> {quoted(frame)} must be like 0001-render.")
            number, layer = int(found[1]), found[2]
        if layer.lower() not in own:
            raise BadInput(f"there is no layer {quoted(layer)}. {suggestion(layer, own)}")
        return [own[layer.lower()] + ("" if number is None else f"/{number}")]

    def _depend(self, depend: Element) -> None:
        kind = depend.attributes.get("type", "").upper()
        found = re.fullmatch("(JOB|LAYER|FRAME)_ON_(JOB|LAYER|FRAME|SIM_FRAME)", kind)
        if kind == "LAYER_ON_ANY" or _is_true(depend.attributes.get("anyframe", "")):
            raise BadInput("waiting for any one frame of a layer is not supported.")
        if not found and kind not in _BY_ITEM:
            raise BadInput("this type of dependency is not supported.")
        waiter, awaited = found.groups() if found else ("LAYER", "LAYER")
        for each in self._side(depend, "dep", waiter):
            step, is_frame, _ = each.partition("/")
            source = self.steps[step].keys["each"]
            if is_frame and Frames(source["range"], source.get("chunk", 1)).count > 1:
                raise BadInput(
                    "a single frame cannot have a dependency if its layer has other frames. Put "
                    "the frame in a layer of its own."
                )
            self._wait(step, _BY_ITEM.get(kind, "after"), self._side(depend, "on", awaited))


def convert(path: str) -> tuple[dict[str, Any], LocatedValue]:
    """Convert an XML file to a workflow, as plain values and as entries with XML line numbers."""
    if (spec := read_xml(path)).tag != "spec":
        raise BadInput(f"{spec.place}: the root element must be <spec>, and not <{spec.tag}>.")
    found = _Converter(spec, problems := Problems())
    problems.raise_any()
    steps = {name: from_python(*step) for name, step in found.steps.items()}
    entries = from_python(found.top, spec.place).mapping() | {
        "steps": LocatedValue(steps, spec.place)
    }
    plain = found.top | {"steps": {name: step.keys for name, step in found.steps.items()}}
    return plain, LocatedValue(entries, spec.place)
