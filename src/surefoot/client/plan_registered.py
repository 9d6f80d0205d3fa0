"""Plan a registered workflow, in a separate process that the server starts.

The process reads a `PlanRequest` from stdin, and writes a `PlanReply` to stdout. Its arguments are
the home and the file descriptor to which it writes the submission.
"""

import os
import sys
from collections.abc import Mapping
from hashlib import sha256

from msgspec.structs import replace

from surefoot.client.api import Client
from surefoot.client.form_messages import (
    blamed_on_sheet,
    problems_with_values,
    reworded,
    undeclared_read_warnings,
)
from surefoot.client.member_values import OutsideDirectory, check_stays_inside
from surefoot.client.server_choice import use_own_server
from surefoot.client.submission import Draft, SubmitOptions, root_and_name
from surefoot.errors import BadInput, SurefootError
from surefoot.home import Home
from surefoot.protocol import codec
from surefoot.protocol.workflows import (
    Attachment,
    FormCheck,
    FormMessage,
    OutputPlace,
    PlanReply,
    PlanRequest,
    Registration,
)
from surefoot.spec import form_paths, urls
from surefoot.spec.batch import BatchSpec
from surefoot.spec.located_tree import LocatedValue, Problems
from surefoot.spec.placeholders import names_in
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.workflow.model import Workflow
from surefoot.spec.workflow.params import Param
from surefoot.spec.workflow.reader import declared_params, read_workflow
from surefoot.spec.yaml_file import load_yaml
from surefoot.storage.local import files


def _saved(attachment: Attachment) -> str:
    """Save an uploaded file, and return its path."""
    path = form_paths.upload_path(attachment.name, attachment.data)
    if not os.path.exists(path):
        os.makedirs(folder := os.path.dirname(path), exist_ok=True)
        files.write(draft := to_bytes(f"{folder}/.{os.getpid()}"), [attachment.data], 0o644)
        files.sync(draft)
        os.rename(draft, path)
    return path


def _act_as_registered(registration: Registration) -> None:
    os.chdir(os.path.dirname(registration.path))
    os.umask(registration.umask)
    os.environb.clear()
    os.environb.update({to_bytes(k): to_bytes(v) for k, v in registration.environment.items()})
    use_own_server()


def _given_values(asked: PlanRequest, params: Mapping[str, Param]) -> dict[str, str]:
    given = dict(asked.filled.params)
    for name, attachment in asked.filled.files.items():
        if name not in params or params[name].type != "file":
            raise BadInput(f"there is no parameter {quoted(name)} that takes a file.")
        given[name] = _saved(attachment)
    # A form sends the defaults back, but only a default may start with `{here}`.
    defaults = {name: param.default for name, param in params.items()}
    return {name: value for name, value in given.items() if value != defaults.get(name)}


def _has_chosen_destination(document: LocatedValue, params: Mapping[str, Param]) -> bool:
    publish = document.mapping().get("publish")
    if publish is None or not isinstance(publish.value, dict) or "to" not in publish.value:
        return False
    return not names_in(publish.value["to"].text()).isdisjoint(params)


def _choose_destination(workflow: Workflow, own_folder: str, is_shared: bool) -> list[FormMessage]:
    """Send the outputs to `own_folder` unless they are shared. Return warnings about that."""
    if is_shared or not any(step.spec.outputs for step in workflow.steps):
        return []
    warnings = [] if workflow.publish.to else list(undeclared_read_warnings(workflow))
    # The path of a directory has no slash at its end, and the URL of a bucket's folder has one.
    to = own_folder if urls.is_in_bucket(own_folder) else own_folder.rstrip("/")
    workflow.publish = replace(workflow.publish, to=to)
    return [FormMessage(text) for text in warnings]


def plan(home: Home, asked: PlanRequest) -> tuple[list[bytes], PlanReply]:
    """Return the lines of the submission, and the reply to the server."""
    _act_as_registered(registration := asked.registration)
    file = os.path.basename(registration.path)
    root, default_name = root_and_name(file)
    document = load_yaml(file, problems := Problems())
    params = declared_params(document, problems)
    problems.raise_any()
    given = _given_values(asked, params)
    values = {name: given.get(name, param.default) for name, param in params.items()}
    check = FormCheck(params={name: value for name, value in values.items() if value is not None})
    paths = {name: value for name, value in check.params.items() if params[name].type == "file"}
    if found := problems_with_values(params, given):
        return [], PlanReply(replace(check, problems=found))

    workflow = Workflow(default_name, root, [])
    try:
        if not asked.is_trusted:
            check_stays_inside(document, params, given)
        workflow = read_workflow(document, root, default_name, given, {}, problems)
        workflow.file = file
        own = form_paths.own_folder(asked.user, registration.project, asked.name, check.params)
        own_folder = os.path.join(workflow.publish.to or root, own, "")
        is_shared = asked.place is OutputPlace.SHARED or (
            asked.place is OutputPlace.SHARED_IF_CHOSEN
            and _has_chosen_destination(document, params)
        )
        check.warnings = _choose_destination(workflow, own_folder, is_shared)
        options = SubmitOptions(project=registration.project)
        draft = Draft(Client(home, may_start=False), workflow, options, problems)
        check.warnings += [reworded(text, root, paths) for text in draft.warnings()]
        lines = draft.encoded() if asked.is_dry_run else draft.send(list)
    except OutsideDirectory as error:
        found = [FormMessage(str(error), name) for name in error.names if name in params]
        return [], PlanReply(replace(check, problems=found or [FormMessage(str(error))]))
    except BadInput as error:
        texts = [blamed_on_sheet(text, workflow) for _, text in problems.listed()] or [str(error)]
        found = [reworded(text, root, paths) for text in dict.fromkeys(texts)]
        return [], PlanReply(replace(check, problems=found, warnings=[]))

    spec = codec.decode(lines[0], BatchSpec)
    check.checksum = sha256(codec.encode([check.params, spec.fingerprint])).hexdigest()
    if any(step.outputs for step in spec.steps):
        check.destination = spec.context.destination
    return lines, PlanReply(check, own_folder)


if __name__ == "__main__":
    try:
        request = codec.decode(sys.stdin.buffer.read(), PlanRequest)
        lines, reply = plan(Home(sys.argv[1]), request)
    except SurefootError as error:
        sys.stderr.buffer.write(to_bytes(str(error)))
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"the workflow's directory cannot be used: {error.strerror}.")
    with open(int(sys.argv[2]), "wb") as submission:
        submission.writelines(lines)
    sys.stdout.buffer.write(codec.encode(reply))
