"""Write a submission into the open transaction."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from surefoot.ledger.drivers.base import Database
from surefoot.protocol import codec
from surefoot.protocol.states import JobState, Reason
from surefoot.spec.batch import BatchSpec, Edges, Inputs, Page, Part
from surefoot.spec.commands import describe
from surefoot.spec.text import to_bytes


def output_key(destination: str, path: str) -> bytes:
    return to_bytes(destination + path.rstrip("/"))


def insert_batch(database: Database, spec: BatchSpec, owner: str, now: float) -> int:
    """Insert a batch and return its id. It is hidden, and counts as ended, until it is revealed."""
    batch: int = database.one("next_batch")["last_batch"]
    database.all(
        "insert_batch",
        id=batch,
        name=spec.name,
        project=spec.project or "default",
        owner=owner,
        fingerprint=spec.fingerprint,
        submitted_at=now,
        webhook=spec.webhook,
        documented=spec.context.document is not None,
    )
    database.write("insert_batch_after", [{"batch": batch, "earlier": e} for e in set(spec.after)])
    return batch


def insert_steps(
    database: Database, batch: int, spec: BatchSpec, totals: Sequence[int]
) -> tuple[int, list[int]]:
    """Insert a submission and its steps. Return the submission's id and the steps' ids."""
    context, request = codec.encode(spec.context), f"/unfinished/{batch}"
    submission = database.one("insert_submission", batch=batch, request=request, context=context)
    for name, limits in spec.groups.items():
        database.all("save_group", batch=batch, name=name, **msgspec.structs.asdict(limits))
    steps = []
    for step, total in zip(spec.steps, totals, strict=True):
        steps.append(database.one("insert_step", batch=batch, name=step.name, total=total)["id"])
        database.all(
            "insert_step_spec",
            step=steps[-1],
            submission=submission["id"],
            command=describe(step.run),
            settings=codec.encode(step.settings),
            spec=codec.encode(step),
        )
        state, reason = JobState.WAITING, Reason.UPSTREAM
        database.all("save_span", step=steps[-1], state=state, reason=reason, start=0, stop=total)
    return submission["id"], steps


def insert_parts(
    database: Database,
    batch: int,
    steps: Sequence[int],
    destination: str,
    parts: Iterable[Part],
    counts: Counter[tuple[int, int | None]],
) -> None:
    """Insert parts of a submission: pages of items, edges, inputs and declared outputs.

    A part's `step` is an index into `steps`. `counts` is updated, so that the numbering of pages
    and outputs continues in the next call.
    """
    for part in parts:
        step = steps[part.step]
        if isinstance(part, Page):
            number, data = counts[step, part.source], codec.encode(part.rows)
            counts[step, part.source] += 1
            database.all("insert_item_page", step=step, source=part.source, page=number, data=data)
        elif isinstance(part, Edges):
            database.all("insert_edges", step=step, edges=codec.encode(part.edges))
        elif isinstance(part, Inputs):
            database.write(
                "insert_input",
                [
                    {
                        "step": step,
                        "entry": entry,
                        "text": to_bytes(text),
                        "refs": codec.encode(refs),
                    }
                    for entry, text, refs in part.bound
                ],
            )
        else:
            database.write(
                "insert_output",
                [
                    {
                        "batch": batch,
                        "path": output_key(destination, output.path),
                        "step": step,
                        "position": position,
                        "number": number,
                        "declared": codec.encode(output),
                    }
                    for number, (position, output) in enumerate(part.declared, counts[step, None])
                ],
            )
            counts[step, None] += len(part.declared)
