"""The TES message types, and the messages between the TES bridge and a task's runner.

TES clients reject unknown fields, so no fields are added and default values are omitted.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

TesState = Literal[
    "UNKNOWN",
    "QUEUED",
    "INITIALIZING",
    "RUNNING",
    "PAUSED",
    "COMPLETE",
    "EXECUTOR_ERROR",
    "SYSTEM_ERROR",
    "CANCELED",
    "PREEMPTED",
    "CANCELING",
]
FileType = Literal["FILE", "DIRECTORY"]
Word = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
_Gigabytes = Annotated[float, Meta(ge=0, le=1e6)]
SYSTEM_ERROR = 125
"""The runner's exit code when no executor is at fault. Container runtimes use the same code."""


class _TesMessage(msgspec.Struct, omit_defaults=True, kw_only=True):
    pass


class TesInput(_TesMessage, kw_only=True):
    """A file or directory that a task reads, from a URL or from inline content."""

    name: str | None = None
    description: str | None = None
    url: Word | None = None
    path: Word
    type: FileType | None = None
    content: str | None = None
    streamable: bool | None = None


class TesOutput(_TesMessage, kw_only=True):
    """A file or directory that a task writes, and the URL to upload it to."""

    name: str | None = None
    description: str | None = None
    url: Word
    path: Word
    path_prefix: Word | None = None
    type: FileType | None = None


class TesExecutor(_TesMessage):
    """One command of a task, and the container image that it runs in."""

    image: str
    command: Annotated[list[Word], Meta(min_length=1)]
    workdir: Word | None = None
    stdin: Word | None = None
    stdout: Word | None = None
    stderr: Word | None = None
    env: dict[Word, Word] | None = None
    ignore_error: bool | None = None


class TesResources(_TesMessage):
    """The resources and backend parameters that a task requests."""

    cpu_cores: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    preemptible: bool | None = None
    ram_gb: _Gigabytes | None = None
    disk_gb: _Gigabytes | None = None
    zones: list[str] | None = None
    backend_parameters: dict[str, str] | None = None
    backend_parameters_strict: bool | None = None


class TesTask(_TesMessage, kw_only=True):
    """A TES task, as a client submits it."""

    name: str | None = None
    description: str | None = None
    inputs: list[TesInput] | None = None
    outputs: list[TesOutput] | None = None
    resources: TesResources | None = None
    executors: Annotated[list[TesExecutor], Meta(min_length=1)]
    volumes: list[Word] | None = None
    tags: dict[str, str] | None = None


class StoredTask(msgspec.Struct):
    """A task as it is stored. It omits the inputs' inline content, which only the owner may see."""

    task: TesTask
    roots: tuple[str, ...]
    outputs_are_optional: bool
    secrets: tuple[str, ...]
    warnings: list[str]


Contents = dict[int, str]
"""The inline content of a task's inputs, by each input's index."""


class ExecutorLog(_TesMessage, kw_only=True):
    """The result of running one executor: its times, exit code and the end of its output."""

    start_time: str
    end_time: str
    stdout: str | None = None
    stderr: str | None = None
    exit_code: int


class OutputLog(_TesMessage):
    """The record of one output file that was uploaded."""

    url: str
    path: str
    size_bytes: str


class RunnerEvent(_TesMessage):
    """One event that the runner writes as a line of the job's stdout. Only one field is set."""

    began: str | None = None
    ran: ExecutorLog | None = None
    uploaded: OutputLog | None = None
    directory: str | None = None
    """The path of an input or output that turned out to be a directory."""
    said: str | None = None


def rfc_3339(seconds: float) -> str:
    from datetime import UTC, datetime

    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
