"""A step's settings: their frozen form, and the one table of how users write each of them."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from surefoot.errors import BadInput
from surefoot.spec import units
from surefoot.spec.limits import DEFAULT_LOG_BYTES, DEFAULT_MAX_COPY_BYTES
from surefoot.spec.text import printable, quoted, suggestion

NAME = r"\w[\w.-]{0,62}"
"""Of a pool, a label or a node."""
_BILLION = 1_000_000_000
_Count = Annotated[int, Meta(ge=0, le=_BILLION)]
_Positive = Annotated[int, Meta(ge=1, le=_BILLION)]
_Bytes = Annotated[int, Meta(ge=1, le=units.MAX_BYTES)]
_Seconds = Annotated[float, Meta(ge=0, le=units.MAX_SECONDS)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    millicpus: _Positive = 1000
    memory_bytes: _Bytes | None = None
    gpus: _Count = 0
    disk_bytes: _Bytes | None = None
    timeout_seconds: _Seconds | None = None
    idle_timeout_seconds: _Seconds | None = None
    queue_timeout_seconds: _Seconds | None = None
    grace_seconds: _Seconds = 10.0
    retries: _Count = 0
    retry_on: tuple[int, ...] | None = None
    retry_delay_seconds: _Seconds = 0.0
    max_memory_bytes: _Bytes | None = None
    on_lost: Literal["retry", "fail"] = "retry"
    max_failures: _Positive | None = None
    max_parallel: _Positive | None = None
    priority: Annotated[int, Meta(ge=-_BILLION, le=_BILLION)] = 0
    max_log_bytes: _Bytes = DEFAULT_LOG_BYTES
    pool: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    limits: tuple[tuple[str, _Positive], ...] = ()
    preemptible: bool = False
    secrets: tuple[str, ...] = ()
    max_copy_bytes: _Bytes = DEFAULT_MAX_COPY_BYTES


class GroupLimits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Limits over all the jobs of a group, or of the batch."""

    max_failures: _Positive | None = None
    max_parallel: _Positive | None = None


GROUP_KEYS = GroupLimits.__struct_fields__


class Key(NamedTuple):
    field: str
    parse: Callable[[str], object]
    kind: str
    help: str


def _parse_exit_codes(text: str) -> tuple[int, ...]:
    return tuple(units.parse_integer(code, 1, 255) for code in text.split(","))


def _parse_on_lost(text: str) -> str:
    if text not in ("retry", "fail"):
        raise BadInput(f'{quoted(text)} must be "retry" or "fail".')
    return text


def parse_name(text: str) -> str:
    if not re.fullmatch(NAME, text, re.ASCII):
        raise BadInput(
            f"{quoted(text)} must be up to 63 letters, digits, dots, dashes and underscores."
        )
    return text


def parse_labels(text: str, has_choices: bool = False) -> tuple[tuple[str, str], ...]:
    """A step may ask for `a|b=yes`, which either of two labels satisfies."""
    labels = {}
    for written in text.split(","):
        name, equals, value = written.partition("=")
        if not equals or printable(value) != value:
            raise BadInput(f"{quoted(written)} must be a name and a value, like arch=x86.")
        labels["|".join(map(parse_name, name.split("|") if has_choices else [name]))] = value
    return tuple(sorted(labels.items()))


def _parse_limits(text: str) -> tuple[tuple[str, int], ...]:
    pairs = (written.partition("=") for written in text.split(","))
    amounts = {
        parse_name(name): units.parse_integer(n if is_set else "1", 1) for name, is_set, n in pairs
    }
    return tuple(sorted(amounts.items()))


def parse_secret_name(text: str) -> str:
    if not re.fullmatch(r"(?!SUREFOOT_)[A-Za-z_]\w{0,99}", text, re.ASCII):
        raise BadInput(f"{quoted(text)} must be a name for a variable, and not one of Surefoot's.")
    return text


def _parse_secrets(text: str) -> tuple[str, ...]:
    return tuple(sorted(set(map(parse_secret_name, text.split(",")))))


def _size(name: str, help: str) -> Key:
    return Key(f"{name}_bytes", units.parse_bytes, "SIZE", help)


def _timeout(name: str, help: str) -> Key:
    return Key(f"{name}_seconds", units.parse_positive_seconds, "TIME", help)


def _pause(name: str, help: str) -> Key:
    return Key(f"{name}_seconds", units.parse_seconds, "TIME", help)


def _integer(name: str, least: int, help: str) -> Key:
    return Key(name, partial(units.parse_integer, least=least), "N", help)


KEYS = {
    "cpus": Key("millicpus", units.parse_millicpus, "N", "CPUs for each job (1; 0.5 works)."),
    "memory": _size("memory", "Memory for each job, reserved and enforced: 512M, 4G."),
    "gpus": _integer("gpus", 0, "GPUs for each job, named in its CUDA_VISIBLE_DEVICES."),
    "disk": _size("disk", "Disk space reserved for each job."),
    "timeout": _timeout("timeout", "Stop a job that runs longer: 90s, 5m, 2h."),
    "idle_timeout": _timeout("idle_timeout", "Stop a job that prints nothing for this long."),
    "queue_timeout": _timeout("queue_timeout", "Fail a job that waits this long to start."),
    "grace": _pause("grace", "Time between TERM and KILL (10s)."),
    "retries": _integer("retries", 0, "Times to run a failed job again (0)."),
    "retry_on": Key("retry_on", _parse_exit_codes, "CODES", "Retry only these exit codes: 75,111."),
    "retry_delay": _pause("retry_delay", "Wait this long before a retry."),
    "max_memory": _size("max_memory", "After running out of memory, double it, up to this."),
    "on_lost": Key(
        "on_lost",
        _parse_on_lost,
        "retry|fail",
        "If a job's node is lost; fail never runs it twice.",
    ),
    "max_failures": _integer("max_failures", 1, "Start no more jobs once this many have failed."),
    "max_parallel": _integer("max_parallel", 1, "Run at most this many jobs at once."),
    "priority": _integer("priority", -_BILLION, "Higher goes first (0)."),
    "max_log": _size("max_log", "Keep this much of each job's stdout, and of its stderr (256M)."),
    "max_copy": _size("max_copy", "Mount a larger input read-only, and do not copy it (1G)."),
    "pool": Key("pool", parse_name, "POOL", "Run only on nodes of this pool."),
    "labels": Key(
        "labels",
        partial(parse_labels, has_choices=True),
        "NAME=VALUE,...",
        "Run only on nodes with these labels.",
    ),
    "limits": Key("limits", _parse_limits, "NAME=N,...", "Counted things that each job holds."),
    "secrets": Key("secrets", _parse_secrets, "NAME,...", "The project's secrets, as variables."),
    "preemptible": Key(
        "preemptible",
        units.parse_switch,
        "true|false",
        "Give way to a project under its guarantee.",
    ),
}


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def with_changes(
    settings: Settings, written: Mapping[str, str], place: Callable[[str], str] = flag
) -> Settings:
    """Apply what a user wrote. `none` restores a default; `place` says where a key was written."""
    changed = msgspec.structs.replace(settings, **parsed(written, place))
    check_settings(changed, place)
    return changed


def parsed(written: Mapping[str, str], place: Callable[[str], str] = flag) -> dict[str, Any]:
    """Give the fields that written settings set."""
    changes = {}
    for key, text in written.items():
        if key not in KEYS:
            raise BadInput(f"{quoted(key)} is not a setting. {suggestion(key, KEYS)}")
        field, parse, _, _ = KEYS[key]
        try:
            changes[field] = getattr(Settings(), field) if text == "none" else parse(text)
        except BadInput as error:
            raise BadInput(f"{place(key)}: {error}") from None
    return changes


def check_settings(settings: Settings, place: Callable[[str], str] = flag) -> None:
    if settings.max_memory_bytes is not None:
        if settings.memory_bytes is None:
            raise BadInput(f"{place('max_memory')} needs {place('memory')}, the size to start at.")
        if settings.max_memory_bytes < settings.memory_bytes:
            raise BadInput(
                f"{place('max_memory')} ({units.format_bytes(settings.max_memory_bytes)}) is less "
                f"than {place('memory')} ({units.format_bytes(settings.memory_bytes)})."
            )
    if settings.preemptible and settings.on_lost == "fail":
        raise BadInput(
            f"{place('preemptible')} runs a job again, which {place('on_lost')} fail forbids."
        )
    if len(dict(settings.limits)) < len(settings.limits):
        raise BadInput(f"{place('limits')} names a limit twice.")
    if settings.retry_on and not settings.retries:
        raise BadInput(f"{place('retry_on')} needs {place('retries')}, the number of retries.")
