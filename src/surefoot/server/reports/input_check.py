"""Check whether a batch's inputs have changed, for a user who has no client to do that.

The server opens a path only if the path was given on this machine, and the caller could have had
the file read anyway. It tells the caller nothing but the names of the files that have changed.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from surefoot.ledger.addresses import JobRange, Scope, whole_batch
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.tables.workflows import FormRunRow
from surefoot.protocol import codec
from surefoot.protocol.files import SubmittedInput
from surefoot.protocol.retries import InputCheck, Paths, WhyUnchecked
from surefoot.server.daemon_threads import in_daemon_thread
from surefoot.server.files import submitted_inputs
from surefoot.spec.files import File
from surefoot.spec.form_paths import upload_name
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.paths import PIPELINE_FOLDER
from surefoot.storage.local import changed_inputs
from surefoot.storage.local.digests import Digests

_PATHS_NAMED = 20
_PAGES_READ = 100
_SECONDS = 10


class Listed(NamedTuple):
    """An input, with the reason why the server may not compare it, if there is one."""

    submitted: SubmittedInput
    why_unchecked: WhyUnchecked | None


def list_inputs(
    ledger: LedgerReader,
    scopes: Sequence[Scope],
    may_read: Callable[[StoredStep], bool],
    for_redo: bool = False,
) -> list[Listed]:
    """List the inputs of the steps in `scopes`, and the files that define their workflows."""
    found: list[Listed] = []
    pages_left = _PAGES_READ
    for scope in scopes:
        for step in {part.step.id: part.step for part in scope.parts}.values():
            refusal = _refusal(ledger.specs.step(step.id), may_read)
            of_step = scope._replace(parts=[JobRange(step, range(step.total))])
            cursor: str | None = ""
            while cursor is not None:
                page = submitted_inputs.page(ledger, of_step, cursor, for_redo)
                pages_left -= page.cursor is not None
                # Past the limit, a step's first inputs stand for all of its inputs.
                why = refusal or (None if pages_left > 0 else "too_slow")
                found += (Listed(each, why) for each in page.inputs)
                cursor = None if why else page.cursor
        found += _workflow_files(ledger, scope, may_read)
    return found


def _refusal(step: StoredStep, may_read: Callable[[StoredStep], bool]) -> WhyUnchecked | None:
    if step.context.submitter is SubmitterMode.REMOTE:
        return "remote"
    return None if may_read(step) else "not_allowed"


def only_submission(ledger: LedgerReader, scope: Scope) -> StoredStep | None:
    """Return a batch's first step, unless other submissions have added steps to the batch."""
    parts = whole_batch(ledger, scope.batch).parts
    first, last = parts[0].step.id, parts[-1].step.id
    is_alone = ledger.steps.spec(first).submission == ledger.steps.spec(last).submission
    return ledger.specs.step(first) if is_alone else None


def _workflow_files(
    ledger: LedgerReader, scope: Scope, may_read: Callable[[StoredStep], bool]
) -> Iterator[Listed]:
    """A retry no more uses a corrected workflow file or sheet than a corrected input."""
    step = only_submission(ledger, scope)
    if step is None or _refusal(step, may_read):
        return
    for stored in ledger.provenance.workflow_files(scope.batch.id):
        for path, data in stored.files.items():
            if not path.startswith(("external/", PIPELINE_FOLDER)):
                file = File(path, sha256(data).hexdigest())
                yield Listed(SubmittedInput(step.context.directory, [file], False), None)


def uploads(run: FormRunRow) -> Iterator[Listed]:
    """List a form's uploads. They never change here, because the user would fix the originals."""
    for name in filter(None, map(upload_name, codec.decode(run.params, dict[str, str]).values())):
        yield Listed(SubmittedInput("", [File(name)], False), "uploaded")


class _Comparison:
    """Compares inputs in a thread. Its findings so far can be read at any time."""

    def __init__(self, inputs: list[Listed], digests: Digests) -> None:
        self._inputs = inputs
        self._digests = digests
        self._done: list[tuple[Listed, list[str]]] = []

    def run(self) -> None:
        deadline = time.monotonic() + _SECONDS
        for each in self._inputs:
            changed = []
            if time.monotonic() > deadline:
                return
            if not each.why_unchecked and not changed_inputs.is_on_this_machine(each.submitted):
                each = each._replace(why_unchecked="no_directory")
            if not each.why_unchecked:
                changed = list(changed_inputs.changed_paths(each.submitted, self._digests))
            self._done.append((each, changed))

    def result(self) -> InputCheck:
        done = list(self._done)
        for each in self._inputs[len(done) :]:
            done.append((each._replace(why_unchecked=each.why_unchecked or "too_slow"), []))
        changed: dict[bool, list[str]] = {False: [], True: []}
        unchecked: dict[str, WhyUnchecked] = {}
        for (submitted, why_unchecked), paths in done:
            changed[submitted.is_read_in_project] += paths
            # A job that reads the project directory gets a corrected file in any case.
            if why_unchecked and not submitted.is_read_in_project:
                unchecked[submitted.files[0].path] = why_unchecked
        return InputCheck(
            changed=_paths(changed[False]),
            changed_and_read=_paths(changed[True]),
            unchecked=_paths([*unchecked]),
            why_unchecked=next(iter(unchecked.values()), None),
        )


def _paths(paths: list[str]) -> Paths:
    distinct = list(dict.fromkeys(paths))
    return Paths(distinct[:_PATHS_NAMED], len(distinct))


async def compare(inputs: list[Listed], digests: Digests) -> InputCheck:
    """Compare as many inputs as the time allows. One may be huge, or on a disk that hangs."""
    comparison = _Comparison(inputs, digests)
    done, _ = await asyncio.wait([in_daemon_thread(comparison.run)], timeout=_SECONDS)
    for finished in done:
        finished.result()
    return comparison.result()
