"""Plan a registered workflow, in a separate process that the server starts.

The process reads a `PlanRequest` from stdin and writes a submission. Its arguments are the home and
the file descriptor for the submission. Warnings go to stdout.
"""

import os
import re
import sys
from collections.abc import Iterator
from hashlib import sha256

from surefoot.client.api import Client
from surefoot.client.submission import Draft, SubmitOptions, root_and_name
from surefoot.errors import BadInput, SurefootError
from surefoot.home import Home
from surefoot.protocol import codec
from surefoot.protocol.workflows import Attachment, PlanRequest
from surefoot.spec.conda import is_plain_word
from surefoot.spec.located_tree import LocatedValue, Problems
from surefoot.spec.placeholders import fill_in, names_in
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.workflow.keys import may_be_path
from surefoot.spec.workflow.params import Param
from surefoot.spec.workflow.reader import declared_params, read_workflow
from surefoot.spec.yaml_file import load_yaml
from surefoot.storage.local import files

# Any other top-level key of a workflow is checked as a path, unless the schema says that it is not
# one.
_TOP_KEYS_WITHOUT_OWN_PATHS = ("name", "params", "groups", "defaults", "steps")


def _texts(entry: LocatedValue) -> Iterator[str]:
    if isinstance(entry.value, str):
        yield entry.value
        return
    for each in entry.value.values() if isinstance(entry.value, dict) else entry.listed():
        yield from _texts(each)


def _count_escapes(path: str) -> int:
    names = re.split("[/:]", path)  # In a mount, a colon ends the path.
    return path.startswith(("/", "~")) + path.count("://") + names.count("..")


def _path_entries(top: dict[str, LocatedValue]) -> Iterator[LocatedValue]:
    """Find every value in a workflow that may name a file, a directory or a URL."""
    sections = [step.mapping() for step in top["steps"].mapping().values()]
    if "defaults" in top:
        sections.append(top["defaults"].mapping())
    if "groups" in top:
        sections += (group.mapping() for group in top["groups"].mapping().values())
    sections.append({key: top[key] for key in top if key not in _TOP_KEYS_WITHOUT_OWN_PATHS})
    for section in sections:
        yield from (entry for key, entry in section.items() if may_be_path(key))


def _check_stays_inside(
    document: LocatedValue, params: dict[str, Param], given: dict[str, str]
) -> None:
    """Refuse parameter values that would make a path lead out of the workflow's directory.

    This matters because files are read and published with the admin's permissions. Each path is
    checked with all values filled in, because harmless values can combine into a harmful path.
    """
    top, theirs = document.mapping(), {}
    for name, param in params.items():
        if name in given and given[name] not in (param.default, *param.choices):
            theirs[name] = given[name]
    templates = [text for entry in _path_entries(top) for text in _texts(entry)]
    values = {name: given.get(name, param.default or "") for name, param in params.items()}
    for text in (*templates, *(f"{{{name}}}" for name in theirs if params[name].type == "file")):
        path, harmless = (fill_in(text, values | each) for each in ({}, dict.fromkeys(theirs, "1")))
        if _count_escapes(path) > _count_escapes(harmless):
            raise BadInput(
                f"{text} would be {quoted(path, 200)}, which is outside the workflow's directory. "
                "Only an admin may use a path outside that directory."
            )
    _check_conda(top, theirs)


def _check_conda(top: dict[str, LocatedValue], theirs: dict[str, str]) -> None:
    """Refuse values that could choose a channel, because packages run with the admin's rights."""
    sections = [*top["steps"].mapping().values(), *([top["defaults"]] if "defaults" in top else [])]
    entries = (keys["conda"] for keys in map(LocatedValue.mapping, sections) if "conda" in keys)
    for name in (name for entry in entries for text in _texts(entry) for name in names_in(text)):
        if not is_plain_word(theirs.get(name, "")):
            raise BadInput(
                f"conda uses the parameter {name}, so its value must be a single name or version, "
                f"and not {quoted(theirs[name], 200)}. Only an admin may give another value."
            )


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
    document = load_yaml(file, problems := Problems())
    params = declared_params(document, problems)
    problems.raise_any()
    for name, attachment in asked.filled.files.items():
        if name not in params or params[name].type != "file":
            raise BadInput(f"there is no parameter {quoted(name)} that takes a file.")
        given[name] = _saved(attachment)
    if not asked.is_trusted:
        _check_stays_inside(document, params, given)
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
