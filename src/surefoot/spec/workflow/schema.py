"""The keys of a workflow, as types.

They type the Python API, check the shape of what is written, and generate the JSON Schema.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Required, TypedDict

from surefoot.spec.files import Stage

Value = str | int | float | bool
Number = str | int | float
Whole = str | int
Switch = bool | str
Names = str | Sequence[str]
# A setting may be text whatever its type, since it may hold a parameter: "{threads}".

FileKeys = TypedDict(
    "FileKeys",
    {
        "path": Required[str],
        "with": Annotated[Names, "Suffixes of side files that travel with it: [.bai]."],
        "optional": Annotated[Switch, "It may be absent."],
        "partial": Annotated[Switch, "Of an input: take what its producers that succeeded made."],
        "stage": Annotated[Stage, "Of an input: a private copy, or a link to shared bytes."],
    },
    total=False,
)
Files = str | Sequence[str | FileKeys] | Mapping[str, str | FileKeys | Sequence[str | FileKeys]]


class Each(TypedDict, total=False):
    """The sources of a step's items. Several give every combination."""

    range: Annotated[Whole, "Numbers, as {i}: 1-240, 1-99x2."]
    chunk: Annotated[Whole, "Numbers for each job: {first} {last} {step} {range}."]
    glob: Annotated[str, "Paths, as {path}: on disk, or made by earlier steps."]
    lines: Annotated[str, "A file of lines, as {line}."]
    null: Annotated[Switch, "NUL separates the lines."]
    sheet: Annotated[str, "A CSV, TSV, JSON or xlsx file, as {column}."]
    by: Annotated[Names, "One job for each distinct value of these columns."]
    header: Annotated[Whole, "The sheet's header row, from 1. With none, columns are {1}, {2}..."]
    delimiter: Annotated[str, "What separates the sheet's cells: one character, tab or space."]
    encoding: Annotated[str, "The sheet's encoding, such as cp1251 or shift_jis."]
    section: Annotated[str, "The sheet's [Section] that has the jobs, or none if it has none."]
    comment: Annotated[str, "What starts a comment in the sheet (#), or none."]
    values: Annotated[Mapping[str, Sequence[Value]], "Listed values, as {name}."]
    zip: Annotated[Switch, "Pair the sources, and do not combine them."]


class GroupKeys(TypedDict, total=False):
    """Limits over all the jobs of a group."""

    max_failures: Whole
    max_parallel: Whole
    priority: Whole


class Defaults(GroupKeys, total=False):
    """What every step has unless it says otherwise."""

    cpus: Number
    memory: str
    gpus: Whole
    disk: str
    timeout: Number
    idle_timeout: Number
    queue_timeout: Number
    grace: Number
    retries: Whole
    retry_on: Whole | Sequence[int]
    retry_delay: Number
    max_memory: str
    on_lost: str
    max_log: str
    max_copy: Annotated[str, "A larger input is mounted read-only, and not copied."]
    stage: Annotated[Stage, "Its inputs are private copies, or links to shared bytes."]
    pool: str
    labels: Mapping[str, Value] | str
    limits: Annotated[Mapping[str, Whole] | str, "Counted things that each job holds: {arnold: 1}."]
    secrets: Annotated[Names, "Secrets of the project, which its jobs get as variables."]
    preemptible: Annotated[Switch, "Its jobs give way to a project that is under its guarantee."]
    image: Annotated[str, "A container image, or a .sif file, in which its jobs run."]
    env: Annotated[Mapping[str, Value], "Variables for the jobs."]
    setup: Annotated[str, "Shell text that is run first, in a login bash."]
    cache: Annotated[Switch, "If false, its jobs run in every batch."]
    version: Annotated[Number, "Part of the cache key: change it when a tool changes."]


class StepKeys(Defaults, total=False):
    """One command template over a list of items."""

    run: Required[Annotated[str | Sequence[Value], "A bash script, or a list: an argv."]]
    each: Each
    inputs: Annotated[Files, "Paths or patterns that its jobs read. A map names them."]
    outputs: Annotated[Files, "Paths that its jobs write. A trailing slash is a directory."]
    after: Annotated[Names, "Steps, groups or jobs (step/7) that must have succeeded."]
    after_each: Annotated[Names, "Steps whose job for the same item must have succeeded."]
    after_previous: Annotated[Names, "Steps whose job for the item before must have succeeded."]
    after_any: Annotated[Names, "Steps, groups or jobs that must have ended, however."]
    checkpoint: Annotated[str, "A path that is saved, and given to the next attempt."]
    always: Annotated[Switch, "Run after its predecessors however they ended, even cancelled."]


class ParamKeys(TypedDict, total=False):
    """A value that -p sets. With no default it is required."""

    type: Literal["string", "int", "float", "bool", "file"]
    default: Value
    min: int | float
    max: int | float
    choices: Sequence[Value]
    help: str


class PublishKeys(TypedDict, total=False):
    """Where and how outputs appear."""

    to: Annotated[str, "A directory or an s3:// URL, in place of the project."]
    mode: Annotated[Literal["copy", "link"], "link saves a copy, with read-only links."]


class BatchKeys(GroupKeys, total=False):
    params: Mapping[str, ParamKeys | Value]
    defaults: Defaults
    groups: Mapping[str, GroupKeys]
    publish: PublishKeys | Literal["ipfs"]


class WorkflowKeys(BatchKeys, total=False):
    """A Surefoot workflow. Paths are relative to its file."""

    name: str
    steps: Required[Mapping[str, StepKeys]]
