"""Plan a registered workflow, in a separate process that the server starts.

The process reads a `PlanRequest` from stdin and writes a submission. Its arguments are the home and
the file descriptor for the submission. Warnings go to stdout.
"""

import os
import re
import sys
from hashlib import sha256

from surefoot.client.api import Client
from surefoot.client.member_values import check_stays_inside
from surefoot.client.server_choice import use_own_server
from surefoot.client.submission import Draft, SubmitOptions, root_and_name
from surefoot.errors import BadInput, SurefootError
from surefoot.home import Home
from surefoot.protocol import codec
from surefoot.protocol.workflows import Attachment, PlanRequest
from surefoot.spec.located_tree import Problems
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.workflow.reader import declared_params, read_workflow
from surefoot.spec.yaml_file import load_yaml
from surefoot.storage.local import files


def _saved(attachment: Attachment) -> str:
    """Save an uploaded file, and return its path.

    The same content and name always give the same path, so a second run gets cache hits.
    """
    name = re.sub(r"[^\w.+-]|\A\.", "_", os.path.basename(attachment.name)[-60:]) or "file"
    folder = f"uploads/{sha256(attachment.data).hexdigest()[:16]}"
    if not os.path.exists(path := f"{folder}/{name}"):
        os.makedirs(folder, exist_ok=True)
        files.write(draft := to_bytes(f"{folder}/.{os.getpid()}"), [attachment.data], 0o644)
        files.sync(draft)
        os.rename(draft, path)
    return path


def plan(home: Home, asked: PlanRequest) -> tuple[list[bytes], list[str]]:
    registration, given = asked.registration, dict(asked.filled.params)
    folder, file = os.path.split(registration.path)
    os.chdir(folder)
    os.umask(registration.umask)
    os.environb.clear()
    os.environb.update({to_bytes(k): to_bytes(v) for k, v in registration.environment.items()})
    use_own_server()
    document = load_yaml(file, problems := Problems())
    params = declared_params(document, problems)
    problems.raise_any()
    for name, attachment in asked.filled.files.items():
        if name not in params or params[name].type != "file":
            raise BadInput(f"there is no parameter {quoted(name)} that takes a file.")
        given[name] = _saved(attachment)
    if not asked.is_trusted:
        check_stays_inside(document, params, given)
    options = SubmitOptions(project=registration.project)
    workflow = read_workflow(document, *root_and_name(file), given, {}, problems)
    draft = Draft(Client(home, may_start=False), workflow, options, problems)
    return draft.send(list), draft.warnings()


if __name__ == "__main__":
    try:
        request = codec.decode(sys.stdin.buffer.read(), PlanRequest)
        lines, warnings = plan(Home(sys.argv[1]), request)
    except SurefootError as error:
        sys.stderr.buffer.write(to_bytes(str(error)))
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"the workflow's directory cannot be used: {error.strerror}.")
    with open(int(sys.argv[2]), "wb") as submission:
        submission.writelines(lines)
    sys.stdout.buffer.write(codec.encode(warnings))
