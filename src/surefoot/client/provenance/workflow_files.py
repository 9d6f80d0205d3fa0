"""Read the files that define a workflow, so that they can be stored with its batch."""

import os
from collections.abc import Mapping
from contextlib import suppress

from surefoot.client.conda import lock_file
from surefoot.spec.batch import WorkflowFiles
from surefoot.spec.limits import MAX_WORKFLOW_FILES_BYTES
from surefoot.spec.paths import PIPELINE_FOLDER, is_within
from surefoot.spec.text import to_bytes
from surefoot.spec.workflow.model import Workflow
from surefoot.storage.local.digests import reading


def workflow_files(workflow: Workflow) -> WorkflowFiles | None:
    """Read the workflow file, its modules and its sheets. Return None if there is no such file.

    A file that would take the total over the limit is left out.
    """
    if not workflow.file:
        return None
    listed = [workflow.file, *workflow.module_files]
    for environment in filter(None, (step.spec.conda for step in workflow.steps)):
        listed += (environment.file or "", os.path.join(workflow.root, lock_file.NAME))
    listed += (path for step in workflow.steps for path, _ in step.source_files)
    listed = list(dict.fromkeys(filter(None, listed)))
    # The crate has an installed pipeline where its jobs saw it, next to its scripts.
    own_folder = os.path.realpath(os.path.dirname(workflow.file))
    folders = {"": workflow.root, **(workflow.aliases or {PIPELINE_FOLDER: own_folder})}
    names = [_name(path, folders) for path in listed]
    files, room = {}, MAX_WORKFLOW_FILES_BYTES
    for name, path in dict(zip(names, listed, strict=True)).items():
        with suppress(OSError), reading(to_bytes(path)) as (descriptor, status):
            if status.st_size <= room:
                files[name] = os.read(descriptor, status.st_size)
                room -= status.st_size
    return WorkflowFiles(0, names[0], files) if names[0] in files else None


def _name(path: str, folders: Mapping[str, str]) -> str:
    """Name a file by its path in the first folder that has it, or else under `external`."""
    folder, name = os.path.split(os.path.abspath(path))
    whole = os.path.join(os.path.realpath(folder), name)
    for alias, top in folders.items():
        if is_within(whole, top):
            return os.path.join(alias, os.path.relpath(whole, top))
    return f"external{whole}"
