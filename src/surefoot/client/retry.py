"""Retry or redo jobs, and warn if their inputs have changed since the batch was submitted.

A batch keeps its inputs as they were submitted. If the user fixes an input and retries, the job
does not get the fixed version.
"""

from collections.abc import Callable

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.protocol.files import SubmittedInput
from surefoot.protocol.states import Action
from surefoot.protocol.views import Steered
from surefoot.spec.text import quoted
from surefoot.storage.local.changed_inputs import changed_paths
from surefoot.storage.local.digests import Digests

_MAX_PATHS_NAMED = 3


def run_again(client: Client, action: Action, address: str) -> Steered:
    if action is Action.RETRY:
        address = client.wait(address, 0).address
        return retry_and_check_inputs(client, address, lambda: client.control(action, address))
    # The server lists inputs only for steps that have jobs left to run, which a redo gives them.
    result = client.control(action, address)
    submitted = list(FileClient(client).submitted_inputs(result.status.address))
    return _with_warnings(client, result, submitted)


def retry_and_check_inputs(client: Client, address: str, retry: Callable[[], Steered]) -> Steered:
    # Ask first, because the retried jobs may finish at once, and their inputs are then not listed.
    submitted = list(FileClient(client).submitted_inputs(address))
    return _with_warnings(client, retry(), submitted)


def _with_warnings(client: Client, result: Steered, submitted: list[SubmittedInput]) -> Steered:
    if result.changed:
        digests = Digests(client.home.digests)
        changed: dict[bool, dict[str, None]] = {False: {}, True: {}}
        for each in submitted:
            changed[each.is_read_in_project] |= dict.fromkeys(changed_paths(each, digests))
        for is_read_in_project, paths in changed.items():
            if paths:
                result.warnings.append(_warning([*paths], result.status.id, is_read_in_project))
    return result


def _warning(changed: list[str], batch: int, is_read_in_project: bool) -> str:
    names = ", ".join(quoted(path, 200) for path in changed[:_MAX_PATHS_NAMED])
    if len(changed) > _MAX_PATHS_NAMED:
        names += f" and {len(changed) - _MAX_PATHS_NAMED:,} more"
    subject = f"the input {names} has" if len(changed) == 1 else f"the inputs {names} have"
    if is_read_in_project:
        return (
            f"{subject} changed since batch {batch} was submitted, or since that batch produced "
            "the file. A step with no outputs runs in the project directory, so its jobs will read "
            f"the new version. To use the old version, cancel batch {batch}, restore the old file, "
            "and submit the work again."
        )
    return (
        f"{subject} changed since batch {batch} was submitted, and its jobs will not get the new "
        "version. To use the new version, submit the work again with surefoot run. Jobs whose "
        "inputs are unchanged will get their results from the cache."
    )
