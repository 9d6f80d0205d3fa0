"""Accept a submission: create a batch, add steps to a batch, or attach to a matching batch."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from surefoot.core.jobs import control, missing_accounts
from surefoot.core.model.entities import Batch, Step
from surefoot.core.notifications import events
from surefoot.core.tenancy import quotas
from surefoot.errors import BadInput, Forbidden, NotStored, TooLarge
from surefoot.ledger.addresses import find_batch
from surefoot.ledger.load_state import load_batch
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.submissions import insert_parts
from surefoot.ledger.tables.objects import Holder
from surefoot.server.auth.secrets import check_secrets_exist
from surefoot.server.batches.overlaps import refuse_overlaps
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.transaction import Transaction
from surefoot.spec.batch import Part
from surefoot.spec.batch_checks import check_size
from surefoot.spec.limits import MAX_LIVE_BATCHES_PER_USER
from surefoot.spec.modes import PublisherMode
from surefoot.spec.text import quoted
from surefoot.spec.webhooks import KEY_NAME


def submit(
    tx: Transaction, submission: Submission, request: str, arriving: Mapping[int, str] = {}
) -> tuple[int, bool]:
    """Submit in one round. Return the batch's id, and whether it existed before this request."""
    if found := existing(tx, submission, request):
        return found
    check_inputs(submission, submission.parts())
    refuse_overlaps(tx, submission, submission.parts, arriving)
    batch, steps = add(tx, submission, request)
    control.submit(tx.state, batch, steps, submission.spec.paused)
    return batch.id, False


def existing(tx: Transaction, submission: Submission, request: str) -> tuple[int, bool] | None:
    """Find a batch that makes this submission unnecessary, and return it as `submit` would.

    A live batch that does the same work takes over the submission's notifications.
    """
    batches, spec = tx.ledger.batches, submission.spec
    if resent := resent_to(tx.ledger, request, submission.checksum):
        return resent, False
    if keyed := batches.with_key(spec.project, spec.key):
        return keyed, True
    for twin in batches.live_with_fingerprint(spec.project, spec.fingerprint):
        if not any(step.saved.cancelled for step in tx.state.batches[twin].steps):
            events.subscribe(tx.state, tx.state.batches[twin], spec.notify or None)
            return twin, True
    return None


def resent_to(ledger: LedgerReader, request: str, checksum: str | None) -> int | None:
    """Return the batch of an earlier copy of a request. Refuse a key that another request used."""
    earlier = ledger.batches.submitted_by(request)
    if earlier is None:
        return None
    if earlier.checksum not in (None, checksum):
        raise BadInput(
            f"this Idempotency-Key was used for a different request, which made batch "
            f"{earlier.batch}. Nothing was submitted. Use a new key for each new request."
        )
    return earlier.batch


def add(tx: Transaction, submission: Submission, request: str) -> tuple[Batch, list[Step]]:
    check(tx, submission)
    writer = SubmissionWriter(tx, submission)
    for parts in submission.slices():
        writer.write(tx, parts)
    return writer.finish(tx, request)


class SubmissionWriter:
    """Writes a submission to the ledger, in one round or in several.

    It validates nothing, so run the checks first.
    """

    def __init__(self, tx: Transaction, submission: Submission) -> None:
        self.submission, spec, ledger = submission, submission.spec, tx.ledger
        self.batch = spec.into or ledger.batches.insert(spec, submission.owner, tx.state.wall)
        self._submission_id = ledger.batches.insert_submission(self.batch, spec.context)
        for name, limits in spec.groups.items():
            ledger.batches.save_group(self.batch, name, limits)
        self._steps = [
            ledger.steps.insert(self.batch, self._submission_id, step, total, submission.owner)
            for step, total in zip(spec.steps, submission.totals, strict=True)
        ]
        self._counts: Counter[tuple[int, int | None]] = Counter()
        ledger.batches.add_batches_read(self.batch, (b for b, _ in submission.needed_steps if b))
        ledger.batches.touch(self.batch, tx.state.next_id())

    def write(self, tx: Transaction, parts: list[Part]) -> None:
        ledger, submission = tx.ledger, self.submission
        destination = submission.spec.context.destination
        insert_parts(ledger, self.batch, self._steps, destination, parts, self._counts)
        if digests := {file.digest for file in submission.stored_inputs(parts)}:
            ledger.objects.add_references(Holder("input", self.batch, submission.project), digests)
            if sender := submission.sender:
                ledger.objects.delete_upload_references(sender.personal, digests)
            ledger.batches.touch(self.batch, tx.state.next_id())

    def finish(self, tx: Transaction, request: str) -> tuple[Batch, list[Step]]:
        ledger, spec = tx.ledger, self.submission.spec
        ledger.batches.finish_submission(self._submission_id, request, self.submission.checksum)
        if form_run := self.submission.form_run:
            ledger.workflows.save_run(replace(form_run, batch=self.batch))
        ledger.search.add_submission(self.batch, spec)
        if spec.into is None:
            ledger.batches.reveal(self.batch, spec.key)
        if spec.context.publisher is PublisherMode.CLIENT:
            ledger.batches.wait_for_client(self.batch)
        live, steps = load_batch(ledger, tx.state, find_batch(ledger, self.batch))
        events.subscribe(tx.state, live, spec.notify or None)
        return live, steps[-len(self._steps) :]


def check(tx: Transaction, submission: Submission) -> None:
    state, ledger, spec = tx.state, tx.ledger, submission.spec
    _check_references(ledger, submission)
    if refusal := missing_accounts.refusal_of(state, spec, submission.project, submission.owner):
        raise Forbidden(refusal)
    check_secrets_exist(ledger, submission.project, ([KEY_NAME] if spec.webhook else []))
    for step in spec.steps:
        quotas.check_limits_exist(state, step.settings)
        check_secrets_exist(ledger, submission.project, step.settings.secrets)
    if spec.into is None and len(state.batches) >= MAX_LIVE_BATCHES_PER_USER:
        live = sum(batch.account.user == submission.owner for batch in state.batches.values())
        if live >= MAX_LIVE_BATCHES_PER_USER:
            raise TooLarge(
                f"{submission.owner} has {live:,} unfinished batches, which is the limit."
            )


def check_inputs(submission: Submission, parts: Iterable[Part]) -> None:
    """Check that the sender may read every stored input that the submission names.

    Knowing a digest does not prove that the sender has the file. The file must have been uploaded,
    or made by a job, in one of the sender's projects.
    """
    digests = {file.digest for file in submission.stored_inputs(parts)}
    if submission.sender and (unreadable := submission.sender.unreadable(digests)):
        raise NotStored(
            f"the input with the digest {unreadable[0]} has not been uploaded to the store."
        )


def _check_references(ledger: LedgerReader, submission: Submission) -> None:
    spec = submission.spec
    for number in spec.after if spec.into is None else [spec.into]:
        find_batch(ledger, number)
    if spec.into and spec.project not in (None, find_batch(ledger, spec.into).project):
        raise BadInput(f"batch {spec.into} has moved, and is no longer in project {spec.project}.")
    existing = ledger.steps.of_batch(spec.into) if spec.into else []
    own = {step.name for step in spec.steps}
    if taken := [step.name for step in existing if step.name in own]:
        raise BadInput(f"batch {spec.into} already has a step {quoted(taken[0])}.")
    check_size(len(existing) + len(own), sum(s.total for s in existing) + sum(submission.totals))
    for batch, name in submission.needed_steps:
        is_own = batch is None and name in own
        is_allowed = batch is None or batch in spec.after
        if not is_own and not (is_allowed and ledger.steps.find_id(batch or spec.into, name)):
            raise BadInput(f"the submission refers to a step {quoted(name)} that does not exist.")
