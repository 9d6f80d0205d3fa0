"""The paths that Surefoot chooses for the uploads and the outputs of a form."""

import json
import os
import re
from collections.abc import Mapping
from hashlib import sha256

_UPLOAD = re.compile(r"uploads/[0-9a-f]{16}/([^/]+)")


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.+@-]|\A\.", "_", text)


def upload_path(name: str, data: bytes) -> str:
    """Return where an upload is saved, in the workflow's directory.

    The same content and name always give the same path, so a second run gets cache hits. Different
    content gives a different path, so no upload replaces another.
    """
    name = _file_name(os.path.basename(name)[-60:]) or "file"
    return f"uploads/{sha256(data).hexdigest()[:16]}/{name}"


def upload_name(path: str) -> str | None:
    """Return the name under which a file was uploaded, or None if `path` is not an upload."""
    found = _UPLOAD.fullmatch(path)
    return found[1] if found else None


def own_folder(user: str, project: str, workflow: str, params: Mapping[str, str]) -> str:
    """Return the folder for the outputs that one user gets from a form with these values.

    Users have no parent folder in common, because under their own Unix accounts one user could not
    write in a folder that another had made.
    """
    run = json.dumps([user, project, workflow, params], sort_keys=True)
    checksum = sha256(run.encode()).hexdigest()[:12]
    return f"results-{_file_name(user.strip('()'))}/{workflow}-{checksum}"
