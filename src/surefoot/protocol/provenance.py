"""API requests and replies about provenance records."""

from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.spec.batch import WorkflowFiles
from surefoot.spec.files import File
from surefoot.spec.provenance import Key, Record

KEYS_PER_REQUEST = 5000


class RecordedKeys(msgspec.Struct, forbid_unknown_fields=True):
    """A request to find which of these cache keys a project's cache has."""

    project: str | None
    keys: Annotated[list[Key], Meta(max_length=KEYS_PER_REQUEST)]


class CachedKeys(msgspec.Struct):
    """The keys that the cache has, and what a client needs to tell whose a record is."""

    server: str
    project: str
    keys: list[str]


class RecordedJob(msgspec.Struct, kw_only=True):
    """A job that has outputs and has succeeded, as `export` describes it."""

    job: str
    record: Record
    inputs: list[File]
    """The user's own inputs and the other jobs' outputs, with no URL's login or query string."""
    directory: str
    destination: str
    started_at: float
    ended_at: float | None


class RecordsPage(msgspec.Struct):
    """One page of jobs and their records."""

    jobs: list[RecordedJob]
    cursor: str | None


class Definition(msgspec.Struct):
    """What a batch was submitted from."""

    files: list[WorkflowFiles]
    """One entry for each submission that came from a workflow file, oldest first."""
    steps: dict[str, dict[str, str | list[str]]]
    """Each step's command and declared files, by name."""
    params: dict[str, str | None]
    """The parameters that the steps use. A value is None if it may be a secret."""
