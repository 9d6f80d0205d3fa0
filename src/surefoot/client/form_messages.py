"""Reword the errors and warnings of planning for someone who sees only a form.

That person knows the form's fields and the names of the files that they chose. They have no flags,
and they cannot see or edit the workflow's file.
"""

import os
import re
from collections.abc import Mapping

from surefoot.errors import BadInput
from surefoot.protocol.workflows import FormMessage
from surefoot.spec.form_paths import upload_name
from surefoot.spec.workflow.params import Param

_SETTING = re.compile(r"\b([Ss])et (?=[a-z_]+: |it under env:)")
_FLAG = re.compile(r" \(--[a-z][^()]*\)|,? or (?:use|with) (?:agent )?--[a-z][^.]*(?=\.)")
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


def reworded(text: str, root: str, files: Mapping[str, str]) -> FormMessage:
    """`root` is the workflow's directory, and `files` has the values of its `file` parameters."""
    field = None
    if about := _ABOUT_PARAMETER.match(text):
        field, text = about[1], text[about.end() :]
    if root != "/":
        text = text.replace(os.path.join(root, ""), "")
    for name, path in files.items():
        mention = rf"(?<![\w./-]){re.escape(os.path.normpath(path))}(?![\w/-]|\.\w)"
        if path and re.search(mention, text):
            field = field or name
            text = text.replace(path, upload_name(path) or path)
    text = _SETTING.sub(_ask_the_author, _FLAG.sub("", text))
    return FormMessage(text, field)


def _ask_the_author(setting: re.Match[str]) -> str:
    return f"{'Ask' if setting[1] == 'S' else 'ask'} the workflow's author to set "
