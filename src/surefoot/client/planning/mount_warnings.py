"""Warn about inputs that a job could modify because this machine has no read-only mounts."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from surefoot.client.planning.steps import PlannedStep
from surefoot.spec.files import File, UserInput, too_large_to_copy
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.units import format_bytes
from surefoot.storage.local import mounts

_NO_MOUNTS = "this machine does not allow read-only mounts (user namespaces)"


def allow_links(planned: PlannedStep) -> list[str]:
    """Return a step's warnings about mounts, and allow symlinks if a warning mentions them.

    A node that cannot mount uses a symlink only for a step that got that warning. Otherwise it
    copies the input.
    """
    spec = planned.spec
    if not spec.workdir.is_own or spec.image:
        return []
    large = next(_large_inputs(planned), None)
    absolute = next(_writable_absolute_inputs(planned), None)
    if not (large or absolute) or mounts.are_allowed():
        return []
    warnings = []
    if large:
        planned.spec = replace(spec, may_link=True)
        warnings.append(
            f"{planned.subject} has an input larger than max_copy "
            f"({format_bytes(spec.settings.max_copy_bytes)}), and {_NO_MOUNTS}. So "
            f"{quoted(large.path, 300)} will be a symlink to the original, unless the file system "
            "can make a reflink. Tools such as tar and find treat a symlink differently from a "
            "file, and a job can overwrite the original through the symlink. To choose the method, "
            "set stage: copy or stage: link (--stage)."
        )
    if absolute:
        warnings.append(
            f"{planned.subject} reads {quoted(absolute.path, 300)} from its original location, and "
            f"{_NO_MOUNTS}, so a job could overwrite the original. To give the job a copy, declare "
            "the input with a relative path and stage: copy. To accept the risk, set stage: link "
            "(--stage)."
        )
    return warnings


def _inputs_with_stage(planned: PlannedStep) -> Iterator[tuple[list[File], str | None]]:
    spec = planned.spec
    for (entry, _), references in planned.bound.items():
        files = [file for each in references if isinstance(each, UserInput) for file in each.files]
        yield files, (None if entry < 0 else spec.inputs[entry].stage) or spec.stage


def _large_inputs(planned: PlannedStep) -> Iterator[File]:
    for files, stage in _inputs_with_stage(planned):
        if not stage:
            yield from too_large_to_copy(files, planned.spec.settings.max_copy_bytes)


def _writable_absolute_inputs(planned: PlannedStep) -> Iterator[File]:
    for files, stage in _inputs_with_stage(planned):
        if stage != "link":
            absolute = (file for file in files if file.path.startswith("/"))
            yield from (file for file in absolute if os.access(to_bytes(file.path), os.W_OK))
