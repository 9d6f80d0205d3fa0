"""Derive a workflow's root directory and default name from the path of its file."""

import os

from surefoot.client.submission import current_directory
from surefoot.spec.text import from_system, printable


def root_and_name(path: str) -> tuple[str, str]:
    folder, name = os.path.split("workflow" if path == "-" else from_system(path))
    root = os.path.realpath(os.path.join(current_directory(), folder))
    return root, printable(os.path.splitext(name)[0])[:100] or "workflow"
