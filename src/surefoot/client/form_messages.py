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
from surefoot.spec.placeholders import names_in
from surefoot.spec.sources import Rows
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Workflow
from surefoot.spec.workflow.params import Param

_SETTING = re.compile(r"\b([Ss])et (?=[a-z_]+: |it under env:)")
_FLAG = re.compile(r" \(--[a-z][^()]*\)|,? or (?:use|with) (?:agent )?--[a-z][^.]*(?=\.)")
_UNDEFINED = re.compile(r"\{(\w+)\} is not defined\.(?: Did you mean \{(\w+)\}\?)?")
_ADVICE_FOR_MEMBERS = {
    r"Set encoding: .* if that text looks right\. .*": (
        "If that text looks right, you can ignore this warning. Otherwise save the sheet as UTF-8."
    ),
    r"Use a placeholder to give each job its own path\.": "Look for a value that is given twice.",
}
_COLUMNS_NAMED = 20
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
    """Turn an undefined placeholder into a missing column, which is what a member can change."""
    if not (undefined := _UNDEFINED.search(text)):
        return text
    needed, similar = undefined.groups()
    if sheet := next(_sheets_without(needed, workflow), None):
        lacks = f"{sheet.origin} has no column {quoted(needed)}, which the workflow needs"
        if similar in sheet.columns:
            return f"{lacks}, but it has a column {quoted(similar)}. Is that name misspelled?"
        more = " and more" if len(sheet.columns) > _COLUMNS_NAMED else ""
        columns = ", ".join(map(quoted, sheet.columns[:_COLUMNS_NAMED]))
        return f"{lacks}. Its columns are {columns}{more}."
    return text


def _sheets_without(name: str, workflow: Workflow) -> Iterator[Rows]:
    """Yield the sheets of the steps that use the placeholder `name`, if they lack that column."""
    for step in workflow.steps:
        if any(name in names_in(text) for text in step.spec.texts()):
            for source in step.sources:
                if isinstance(source, Rows) and source.unit == "row" and name not in source.columns:
                    yield source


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
    for for_authors, for_members in _ADVICE_FOR_MEMBERS.items():
        text = re.sub(for_authors, for_members, text)
    text = _SETTING.sub(_ask_the_author, _FLAG.sub("", text))
    return FormMessage(text, field)


def _mentions(text: str, path: str) -> bool:
    # A name such as "reads" is also a word, so it needs the punctuation that follows a file's name.
    end = r"(?![\w/-]|\.\w)" if re.search(r"[./]", path) else r'(?=[:,"])'
    return re.search(rf"(?<![\w./-]){re.escape(path)}{end}", text) is not None


def _ask_the_author(setting: re.Match[str]) -> str:
    return f"{'Ask' if setting[1] == 'S' else 'ask'} the workflow's author to set "
