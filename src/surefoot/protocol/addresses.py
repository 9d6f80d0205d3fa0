"""Parse the addresses of batches, steps and jobs: `12`, `last`, `12/tumor`, `12/tumor.align/7`."""

import re
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

_ADDRESS = re.compile(r"(last|[0-9]{1,18})(?:/([\w.-]+)(?:/(-?[0-9]{1,18}))?)?/?", re.ASCII)


class Address(NamedTuple):
    """A parsed address: a batch, and optionally a step or group and a job within it."""

    batch: int | None
    """None means the latest batch."""
    step: str | None = None
    job: int | None = None


def parse_where(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise BadInput(
            f"--where {quoted(text)} must be a name and a value, such as i=1-5 or sample=s7."
        )
    return name, value


def first_job_in(text: str, batch: int) -> str | None:
    """Find the address of one of a batch's jobs in a sentence."""
    match = re.search(rf"(?<= ){batch}/[\w.-]+/-?[0-9]+(?=[ ,]|$)", text, re.ASCII)
    return match[0] if match else None


def parse_address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if not match:
        by_name = " To find a batch by its name, use surefoot status --name PATTERN."
        raise BadInput(
            f"{quoted(text)} is not an address. Write a batch (12, or last), "
            "a step (12/main) or a job (12/main/7)."
            + (by_name if text[:1].isalpha() and "/" not in text else "")
        )
    batch, step, job = match.groups()
    return Address(None if batch == "last" else int(batch), step, int(job) if job else None)
