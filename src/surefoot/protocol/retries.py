"""API types that say what a retry would do, and what it would not."""

from typing import Literal

import msgspec

from surefoot.protocol.states import JobState
from surefoot.spec.batch import Context

WhyUnchecked = Literal["remote", "uploaded", "not_allowed", "no_directory", "too_slow"]


class UpstreamFailure(msgspec.Struct, kw_only=True):
    """Jobs of one step that did not succeed, and that the jobs of a retry need."""

    step: str
    state: JobState
    count: int
    example: str
    message: str
    """How the example ended."""


class Paths(msgspec.Struct):
    """The first few of some paths in a batch's project directory, and how many there are."""

    first: list[str] = []
    count: int = 0


class InputCheck(msgspec.Struct, kw_only=True):
    """How the user's files compare with the versions that a batch was submitted with."""

    changed: Paths = msgspec.field(default_factory=Paths)
    """The jobs would not get the new versions of these files."""
    changed_and_read: Paths = msgspec.field(default_factory=Paths)
    """The jobs would read the new versions of these files, in the project directory."""
    unchecked: Paths = msgspec.field(default_factory=Paths)
    why_unchecked: WhyUnchecked | None = None


class RetryPreview(msgspec.Struct, kw_only=True):
    """What a user should know before a retry."""

    jobs: int
    """The number of failed, cancelled and skipped jobs that would run."""
    blocked: int
    """The number that would only be skipped again, because of `upstream`."""
    upstream: list[UpstreamFailure]
    """The first few, among the batches that the caller may see."""
    may_retry_upstream: bool
    inputs: InputCheck = msgspec.field(default_factory=InputCheck)
    may_run_again: bool = False
    """Whether `POST /v1/run-again` can submit the work again for the caller."""
    command: str | None = None
    """The command that would be repeated."""
    form: str | None = None
    """The form that made the batch, as PROJECT/NAME, if the caller may run that form."""


class RepeatRequest(msgspec.Struct):
    """The server's request to the process that repeats a batch's `surefoot run` command."""

    context: Context
    project: str
    after: list[int]
    idempotency_key: str
