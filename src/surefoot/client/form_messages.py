"""Reword the errors and warnings of planning for someone who sees only a form.

That person knows the form's fields and the names of the files that they chose. They have no flags,
and they cannot see or edit the workflow's file.
"""

import os
import re
from collections.abc import Iterator, Mapping

from surefoot.errors import BadInput
from surefoot.protocol.workflows import FormMessage
from surefoot.spec.form_paths import upload_name
from surefoot.spec.sources import Rows
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Workflow
from surefoot.spec.workflow.params import Param

_SETTING = re.compile(r"\b([Ss])et (?=[a-z_]+: |it under env:)")
_FLAG = re.compile(r" \(--[a-z][^()]*\)|,? or (?:use|with) (?:agent )?--[a-z][^.]*(?=\.)")
_NEAR_MISS = re.compile(r"\{(\w+)\} is not defined\. Did you mean \{(\w+)\}\?")
_ABOUT_PARAMETER = re.compile(r'parameter "(\w+)": ')


def problems_with_values(
    params: Mapping[str, Param], given: Mapping[str, str]
) -> list[FormMessage]:
    """List the fields that are required but have no value, and those whose value is not valid."""
    problems = []
    for name, param in params.items():
        if name in given:
            try:
                param.accepted(given[name])
            except BadInput as error:
                text = str(error) if given[name] else _request_for_value(param)
                problems.append(FormMessage(text, name))
        elif param.default is None:
            problems.append(FormMessage(_request_for_value(param), name))
    return problems


def _request_for_value(param: Param) -> str:
    if param.type == "file":
        return "Choose a file to upload, or enter a path."
    if param.choices and param.type != "list":
        return "Choose one of the values."
    return "Enter a number." if param.type in ("int", "float") else "Enter a value."


def blamed_on_sheet(text: str, workflow: Workflow) -> str:
    """Turn a misspelled placeholder into a misspelled column, which is what a member can change."""
    if near_miss := _NEAR_MISS.search(text):
        needed, found = near_miss.groups()
        for source in (source for step in workflow.steps for source in step.sources):
            if isinstance(source, Rows) and source.unit == "row" and found in source.columns:
                return (
                    f"{source.origin} has no column {quoted(needed)}, which the workflow needs, "
                    f"but it has a column {quoted(found)}. Is that name misspelled?"
                )
    return text


def undeclared_read_warnings(workflow: Workflow) -> Iterator[str]:
    """Warn of steps that look for outputs in the workflow's directory, when they go elsewhere."""
    paths = (entry.path for step in workflow.steps for entry in step.spec.outputs)
    fixed_parts = {max(re.split(r"\{[^}]*\}", path), key=len) for path in paths} - {""}
    for step in workflow.steps:
        if step.after and not step.spec.has_files:
            command = " ".join(step.spec.command_texts())
            if any(part in command for part in fixed_parts):
                yield (
                    f"step {quoted(step.spec.name)} seems to read outputs that it does not declare "
                    "as inputs. This run's outputs go to a folder of their own, so the step could "
                    "read those of another run. Ask the workflow's author to declare the inputs."
                )


def reworded(text: str, root: str, files: Mapping[str, str]) -> FormMessage:
    """`root` is the workflow's directory, and `files` has the values of its `file` parameters."""
    field = None
    if about := _ABOUT_PARAMETER.match(text):
        field, text = about[1], text[about.end() :]
    if root != "/":
        text = text.replace(os.path.join(root, ""), "")
    for name, path in files.items():
        if path and _mentions(text, os.path.normpath(path)):
            field = field or name
            text = text.replace(path, upload_name(path) or path)
    text = _SETTING.sub(_ask_the_author, _FLAG.sub("", text))
    return FormMessage(text, field)


def _mentions(text: str, path: str) -> bool:
    # A name such as "reads" is also a word, so it needs the punctuation that follows a file's name.
    end = r"(?![\w/-]|\.\w)" if re.search(r"[./]", path) else r'(?=[:,"])'
    return re.search(rf"(?<![\w./-]){re.escape(path)}{end}", text) is not None


def _ask_the_author(setting: re.Match[str]) -> str:
    return f"{'Ask' if setting[1] == 'S' else 'ask'} the workflow's author to set "
