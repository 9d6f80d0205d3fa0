"""Accept a submission: create a batch, add steps to a batch, or attach to a matching batch."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from surefoot.core.jobs import control
from surefoot.core.model.jobs import Batch, Step
from surefoot.core.model.state import State
from surefoot.core.tenancy import quotas
from surefoot.errors import BadInput, NotStored, TooLarge
from surefoot.ledger import references
from surefoot.ledger.addresses import find_batch
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.load_state import load_batch
from surefoot.ledger.references import Holder
from surefoot.ledger.submissions import insert_batch, insert_parts, insert_steps, output_key
from surefoot.server.auth.secrets import check_secrets_exist
from surefoot.server.batches.submission import Submission
from surefoot.spec import inherited, paths
from surefoot.spec.batch import Outputs, Part, check_size
from surefoot.spec.graph.cycles import reachable
from surefoot.spec.limits import MAX_LIVE_BATCHES_PER_USER
from surefoot.spec.text import quoted
from surefoot.spec.webhooks import KEY_NAME

_VARIABLES_SHOWN = 5


def submit(
    reader: Reader,
    submission: Submission,
    request: str,
    state: State,
    arriving: Mapping[int, str] = {},
) -> tuple[int, bool]:
    """Submit in one round. Return the batch's id, and whether it existed before this request."""
    if found := existing(reader, submission, request, state):
        return found
    check_inputs(submission, submission.parts())
    refuse_overlaps(reader, state, submission, submission.parts, arriving)
    batch, steps = add(reader, submission, request, state)
    control.submit(state, batch, steps)
    return batch.id, False


def existing(
    reader: Reader, submission: Submission, request: str, state: State
) -> tuple[int, bool] | None:
    database, spec = reader.database, submission.spec
    if resent := database.one("batch_already_submitted", request=request):
        return resent["id"], False
    if keyed := database.one("batch_with_key", project=spec.project, key=spec.key):
        return keyed["id"], True
    for twin in database.all(
        "live_batches_like", fingerprint=spec.fingerprint, project=spec.project
    ):
        if not any(step.cancelled for step in state.batches[twin["id"]].steps):
            return twin["id"], True
    return None


def add(
    reader: Reader, submission: Submission, request: str, state: State
) -> tuple[Batch, list[Step]]:
    check(reader, submission, state)
    writer = Writer(reader.database, submission, state)
    for parts in submission.slices():
        writer.write(parts, state)
    return writer.finish(reader, request, state)


class Writer:
    """Writes a submission to the ledger, in one slice or several.

    It validates nothing, so run the checks first.
    """

    def __init__(self, database: Database, submission: Submission, state: State) -> None:
        self.submission, spec = submission, submission.spec
        self.batch = spec.into or insert_batch(database, spec, submission.owner, state.wall)
        self._database = database
        self._submission, self._steps = insert_steps(database, self.batch, spec, submission.totals)
        self._counts: Counter[tuple[int, int | None]] = Counter()
        read = {earlier for earlier, _ in submission.needed_steps if earlier}
        database.write("insert_batch_reads", [{"batch": self.batch, "earlier": e} for e in read])
        database.all("touch_batch", id=self.batch, touched=state.next_id())

    def write(self, parts: list[Part], state: State) -> None:
        database, submission = self._database, self.submission
        destination = submission.spec.context.destination
        insert_parts(database, self.batch, self._steps, destination, parts, self._counts)
        if digests := {file.digest for file in submission.stored_inputs(parts)}:
            references.hold(database, Holder("input", self.batch, submission.project), digests)
            if sender := submission.sender:
                sent = [{"digest": each, "project": sender.personal} for each in digests]
                database.write("delete_upload_reference", sent)
            database.all("touch_batch", id=self.batch, touched=state.next_id())

    def finish(self, reader: Reader, request: str, state: State) -> tuple[Batch, list[Step]]:
        database, spec = self._database, self.submission.spec
        database.all("name_submission", id=self._submission, request=request)
        if spec.into is None:
            database.all("reveal_batch", id=self.batch, key=spec.key)
        if spec.context.client_publishes:
            database.all("await_client", id=self.batch)
        live, steps = load_batch(
            database, reader.specs, state, database.one("batch", id=self.batch)
        )
        return live, steps[-len(self._steps) :]


def check(reader: Reader, submission: Submission, state: State) -> None:
    database, spec = reader.database, submission.spec
    _check_references(database, submission)
    check_secrets_exist(database, submission.project, ([KEY_NAME] if spec.webhook else []))
    for step in spec.steps:
        quotas.check_limits_exist(state, step.settings)
        check_secrets_exist(database, submission.project, step.settings.secrets)
    if spec.into is None and len(state.batches) >= MAX_LIVE_BATCHES_PER_USER:
        live = sum(batch.account.user == submission.owner for batch in state.batches.values())
        if live >= MAX_LIVE_BATCHES_PER_USER:
            raise TooLarge(f"{submission.owner} has {live:,} live batches, which is the limit.")


def check_inputs(submission: Submission, parts: Iterable[Part]) -> None:
    """Check that the sender may read every stored input that the submission names.

    Knowing a digest does not prove that the sender has the file. The file must have been uploaded,
    or made by a job, in one of the sender's projects.
    """
    digests = {file.digest for file in submission.stored_inputs(parts)}
    if submission.sender and (unreadable := submission.sender.unreadable(digests)):
        raise NotStored(
            f"the input with the digest {unreadable[0]} has not been sent to the store."
        )


def _check_references(database: Database, submission: Submission) -> None:
    spec = submission.spec
    for number in spec.after if spec.into is None else [spec.into]:
        find_batch(database, number)
    existing = database.all("steps", batch=spec.into)
    own = {step.name for step in spec.steps}
    if taken := [step["name"] for step in existing if step["name"] in own]:
        raise BadInput(f"batch {spec.into} already has a step {quoted(taken[0])}.")
    check_size(len(existing) + len(own), sum(s["total"] for s in existing) + sum(submission.totals))
    for batch, name in submission.needed_steps:
        is_own = batch is None and name in own
        is_allowed = batch is None or batch in spec.after
        if not is_own and not (
            is_allowed and database.one("step_id", batch=batch or spec.into, name=name)
        ):
            raise BadInput(f"the submission refers to a step {quoted(name)} that is not there.")


def refuse_overlaps(
    reader: Reader,
    state: State,
    submission: Submission,
    parts: Callable[[], Iterable[Part]],
    arriving: Mapping[int, str],
) -> None:
    spec, live = submission.spec, state.batches
    if not any(step.outputs for step in spec.steps):
        return

    def outputs() -> Iterator[str]:
        for part in parts():
            if isinstance(part, Outputs):
                for _, output in part.declared:
                    yield spec.context.destination + output.path

    waited_for = reachable(spec.after, lambda each: live[each].after if each in live else ())
    projects = {**arriving, **{id_: batch.account.project.name for id_, batch in live.items()}}
    projects |= {spec.into: submission.project} if spec.into else {}
    for other in (each for each in projects if each not in waited_for):
        is_strange = projects[other] != submission.project
        if is_strange and spec.context.client_publishes:
            continue  # The path is the same, but it is on the submitter's own machine.
        if found := overlap(reader, other, outputs(), is_strange):
            if other == spec.into:
                raise BadInput(f"{found}.")
            if not is_strange and (
                names := _changed_variables(reader, live.get(other), submission)
            ):
                raise BadInput(
                    f"{found}, which is still live.\n  That batch has the same steps, but it may "
                    f"not do the same work: its environment differs in {names}.\n  Next: give each "
                    f"run its own outputs, or follow that batch with surefoot wait {other}, or "
                    f"surefoot cancel {other}"
                )
            advice = f"Next: add --after {other}, or surefoot cancel {other}"
            raise BadInput(f"{found}, which is still live. {advice}")


def _changed_variables(reader: Reader, batch: Batch | None, submission: Submission) -> str:
    """Name the environment variables that kept a submission from attaching to a live batch.

    Return "" unless the batch has the same owner and the same steps.
    """
    spec = submission.spec
    if (
        batch is None
        or batch.account.user != submission.owner
        or len(batch.steps) != len(spec.steps)
    ):
        return ""
    stored = [reader.specs.step(step.id) for step in batch.steps]
    if [(s.spec.name, s.spec.run) for s in stored] != [(s.name, s.run) for s in spec.steps]:
        return ""
    steps = [(step, inherited.names_read(inherited.command_texts(step))) for step in spec.steps]
    before, now = (
        inherited.variables_that_matter(steps, context.environment, spec.context.use_cache)
        for context in (stored[0].context, spec.context)
    )
    names = sorted(name for name in before | now if before.get(name) != now.get(name))
    shown = ", ".join(map(quoted, names[:_VARIABLES_SHOWN]))
    if len(names) > _VARIABLES_SHOWN:
        return f"{shown} and {len(names) - _VARIABLES_SHOWN} more"
    return shown


def overlap(reader: Reader, batch: int, outputs: Iterable[str], is_strange: bool) -> str | None:
    """Describe the first of `outputs` that overlaps an output of `batch`, or return None.

    The paths in `outputs` are absolute.
    """
    database = reader.database
    asked: set[str] = set()
    if database.one("first_output", batch=batch, low=b"", high=b"\xff"):
        for path in outputs:
            key, above = output_key("", path), set(paths.parents(path)) - asked
            asked |= above
            exact = (key, *(output_key("", each) for each in above))
            for low, high in (*((each, each + b"\0") for each in exact), (key + b"/", key + b"0")):
                if found := database.one("first_output", batch=batch, low=low, high=high):
                    job = (
                        "another project's"
                        if is_strange
                        else reader.address(found["step"], found["position"])
                    )
                    return f"the output {quoted(path, 300)} overlaps one of {job}, in batch {batch}"
    return None
