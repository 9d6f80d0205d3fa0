"""The header with which a client says exactly which batch it means by each batch number.

A ledger that is restored from a backup reuses the batch numbers that came after the backup. So a
number alone does not identify a batch from one request to the next, but the number together with
the batch's `submitted_at` does.
"""

from collections.abc import Mapping

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

HEADER = "Surefoot-Batches"
_MAX_DIGITS = 18


def header_value(submitted_at: Mapping[int, float]) -> str:
    return ",".join(f"{batch}={at!r}" for batch, at in submitted_at.items())


def parse_header(value: str) -> dict[int, float]:
    """Return the time of submission that the client expects for each batch number."""
    submitted_at = {}
    for entry in value.split(","):
        batch, _, at = entry.strip().partition("=")
        try:
            if len(batch) > _MAX_DIGITS:
                raise ValueError(batch)
            submitted_at[int(batch)] = float(at)
        except ValueError:
            raise BadInput(
                f"{quoted(entry)} in the header {HEADER} must be a batch's id and its "
                "submitted_at, like 12=1767225600.25."
            ) from None
    return submitted_at
