"""A step's stored settings, with the functions that parse and validate their values.

The keys that users write to set them are declared in `workflow.schema`.
"""

import re
from collections.abc import Callable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from surefoot.errors import BadInput
from surefoot.spec import units
from surefoot.spec.limits import DEFAULT_LOG_BYTES, DEFAULT_MAX_COPY_BYTES
from surefoot.spec.text import printable, quoted

NAME = r"\w[\w.-]{0,62}"
"""The pattern for the name of a pool, a label or a node."""
_BILLION = 1_000_000_000
MIN_PRIORITY = -_BILLION
_Count = Annotated[int, Meta(ge=0, le=_BILLION)]
_Positive = Annotated[int, Meta(ge=1, le=_BILLION)]
_Bytes = Annotated[int, Meta(ge=1, le=units.MAX_BYTES)]
_Seconds = Annotated[float, Meta(ge=0, le=units.MAX_SECONDS)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A step's resources, timeouts, retries and placement, which can change in a live batch."""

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
    priority: Annotated[int, Meta(ge=MIN_PRIORITY, le=_BILLION)] = 0
    max_log_bytes: _Bytes = DEFAULT_LOG_BYTES
    pool: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    limits: tuple[tuple[str, _Positive], ...] = ()
    preemptible: bool = False
    secrets: tuple[str, ...] = ()
    max_copy_bytes: _Bytes = DEFAULT_MAX_COPY_BYTES


class GroupLimits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Limits that apply to all the jobs of a group together, or to the whole batch."""

    max_failures: _Positive | None = None
    max_parallel: _Positive | None = None


GROUP_KEYS = GroupLimits.__struct_fields__


def parse_exit_codes(text: str) -> tuple[int, ...]:
    return tuple(units.parse_integer(code, 1, 255) for code in text.split(","))


def parse_on_lost(text: str) -> str:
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
    """Parse labels such as `arch=x86,os=linux`.

    With `has_choices`, a step may ask for `a|b=yes`, which a node with either label satisfies.
    """
    labels = {}
    for written in text.split(","):
        name, equals, value = written.partition("=")
        if not equals or printable(value) != value:
            raise BadInput(f"{quoted(written)} must be a name and a value, like arch=x86.")
        labels["|".join(map(parse_name, name.split("|") if has_choices else [name]))] = value
    return tuple(sorted(labels.items()))


def parse_limits(text: str) -> tuple[tuple[str, int], ...]:
    pairs = (written.partition("=") for written in text.split(","))
    amounts = {
        parse_name(name): units.parse_integer(n if is_set else "1", 1) for name, is_set, n in pairs
    }
    return tuple(sorted(amounts.items()))


def parse_secret_name(text: str) -> str:
    if not re.fullmatch(r"(?!SUREFOOT_)[A-Za-z_]\w{0,99}", text, re.ASCII):
        raise BadInput(f"{quoted(text)} must be a name for a variable, and not one of Surefoot's.")
    return text


def parse_secrets(text: str) -> tuple[str, ...]:
    return tuple(sorted(set(map(parse_secret_name, text.split(",")))))


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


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
