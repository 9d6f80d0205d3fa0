"""The keys of a workflow, declared as types.

These types annotate the Python API, validate the structure of what users write, and generate the
JSON Schema. Each step key is also declared here, by the `Key` beside its type. The flags, the
workflow reader, the path check and the cache key all follow that declaration. CONTRIBUTING.md shows
how to add a key.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, Required, TypedDict, get_args

from surefoot.spec import images, settings, units
from surefoot.spec.files import Stage
from surefoot.spec.workflow.declaration import (
    Flag,
    Key,
    Kind,
    delay_setting,
    dependency,
    integer_setting,
    setting,
    size_setting,
    timeout_setting,
)

Value = str | int | float | bool
Number = str | int | float
Whole = str | int
Switch = bool | str
Names = str | Sequence[str]
# A setting of any type may be text, because it may contain a parameter such as "{threads}".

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
    """The sources of a step's items. With several sources, every combination gets a job."""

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
    """Settings that apply to all the jobs of a group together."""

    max_failures: Annotated[
        Whole, integer_setting("max_failures", 1, "Start no more jobs once this many have failed.")
    ]
    max_parallel: Annotated[
        Whole,
        integer_setting(
            "max_parallel", 1, "Run at most this many jobs at once.", ("--max-parallel", "-j")
        ),
    ]
    priority: Annotated[
        Whole, integer_setting("priority", settings.MIN_PRIORITY, "Higher goes first (0).")
    ]


class Defaults(GroupKeys, total=False):
    """The values that every step uses unless it sets its own."""

    cpus: Annotated[
        Number,
        setting(
            "millicpus",
            units.parse_millicpus,
            Flag("N"),
            "CPUs for each job (1; 0.5 works).",
            is_path=False,
        ),
    ]
    memory: Annotated[
        str, size_setting("memory_bytes", "Memory for each job, reserved and enforced: 512M, 4G.")
    ]
    gpus: Annotated[
        Whole, integer_setting("gpus", 0, "GPUs for each job, named in its CUDA_VISIBLE_DEVICES.")
    ]
    disk: Annotated[str, size_setting("disk_bytes", "Disk space reserved for each job.")]
    timeout: Annotated[
        Number, timeout_setting("timeout_seconds", "Stop a job that runs longer: 90s, 5m, 2h.")
    ]
    idle_timeout: Annotated[
        Number,
        timeout_setting("idle_timeout_seconds", "Stop a job that prints nothing for this long."),
    ]
    queue_timeout: Annotated[
        Number,
        timeout_setting("queue_timeout_seconds", "Fail a job that waits this long to start."),
    ]
    grace: Annotated[Number, delay_setting("grace_seconds", "Time between TERM and KILL (10s).")]
    retries: Annotated[Whole, integer_setting("retries", 0, "Times to run a failed job again (0).")]
    retry_on: Annotated[
        Whole | Sequence[int],
        setting(
            "retry_on",
            settings.parse_exit_codes,
            Flag("CODES"),
            "Retry only these exit codes: 75,111.",
            is_path=False,
        ),
    ]
    retry_delay: Annotated[
        Number, delay_setting("retry_delay_seconds", "Wait this long before a retry.")
    ]
    max_memory: Annotated[
        str, size_setting("max_memory_bytes", "After running out of memory, double it, up to this.")
    ]
    on_lost: Annotated[
        str,
        setting(
            "on_lost",
            settings.parse_on_lost,
            Flag("retry|fail"),
            "If a job's node is lost; fail never runs it twice.",
            is_path=False,
        ),
    ]
    max_log: Annotated[
        str,
        size_setting(
            "max_log_bytes", "Keep this much of each job's stdout, and of its stderr (256M)."
        ),
    ]
    max_copy: Annotated[
        str,
        size_setting(
            "max_copy_bytes",
            "A larger input is mounted read-only, and not copied.",
            flag_help="Mount a larger input read-only, and do not copy it (1G).",
        ),
    ]
    stage: Annotated[
        Stage,
        Key(
            Kind.VALUE,
            "Its inputs are private copies, or links to shared bytes.",
            is_path=False,
            in_cache_key=True,
            flag=Flag(
                choices=get_args(Stage),
                help="Give jobs private copies of inputs, or links, at any size.",
            ),
        ),
    ]
    pool: Annotated[
        str,
        setting(
            "pool",
            settings.parse_name,
            Flag("POOL"),
            "Run only on nodes of this pool.",
            is_path=False,
        ),
    ]
    labels: Annotated[
        Mapping[str, Value] | str,
        setting(
            "labels",
            partial(settings.parse_labels, has_choices=True),
            Flag("NAME=VALUE,...", ("--labels", "--label"), is_repeatable=True),
            "Run only on nodes with these labels.",
            is_path=False,
        ),
    ]
    limits: Annotated[
        Mapping[str, Whole] | str,
        setting(
            "limits",
            settings.parse_limits,
            Flag(
                "NAME=N,...",
                ("--limits", "--limit"),
                is_repeatable=True,
                help="Counted things that each job holds.",
            ),
            "Counted things that each job holds: {arnold: 1}.",
            is_path=False,
        ),
    ]
    secrets: Annotated[
        Names,
        setting(
            "secrets",
            settings.parse_secrets,
            Flag(
                "NAME,...",
                ("--secrets", "--secret"),
                is_repeatable=True,
                help="The project's secrets, as variables.",
            ),
            "Secrets of the project, which its jobs get as variables.",
            is_path=False,
        ),
    ]
    preemptible: Annotated[
        Switch,
        setting(
            "preemptible",
            units.parse_switch,
            Flag(help="Give way to a project under its guarantee."),
            "Its jobs give way to a project that is under its guarantee.",
            is_path=False,
        ),
    ]
    image: Annotated[
        str,
        Key(
            Kind.VALUE,
            "A container image, or a .sif file, in which its jobs run.",
            is_path=True,
            in_cache_key=True,
            flag=Flag("IMAGE", help="Run each job in a container: debian:12, tools.sif."),
            locate=images.located,
        ),
    ]
    env: Annotated[
        Mapping[str, Value],
        Key(
            Kind.CUSTOM,
            "Variables for the jobs.",
            is_path=False,
            in_cache_key=True,
            flag=Flag("NAME[=VALUE]", is_repeatable=True, help="Set a variable for the jobs."),
        ),
    ]
    setup: Annotated[
        str,
        Key(
            Kind.CUSTOM,
            "Shell text that is run first, in a login bash.",
            is_path=False,
            in_cache_key=True,
            flag=Flag("SCRIPT", help="Run this first, in a login bash: module load bwa."),
        ),
    ]
    cache: Annotated[
        Switch,
        Key(
            Kind.SWITCH, "If false, its jobs run in every batch.", is_path=False, in_cache_key=False
        ),
    ]
    version: Annotated[
        Number,
        Key(
            Kind.VALUE,
            "Part of the cache key: change it when a tool changes.",
            is_path=False,
            in_cache_key=True,
            flag=Flag("TEXT"),
        ),
    ]


class StepKeys(Defaults, total=False):
    """One command template over a list of items."""

    run: Required[
        Annotated[
            str | Sequence[Value],
            Key(
                Kind.CUSTOM, "A bash script, or a list: an argv.", is_path=False, in_cache_key=True
            ),
        ]
    ]
    # An item reaches the cache key only through the command and the paths that use its values.
    each: Annotated[Each, Key(Kind.CUSTOM, "", is_path=True, in_cache_key=False)]
    inputs: Annotated[
        Files,
        Key(
            Kind.CUSTOM,
            "Paths or patterns that its jobs read. A map names them.",
            is_path=True,
            in_cache_key=True,
            flag=Flag("PATH", ("--input",), is_repeatable=True, help="A file that each job reads."),
        ),
    ]
    outputs: Annotated[
        Files,
        Key(
            Kind.CUSTOM,
            "Paths that its jobs write. A trailing slash is a directory.",
            is_path=True,
            in_cache_key=True,
            flag=Flag(
                "PATH",
                ("--output",),
                is_repeatable=True,
                help="A file that each job writes. It is then cached.",
            ),
        ),
    ]
    after: Annotated[Names, dependency("Steps, groups or jobs (step/7) that must have succeeded.")]
    after_each: Annotated[
        Names, dependency("Steps whose job for the same item must have succeeded.")
    ]
    after_previous: Annotated[
        Names, dependency("Steps whose job for the item before must have succeeded.")
    ]
    after_any: Annotated[Names, dependency("Steps, groups or jobs that must have ended, however.")]
    checkpoint: Annotated[
        str,
        Key(
            Kind.CUSTOM,
            "A path that is saved, and given to the next attempt.",
            is_path=True,
            in_cache_key=False,
            flag=Flag("PATH"),
        ),
    ]
    always: Annotated[
        Switch,
        Key(
            Kind.SWITCH,
            "Run after its predecessors however they ended, even cancelled.",
            is_path=False,
            in_cache_key=False,
        ),
    ]


class ParamKeys(TypedDict, total=False):
    """A workflow parameter, which `-p` sets. A parameter without a default is required."""

    type: Literal["string", "int", "float", "bool", "file"]
    default: Value
    min: int | float
    max: int | float
    choices: Sequence[Value]
    help: str


class PublishKeys(TypedDict, total=False):
    """Where and how outputs are published."""

    to: Annotated[str, "A directory or an s3:// URL, in place of the project."]
    mode: Annotated[Literal["copy", "link"], "link saves a copy, with read-only links."]


class BatchKeys(GroupKeys, total=False):
    """The keys that apply to a whole batch."""

    params: Mapping[str, ParamKeys | Value]
    defaults: Defaults
    groups: Mapping[str, GroupKeys]
    publish: PublishKeys | Literal["ipfs"]


class WorkflowKeys(BatchKeys, total=False):
    """A Surefoot workflow. Paths are relative to its file."""

    name: str
    steps: Required[Mapping[str, StepKeys]]
