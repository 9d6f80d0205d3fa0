"""A batch as it is submitted and stored, and the checks that client and server both make."""

import posixpath
import re
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from surefoot.errors import BadInput, TooLarge
from surefoot.spec import images, limits, urls, webhooks
from surefoot.spec.commands import Command, Run, resource_values
from surefoot.spec.edges import Edge
from surefoot.spec.files import (
    FileEntry,
    FileTemplates,
    OutputPath,
    PathTemplate,
    Reference,
    Stage,
    list_names,
)
from surefoot.spec.items import Items, RowReader, Source, names_of
from surefoot.spec.placeholders import Placeholders
from surefoot.spec.settings import GroupLimits, Settings, check_settings
from surefoot.spec.text import printable, quoted, to_bytes

ROWS_PER_PAGE = 128
CANDIDATES = -1
"""In place of an entry: the user's files that a late step's inputs could turn out to name."""
INHERITED = ("CONDA_PREFIX", "VIRTUAL_ENV", "LOADEDMODULES")
"""The submitter's variables that are in a cache key, since they say which tools are found."""
_Index = Annotated[int, Meta(ge=CANDIDATES, le=1 << 53)]
_STEP_NAME = re.compile(r"[A-Za-z_][\w-]*(\.[A-Za-z_][\w-]*)*", re.ASCII)


class Pairing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    producer: str
    is_previous: bool


class DynamicGlob(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A glob over what earlier steps make. Until it is expanded, one job stands for the step."""

    source: int
    pattern: str
    producers: tuple[str, ...]
    pairings: tuple[Pairing, ...] = ()
    is_expanded: bool = False


class StepSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    run: Run
    sources: tuple[Source, ...] = ()
    zipped: bool = False
    env: dict[str, str] = {}
    settings: Settings = Settings()
    params: dict[str, str] = {}
    setup: str | None = None
    inputs: tuple[FileEntry, ...] = ()
    outputs: tuple[FileEntry, ...] = ()
    cache: bool = True
    version: str | None = None
    always: bool = False
    image: str | None = None
    checkpoint: str | None = None
    is_staged: bool = False
    """It has inputs that would not be in the project on its node, so it needs a directory."""
    needs_project: bool = False
    """It reads the project in place, so its node must share that."""
    reads_outside: bool = False
    """It has inputs that are not in the store: URLs, or files in place."""
    late: DynamicGlob | None = None
    task_images: tuple[str, ...] = ()
    """If it has any, it is a TES task: `run` is only shown, and the context's document is run."""
    stage: Stage | None = None
    """For the inputs that do not state their own."""
    may_link: bool = False
    """Its submitter was warned that a large input is a symlink where it cannot be mounted."""

    @property
    def has_files(self) -> bool:
        return bool(self.inputs or self.outputs or self.checkpoint or self.task_images)

    @property
    def has_key(self) -> bool:
        return bool(self.outputs or self.checkpoint)

    @property
    def is_unexpanded(self) -> bool:
        return self.late is not None and not self.late.is_expanded

    def items(self) -> Items:
        return Items(() if self.is_unexpanded else self.sources, self.zipped)

    def command(self) -> Command:
        lists = list_names(self.inputs, self.outputs)
        names = Placeholders(names_of(self.sources), tuple(self.params), lists)
        return Command(self.run, names, self.env, self.setup)

    def file_templates(self) -> FileTemplates:
        return FileTemplates(self.inputs, self.outputs, self.path_placeholders())

    def checkpoint_template(self) -> PathTemplate | None:
        if self.checkpoint is None:
            return None
        template = PathTemplate(
            FileEntry(self.checkpoint),
            Placeholders(names_of(self.sources), tuple(self.params)),
            True,
        )
        template.shape(self.params)
        return template

    def path_placeholders(self) -> Placeholders:
        names = names_of(self.sources)
        is_chunked = any(getattr(source, "chunk", None) for source in self.sources)
        return Placeholders(names, (*self.params, *(["i"] if is_chunked else [])))


class Jobs:
    """A step's jobs, by position: their values, and the files that they declare."""

    def __init__(self, spec: StepSpec, items: Items, read_row: RowReader) -> None:
        self.spec = spec
        self.items = items
        self.read_row = read_row
        self.files = spec.file_templates()
        settings = spec.settings
        self._shared = spec.params | resource_values(settings.millicpus, settings.memory_bytes or 0)

    def values(self, position: int) -> dict[str, str]:
        return dict(zip(self.items.names, self.items.values(position, self.read_row), strict=True))

    def named(self, position: int) -> dict[str, str]:
        return self._shared | self.values(position)

    def outputs(self, position: int) -> list[OutputPath]:
        return self.files.output_paths(self.named(position), self.items.chunk(position))[0]


class Publish(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    to: str | None = None
    mode: Literal["copy", "link"] = "copy"


class Document(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a bridge keeps with a batch. Only the owner, and the job, get the private part."""

    public: str
    private: str


class Context(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What jobs inherit from the submitter. It may hold secrets, so only `debug` is told it."""

    directory: str
    environment: dict[str, str]
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    publish: Publish = Publish()
    use_cache: bool = True
    is_foreign: bool = False
    """It came over the network, so it has only the variables that its steps name."""
    client_publishes: bool = False
    document: Document | None = None
    marked: tuple[str, ...] = ()
    """Top-level names in the project where steps read outputs and the user's files together.

    Outputs published under them are marked, so that a later run can tell the two apart.
    """

    @property
    def destination(self) -> str:
        """Where outputs are published, ending in a slash."""
        return (self.publish.to or self.directory).rstrip("/") + "/"

    def marks(self, outputs: Iterable[str]) -> bool:
        """Say whether a job's outputs are to be marked. Inputs are read only from the project."""
        is_in_project = self.destination == self.directory.rstrip("/") + "/"
        return is_in_project and any(path.partition("/")[0] in self.marked for path in outputs)

    def has_own_workdir(self, step: StepSpec) -> bool:
        """Say whether a step's attempts get directories of their own."""
        return bool(step.has_key or step.is_staged or step.task_images)


class BatchSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    steps: Annotated[tuple[StepSpec, ...], Meta(min_length=1)]
    context: Context
    project: str | None = None
    """By default, the server takes the caller's."""
    key: str | None = None
    groups: dict[str, GroupLimits] = {}
    """The empty name is the whole batch."""
    after: tuple[int, ...] = ()
    into: int | None = None
    webhook: str | None = None
    fingerprint: str | None = None
    """While a batch with the same one lives, the submission attaches to that batch."""


class _Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What follows a batch in its submission, a line at a time."""

    step: Annotated[int, Meta(ge=0)]


class Page(_Part, frozen=True, tag="page"):
    """The next `ROWS_PER_PAGE` rows of a table; only its last page may be shorter."""

    source: int
    rows: list[list[str]]


class Edges(_Part, frozen=True, tag="edges"):
    edges: list[Edge]


class Inputs(_Part, frozen=True, tag="inputs"):
    """What each path or pattern of each entry was found to mean."""

    bound: list[tuple[_Index, str, list[Reference]]]


class Outputs(_Part, frozen=True, tag="outputs"):
    declared: list[tuple[_Index, OutputPath]]


Part = Page | Edges | Inputs | Outputs


def check_batch(batch: BatchSpec) -> list[Items]:
    """Refuse a batch that could not run, and return each step's items."""
    check_labels(batch)
    if len({step.name for step in batch.steps}) < len(batch.steps):
        raise BadInput("two steps have the same name.")
    items = [_check_step(step) for step in batch.steps]
    check_size(len(items), sum(each.total for each in items))
    return items


def check_size(steps: int, jobs: int) -> None:
    for what, count, limit in (
        ("steps", steps, limits.MAX_STEPS_PER_BATCH),
        ("jobs", jobs, limits.MAX_JOBS_PER_BATCH),
    ):
        if count > limit:
            raise TooLarge(f"that is {count:,} {what}; the limit is {limit:,} in a batch.")


def check_walked(items: int) -> None:
    if items > limits.MAX_WALKED_JOBS:
        raise TooLarge(
            f"that is {items:,} items with files; the limit is {limits.MAX_WALKED_JOBS:,}."
        )


def check_labels(batch: BatchSpec) -> None:
    for what, label in (("name", batch.name), ("project", batch.project), ("key", batch.key)):
        if label is not None and not _is_label(label):
            raise BadInput(
                f"the {what} {quoted(label)} must be 1 to {limits.MAX_NAME_CHARACTERS} "
                "printable characters."
            )
    for directory in (batch.context.directory, batch.context.destination):
        check_value(directory, "the directory")
        if directory != batch.context.directory and urls.is_url(directory):
            if not directory.startswith(urls.TO_IPFS):
                urls.bucket_folder(directory)
        elif not directory.startswith("/"):
            raise BadInput(f"the directory {quoted(directory)} is not absolute.")
    _check_variables(batch.context.environment)
    if batch.into is not None and (batch.after or batch.key or batch.webhook):
        raise BadInput(
            "--into adds to a batch that exists: it takes no --after, --key or --webhook."
        )
    if batch.webhook is not None:
        webhooks.place_of(batch.webhook)


def _is_label(text: str) -> bool:
    return 0 < len(text) <= limits.MAX_NAME_CHARACTERS and printable(text) == text


def groups_of(step: str) -> list[str]:
    """List the groups that hold a step, from the batch, which has no name, to the step itself."""
    return ["", *(step[: dot.start()] for dot in re.finditer(r"\.", step)), step]


def check_step_name(name: str) -> None:
    if not _STEP_NAME.fullmatch(name) or len(name) > limits.MAX_NAME_CHARACTERS:
        raise BadInput(f"the step name {quoted(name)} must be words joined by dots.")


def _check_step(step: StepSpec) -> Items:
    check_step_name(step.name)
    check_settings(step.settings)
    check_command(step)
    step.file_templates()
    if step.late and (step.late.is_expanded or not 0 <= step.late.source < len(step.sources)):
        raise BadInput(f"the late glob of {quoted(step.name)} is not one of its sources.")
    return step.items()


def check_command(step: StepSpec) -> Command:
    _check_variables(step.env)
    for word in (step.run,) if isinstance(step.run, str) else step.run or ():
        check_value(word, "the command")
    check_value(step.setup or "", "setup")
    for image in (*step.task_images, *([] if step.image is None else [step.image])):
        images.located(image, "/")
    if step.task_images and (step.image or step.setup):
        raise BadInput("a task takes no image or setup of its own.")
    if step.checkpoint and posixpath.normpath(step.checkpoint).split("/")[0] in ("", ".."):
        raise BadInput(
            f"the checkpoint {quoted(step.checkpoint)} must be a path inside the job's directory."
        )
    step.checkpoint_template()
    taken = (*step.params, *list_names(step.inputs, step.outputs))
    if twice := [name for name in names_of(step.sources) if name in taken]:
        other = "a parameter" if twice[0] in step.params else f"the step's {twice[0]}"
        raise BadInput(f"{{{twice[0]}}} is defined twice, by a source and by {other}.")
    command = step.command()
    check_memory_is_stated(command, step.settings)
    return command


def check_memory_is_stated(command: Command, settings: Settings) -> None:
    if settings.memory_bytes is None and any(f.name == "memory_mb" for f in command.fields):
        raise BadInput("{memory_mb} has no value unless memory is stated, as with --memory 4G.")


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
