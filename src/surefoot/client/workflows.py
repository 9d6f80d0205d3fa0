"""Read a workflow file."""

import os
from collections.abc import Mapping

from surefoot.client.drafts import current_directory
from surefoot.spec.documents import Entry, Problems
from surefoot.spec.text import from_system, printable
from surefoot.spec.workflow.model import Workflow
from surefoot.spec.workflow.reading import read_workflow
from surefoot.spec.yaml_file import load_yaml


def root_and_name(path: str) -> tuple[str, str]:
    folder, name = os.path.split("workflow" if path == "-" else from_system(path))
    root = os.path.realpath(os.path.join(current_directory(), folder))
    return root, printable(os.path.splitext(name)[0])[:100] or "workflow"


def load_workflow(
    path: str, params: Mapping[str, str], overrides: Mapping[str, Entry], problems: Problems
) -> Workflow:
    return read_workflow(
        load_yaml(path, problems), *root_and_name(path), params, overrides, problems
    )
