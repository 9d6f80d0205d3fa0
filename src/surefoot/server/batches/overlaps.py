"""Refuse a batch whose outputs would be published over those of another live batch."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from surefoot.core.model.entities import Batch
from surefoot.errors import BadInput
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.declared_files import output_key
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.transaction import Transaction
from surefoot.spec import inherited_variables, paths
from surefoot.spec.batch import Outputs, Part
from surefoot.spec.graph.cycles import reachable
from surefoot.spec.modes import PublisherMode
from surefoot.spec.text import quoted

_VARIABLES_SHOWN = 5


def refuse_overlaps(
    tx: Transaction,
    submission: Submission,
    parts: Callable[[], Iterable[Part]],
    arriving: Mapping[int, str],
) -> None:
    """`arriving` has the project of each batch that is still being stored, by the batch's id."""
    spec, live, ledger = submission.spec, tx.state.batches, tx.ledger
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
        is_other_project = projects[other] != submission.project
        if is_other_project and spec.context.publisher is PublisherMode.CLIENT:
            continue  # The path is the same, but it is on the submitter's own machine.
        own = outputs() if other == spec.into else contended(outputs())
        if found := overlap(ledger, other, own, is_other_project):
            if other == spec.into:
                raise BadInput(f"{found}.")
            if not is_other_project and (
                names := _changed_variables(ledger, live.get(other), submission)
            ):
                raise BadInput(
                    f"{found}, which has not ended.\n  That batch has the same steps, but it may "
                    f"not do the same work: its environment differs in {names}.\n  Next: give each "
                    f"run its own outputs, or follow that batch with surefoot wait {other}, or "
                    f"surefoot cancel {other}"
                )
            advice = f"Next: add --after {other}, or surefoot cancel {other}"
            raise BadInput(f"{found}, which has not ended. {advice}")


def contended(outputs: Iterable[str]) -> Iterator[str]:
    """Leave out the paths that Surefoot chose. Nothing is written there, so batches share them."""
    return (path for path in outputs if not paths.is_chosen(path))


def _changed_variables(ledger: LedgerReader, batch: Batch | None, submission: Submission) -> str:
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
    stored = [ledger.specs.step(step.id) for step in batch.steps]
    if [(s.spec.name, s.spec.run) for s in stored] != [(s.name, s.run) for s in spec.steps]:
        return ""
    steps = [
        (step, inherited_variables.names_read(inherited_variables.command_texts(step)))
        for step in spec.steps
    ]
    before, now = (
        inherited_variables.variables_that_matter(
            steps, context.environment, spec.context.use_cache
        )
        for context in (stored[0].context, spec.context)
    )
    names = sorted(name for name in before | now if before.get(name) != now.get(name))
    shown = ", ".join(map(quoted, names[:_VARIABLES_SHOWN]))
    if len(names) > _VARIABLES_SHOWN:
        return f"{shown} and {len(names) - _VARIABLES_SHOWN} more"
    return shown


def overlap(
    ledger: LedgerReader, batch: int, outputs: Iterable[str], is_other_project: bool
) -> str | None:
    """Describe the first of `outputs` that overlaps an output of `batch`, or return None.

    The paths in `outputs` are absolute.
    """
    asked: set[str] = set()
    if ledger.declared_files.first_output(batch, b"", b"\xff"):
        for path in outputs:
            key, above = output_key("", path), set(paths.parents(path)) - asked
            asked |= above
            exact = (key, *(output_key("", each) for each in above))
            for low, high in (*((each, each + b"\0") for each in exact), (key + b"/", key + b"0")):
                if found := ledger.declared_files.first_output(batch, low, high):
                    owner = "another project"
                    if not is_other_project:
                        owner = ledger.specs.step(found.step).address(found.position)
                    return (
                        f"the output {quoted(path, 300)} overlaps an output of {owner}, "
                        f"in batch {batch}"
                    )
    return None
