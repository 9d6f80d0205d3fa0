"""A batch as it is submitted and stored, and the checks that client and server both make."""

import re
from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.errors import BadInput, TooLarge
from surefoot.spec import limits
from surefoot.spec.commands import Command, Run
from surefoot.spec.items import Items, Source
from surefoot.spec.settings import Settings, check_settings
from surefoot.spec.text import printable, quoted, to_bytes

ROWS_PER_PAGE = 128
_STEP_NAME = re.compile(r"[A-Za-z_][\w-]*(\.[A-Za-z_][\w-]*)*", re.ASCII)


class StepSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    run: Run
    sources: tuple[Source, ...] = ()
    zipped: bool = False
    env: dict[str, str] = {}
    settings: Settings = Settings()


class Context(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What jobs inherit from the submitter. It may hold secrets, so no reply includes it."""

    directory: str
    environment: dict[str, str]
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022


class BatchSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    steps: Annotated[tuple[StepSpec, ...], Meta(min_length=1)]
    context: Context
    project: str = "default"
    key: str | None = None


class Page(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The next `ROWS_PER_PAGE` rows of a table; only its last page may be shorter."""

    step: int
    source: int
    rows: list[list[str]]


def check_batch(batch: BatchSpec) -> list[Items]:
    """Refuse a batch that could not run, and return each step's items."""
    for what, label in (("name", batch.name), ("project", batch.project), ("key", batch.key)):
        if label is not None and not _is_label(label):
            raise BadInput(
                f"the {what} {quoted(label)} must be 1 to {limits.MAX_NAME_CHARACTERS} "
                "printable characters."
            )
    check_value(batch.context.directory, "the directory")
    if not batch.context.directory.startswith("/"):
        raise BadInput(f"the directory {quoted(batch.context.directory)} is not absolute.")
    _check_variables(batch.context.environment)
    if len({step.name for step in batch.steps}) < len(batch.steps):
        raise BadInput("two steps have the same name.")
    items = [_check_step(step) for step in batch.steps]
    if (total := sum(each.total for each in items)) > limits.MAX_JOBS_PER_BATCH:
        raise TooLarge(
            f"that is {total:,} jobs; the limit is {limits.MAX_JOBS_PER_BATCH:,} in a batch."
        )
    return items


def _is_label(text: str) -> bool:
    return 0 < len(text) <= limits.MAX_NAME_CHARACTERS and printable(text) == text


def _check_step(step: StepSpec) -> Items:
    if not _STEP_NAME.fullmatch(step.name):
        raise BadInput(f"the step name {quoted(step.name)} must be words joined by dots.")
    check_settings(step.settings)
    _check_variables(step.env)
    for word in (step.run,) if isinstance(step.run, str) else step.run or ():
        check_value(word, "the command")
    items = Items(step.sources, step.zipped)
    command = Command(step.run, items.names, step.env)
    if step.settings.memory_bytes is None and any(f.name == "memory_mb" for f in command.fields):
        raise BadInput("{memory_mb} has no value unless memory is stated, as with --memory 4G.")
    return items


def _check_variables(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        if not name or "=" in name:
            raise BadInput(f"{quoted(name)} is not a name for an environment variable.")
        check_value(name + value, f"the variable {quoted(name)}")


def check_value(value: str, what: str) -> None:
    """Refuse text that no process can be given."""
    if "\0" in value:
        raise BadInput(f"{what} holds a NUL byte, which no command can be given.")
    try:
        size = len(to_bytes(value))
    except UnicodeEncodeError:
        raise BadInput(f"{what} holds half of a UTF-16 surrogate pair.") from None
    if size > limits.MAX_VALUE_BYTES:
        raise TooLarge(f"{what} is {size:,} bytes; the limit is {limits.MAX_VALUE_BYTES:,}.")
