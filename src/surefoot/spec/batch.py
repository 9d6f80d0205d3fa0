"""The types that describe a submitted batch, and the checks that client and server both run."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from surefoot.errors import BadInput, TooLarge
from surefoot.spec import containers, images, limits, units, urls, webhooks
from surefoot.spec.calls import OPEN_RANGE, CallOptions, CallPage
from surefoot.spec.commands import CommandTemplate, Run, describe, resource_values
from surefoot.spec.conda import CondaEnvironment
from surefoot.spec.containers import Entrypoint, StepMount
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
from surefoot.spec.formulas import ATTEMPT, Formula
from surefoot.spec.items import RESOURCE_NAMES, Items, Range, RowReader, Source, Table, names_of
from surefoot.spec.late_sources import LateSource
from surefoot.spec.modes import PublisherMode, SubmitterMode, WorkdirMode
from surefoot.spec.output_fates import OutputFates
from surefoot.spec.placeholders import PlaceholderParser
from surefoot.spec.provenance import Offer
from surefoot.spec.settings import PER_JOB_FIELDS, GroupLimits, Settings, check_settings
from surefoot.spec.text import counted, printable, quoted, to_bytes

ROWS_PER_PAGE = 128
CANDIDATES = -1
"""A special input index for the user's files that a dynamic step's inputs might name later."""
ITEM = -2
"""A special input index for the outputs that a step's items are, or are read from."""
INHERITED = ("CONDA_PREFIX", "VIRTUAL_ENV", "LOADEDMODULES")
"""The submitter's variables that go into a cache key, because they decide which tools are found."""
_Index = Annotated[int, Meta(ge=ITEM, le=1 << 53)]
_STEP_NAME = re.compile(r"[A-Za-z_][\w-]*(\.\w[\w-]*)*", re.ASCII)


class Returned(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A value that a step reads from the returns of another step."""

    step: str
    name: str


class Omission(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Why a whole step is omitted, when that is known at submission."""

    reason: Literal["condition_false", "no_rows", "upstream_omitted"]
    evidence: tuple[str, ...]


class StepSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Describes one step of a batch: its command template, item sources, files and settings."""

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
    # The next three flags are the stored form of `workdir` and `opens_paths_or_urls`. Read those.
    is_staged: bool = False
    """The step needs its own directory, because its node's project directory would lack inputs."""
    needs_project: bool = False
    """The step reads the project directory in place, so its node must share that directory."""
    reads_outside: bool = False
    """The step has inputs that are not in the store: URLs, or files that are read in place."""
    late: LateSource | None = None
    task_images: tuple[str, ...] = ()
    """The images of a TES task.

    If there are any, `run` is only displayed, and the job runs the task in `Context.document`.
    """
    stage: Stage | None = None
    """How to stage the inputs that have no `stage` of their own."""
    may_link: bool = False
    """A large input may be a symlink where it cannot be mounted. The submitter was warned."""
    mounts: tuple[StepMount, ...] = ()
    shm_size: Annotated[int, Meta(ge=1, le=units.MAX_BYTES)] | None = None
    """The size of /dev/shm in the container, in bytes."""
    entrypoint: Entrypoint = False
    conda: CondaEnvironment | None = None
    when: tuple[Formula, ...] = ()
    """A job is omitted unless all of these conditions are true for it."""
    omitted: Omission | None = None
    lists: tuple[str, ...] = ()
    """The parameters, item values and returns that are lists, as `word_lists` stores them."""
    returns: dict[str, Returned] = {}
    """The returns that the step reads, by the names under which it reads them."""
    has_readers: bool = False
    """Another step reads this step's returns."""
    resources: dict[str, Formula | str] = {}
    """The keys such as `memory` that differ by job, each with its expression or its template."""
    checks_item: bool = False
    """The step's items are outputs that may never be made. Such an item gets no job."""
    call: CallOptions | None = None

    @property
    def container_keys(self) -> list[str]:
        """The keys for its container that the step sets, apart from `image`."""
        return [key for key in containers.KEYS if getattr(self, key)]

    @property
    def has_files(self) -> bool:
        return bool(self.inputs or self.outputs or self.checkpoint or self.task_images)

    @property
    def has_key(self) -> bool:
        return bool(self.outputs or self.checkpoint or (self.call and self.cache))

    @property
    def has_file_checks(self) -> bool:
        """Whether a job's files, item or values must be looked up before it runs."""
        has_values = self.when or self.omitted or self.returns or self.resources or self.call
        return bool(self.has_files or self.late or self.checks_item or has_values)

    @property
    def workdir(self) -> WorkdirMode:
        if self.has_key or self.is_staged or self.task_images or self.call:
            return WorkdirMode.OWN_NEAR_PROJECT if self.needs_project else WorkdirMode.OWN
        return WorkdirMode.PROJECT if self.needs_project else WorkdirMode.PROJECT_OR_SCRATCH

    @property
    def opens_paths_or_urls(self) -> bool:
        """Whether a node must open an input, a directory or software that the submitter named."""
        has_software = self.image or self.task_images or self.conda
        return bool(self.reads_outside or self.needs_project or has_software)

    @property
    def is_dynamic(self) -> bool:
        """Whether the step's jobs come from placeholders, and not from `items`."""
        return self.late is not None and not self.late.is_expanded

    @property
    def value_names(self) -> tuple[str, ...]:
        """The names of the values that a node gets for each job."""
        return (*names_of(self.sources), *self.returns)

    def described(self) -> str:
        """Return the command's template, or the function's name, for display."""
        return f"{self.call.function}(...)" if self.call else describe(self.run)

    def command_texts(self) -> list[str]:
        run = (self.run,) if isinstance(self.run, str) else self.run or ()
        return [*run, *self.env.values(), self.setup or ""]

    def texts(self) -> list[str]:
        """List every text in the step that may contain placeholders."""
        files = (entry.path for entry in (*self.inputs, *self.outputs))
        rules = (rule for rule in self.resources.values() if isinstance(rule, str))
        return [*self.command_texts(), self.checkpoint or "", *files, *rules]

    def formulas(self) -> list[Formula]:
        return [
            *self.when,
            *(each for each in self.resources.values() if isinstance(each, Formula)),
        ]

    def items(self) -> Items:
        return Items(() if self.is_dynamic else self.sources, self.zipped)

    def placeholders(self) -> PlaceholderParser:
        return PlaceholderParser(
            names_of(self.sources),
            (*self.params, *self.returns),
            list_names(self.inputs, self.outputs),
            self.lists,
        )

    def command(self) -> CommandTemplate:
        return CommandTemplate(
            self.run, self.placeholders(), self.env, self.setup, self.conda is not None
        )

    def file_templates(self) -> FileTemplates:
        return FileTemplates(self.inputs, self.outputs, self.path_placeholders())

    def checkpoint_template(self) -> PathTemplate | None:
        if self.checkpoint is None:
            return None
        template = PathTemplate(
            FileEntry(self.checkpoint),
            PlaceholderParser(names_of(self.sources), tuple(self.params)),
            True,
        )
        template.shape(self.params)
        return template

    def path_placeholders(self) -> PlaceholderParser:
        names = names_of(self.sources)
        is_chunked = any(getattr(source, "chunk", None) for source in self.sources)
        others = (*self.params, *(["i"] if is_chunked else []))
        return PlaceholderParser(names, others, (), self.lists)


class Jobs:
    """Looks up the placeholder values and declared files of a step's jobs, by job position."""

    def __init__(self, spec: StepSpec, items: Items, read_row: RowReader) -> None:
        self.spec = spec
        self.items = items
        self.read_row = read_row
        self.files = spec.file_templates()
        settings = spec.settings
        self._shared = spec.params | resource_values(settings.millicpus, settings.memory_bytes or 0)

    def values(self, position: int) -> dict[str, str]:
        items = self.items
        values = dict(zip(items.names, items.values(position, self.read_row), strict=True))
        for name in items.unknown_names(position):
            del values[name]
        return values

    def named(self, position: int) -> dict[str, str]:
        return self._shared | self.values(position)

    def fates(self, position: int) -> OutputFates:
        return OutputFates(self.files, self.named(position), self.items.chunk(position))

    def known(self, position: int) -> dict[str, str]:
        """Return the values that are fixed for a job, or for all the jobs of a placeholder."""
        return self.spec.params | self.values(position)

    def outputs(self, position: int) -> list[OutputPath]:
        return self.files.output_paths(self.named(position), self.items.chunk(position))[0]


class Publish(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Says where a batch's outputs are published, and whether as copies or as links."""

    to: str | None = None
    mode: Literal["copy", "link"] = "copy"


class Document(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Data that a bridge stores with a batch.

    Only the batch's owner and the job can read the private part.
    """

    public: str
    private: str


class Context(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What jobs inherit from the submitter, such as the directory and the environment.

    It may contain secrets, so among the commands only `debug` receives it.
    """

    directory: str
    environment: dict[str, str]
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    publish: Publish = Publish()
    use_cache: bool = True
    is_foreign: bool = False
    """The stored form of `submitter`."""
    client_publishes: bool = False
    """The stored form of `publisher`."""
    document: Document | None = None
    marked: tuple[str, ...] = ()
    """The top-level names in the project directory that hold both outputs and the user's inputs.

    Outputs that are published under these names are marked, so that a later run can tell them from
    the user's files.
    """
    private_env: tuple[str, ...] = ()
    """The steps' variables whose values came from the submitter's shell, and are not recorded."""
    installed: dict[str, str] = {}
    """A checksum of the packages in each active environment, by the variable that names it."""

    @property
    def submitter(self) -> SubmitterMode:
        return SubmitterMode.REMOTE if self.is_foreign else SubmitterMode.LOCAL

    @property
    def publisher(self) -> PublisherMode:
        return PublisherMode.CLIENT if self.client_publishes else PublisherMode.NODE

    @property
    def destination(self) -> str:
        """The directory or URL where outputs are published, with a trailing slash."""
        return (self.publish.to or self.directory).rstrip("/") + "/"

    def marks(self, outputs: Iterable[str]) -> bool:
        """Say whether a job's outputs must be marked when they are published.

        Inputs are read only from the project directory, so outputs that go elsewhere need no mark.
        """
        is_in_project_directory = self.destination == self.directory.rstrip("/") + "/"
        return is_in_project_directory and any(
            path.partition("/")[0] in self.marked for path in outputs
        )


class BatchSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Describes one submission: its steps, their context, and the options for the whole batch."""

    name: str
    steps: Annotated[tuple[StepSpec, ...], Meta(min_length=1)]
    context: Context
    project: str | None = None
    """If this is None, the server uses the caller's project."""
    key: str | None = None
    groups: dict[str, GroupLimits] = {}
    """The limits of each group, by name. The empty name means the whole batch."""
    after: tuple[int, ...] = ()
    into: int | None = None
    webhook: str | None = None
    paused: bool = False
    fingerprint: str | None = None
    """If a live batch has the same fingerprint, the submission attaches to that batch."""


class _Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Data about one step that follows the `BatchSpec` in a submission, one part per line."""

    step: Annotated[int, Meta(ge=0)]


class Page(_Part, frozen=True, tag="page"):
    """The next `ROWS_PER_PAGE` rows of a table. Only a table's last page may be shorter."""

    source: int
    rows: list[list[str]]


class Edges(_Part, frozen=True, tag="edges"):
    """The part of a submission that lists a step's dependencies on other jobs."""

    edges: list[Edge]


class Inputs(_Part, frozen=True, tag="inputs"):
    """The part of a submission that says what each input path or pattern of a step refers to."""

    bound: list[tuple[_Index, str, list[Reference]]]


class Outputs(_Part, frozen=True, tag="outputs"):
    """The part of a submission that lists a step's declared outputs, by job position."""

    declared: list[tuple[_Index, OutputPath]]


class Offers(_Part, frozen=True, tag="offers"):
    """The part of a submission that offers a step the results that the destination already has."""

    offers: list[Offer]


class Calls(_Part, frozen=True, tag="calls"):
    """The next page of a step's function calls."""

    page: CallPage


class WorkflowFiles(_Part, frozen=True, tag="workflow"):
    """The part of a submission that holds its workflow file, modules and sheets, for `export`."""

    main: str
    files: dict[str, bytes]
    """The contents of each file, by its path in the project."""


Part = Page | Edges | Inputs | Outputs | Offers | Calls | WorkflowFiles


def check_batch(batch: BatchSpec) -> list[int]:
    """Validate a batch and return each step's number of jobs. A bad batch raises `BadInput`."""
    check_labels(batch)
    for name, count in Counter(step.name for step in batch.steps).items():
        if count > 1:
            raise BadInput(f"{count} steps are named {quoted(name)}. Give each step its own name.")
    totals = [_check_step(step) for step in batch.steps]
    check_size(len(totals), sum(totals))
    return totals


def check_size(steps: int, jobs: int) -> None:
    for what, count, limit in (
        ("steps", steps, limits.MAX_STEPS_PER_BATCH),
        ("jobs", jobs, limits.MAX_JOBS_PER_BATCH),
    ):
        if count > limit:
            raise TooLarge(f"the batch has {count:,} {what}; the limit is {limit:,}.")


def check_items_with_files(items: int) -> None:
    if items > limits.MAX_WALKED_JOBS:
        raise TooLarge(
            f"the step declares files for {items:,} items; the limit is {limits.MAX_WALKED_JOBS:,}."
        )


def check_labels(batch: BatchSpec) -> None:
    for what, label in (("name", batch.name), ("project", batch.project), ("key", batch.key)):
        if label is not None:
            _check_label(what, label)
    for directory in (batch.context.directory, batch.context.destination):
        check_value(directory, "the directory")
        if directory != batch.context.directory and urls.is_url(directory):
            if not directory.startswith(urls.TO_IPFS):
                urls.bucket_folder(directory)
        elif not directory.startswith("/"):
            raise BadInput(f"the directory {quoted(directory)} must be an absolute path.")
    check_variables(batch.context.environment)
    if batch.into is not None and (batch.after or batch.key or batch.webhook):
        flag = "--after" if batch.after else "--key" if batch.key else "--webhook"
        raise BadInput(
            f"{flag} cannot be used with --into, because {flag} applies only to a new batch."
        )
    if batch.webhook is not None:
        webhooks.parse_url(batch.webhook)


def _check_label(what: str, text: str) -> None:
    if not text:
        raise BadInput(f"the {what} is empty.")
    if len(text) > limits.MAX_NAME_CHARACTERS:
        raise BadInput(
            f"the {what} {quoted(text)} has {len(text):,} characters; the limit is "
            f"{limits.MAX_NAME_CHARACTERS}."
        )
    if printable(text) != text:
        raise BadInput(f"the {what} {quoted(text)} contains a character that is not printable.")


def groups_of(step: str) -> list[str]:
    """List the groups that contain a step, from the batch (the empty name) to the step itself."""
    return ["", *(step[: dot.start()] for dot in re.finditer(r"\.", step)), step]


def check_step_name(name: str) -> None:
    _check_label("step name", name)
    if not _STEP_NAME.fullmatch(name):
        raise BadInput(
            f"the step name {quoted(name)} must be one word, or words joined by dots, such as "
            "tumor.align. A word has only ASCII letters, digits, _ and -. The name starts with a "
            "letter or _, and no word starts with -."
        )


def _check_step(step: StepSpec) -> int:
    check_step_name(step.name)
    check_settings(step.settings)
    check_command(step)
    step.file_templates()
    if step.late and step.late.is_expanded:
        raise BadInput(
            f"the dynamic step {quoted(step.name)} is marked as expanded, but only the server may "
            "expand a step."
        )
    if step.late and not 0 <= step.late.source < len(step.sources):
        raise BadInput(
            f"the glob of the dynamic step {quoted(step.name)} refers to source "
            f"{step.late.source}, but the step has {counted(len(step.sources), 'source')}, "
            "numbered from 0."
        )
    if step.late and not isinstance(step.sources[step.late.source], Table):
        raise BadInput(f"the late source of the dynamic step {quoted(step.name)} is not a table.")
    for formula in step.when:
        check_formula(step, formula, is_condition=True)
    for key, rule in step.resources.items():
        check_resource(step, key, rule)
    if step.call:
        return _check_calls(step, step.call)
    if step.late:
        Items(step.sources, False)
        return step.late.placeholders or 1
    return step.items().total


def _check_calls(step: StepSpec, call: CallOptions) -> int:
    subject = f"the step {quoted(step.name)} calls a function"
    if not isinstance(step.run, tuple):
        raise BadInput(f"{subject}, so its command must be a list that starts Python.")
    if step.late or step.task_images or step.checkpoint or step.returns:
        raise BadInput(f"{subject}, so it cannot have late items, a checkpoint or returns to read.")
    if not call.is_open:
        if step.items().total != call.count:
            raise BadInput(f"{subject}, but it does not have one item for each call.")
    elif step.sources != (Range(OPEN_RANGE),) or step.has_files:
        raise BadInput(f"{subject} and is open, so it cannot have files or items of its own.")
    return call.count


def check_formula(step: StepSpec, formula: Formula, is_condition: bool) -> None:
    if is_condition and ATTEMPT in formula.other_names and ATTEMPT not in step.value_names:
        raise BadInput(f"a condition cannot use {ATTEMPT}, because it is decided before the first.")
    files = list_names(step.inputs, ())
    formula.check((*step.value_names, *files, *([] if is_condition else [ATTEMPT])))


def check_resource(step: StepSpec, key: str, rule: Formula | str) -> None:
    if key not in PER_JOB_FIELDS:
        raise BadInput(
            f"{key} cannot differ from job to job. Only {', '.join(PER_JOB_FIELDS)} can."
        )
    if isinstance(rule, Formula):
        check_formula(step, rule, is_condition=False)
        return
    placeholders = step.placeholders()
    for part in placeholders.split(rule):
        if not isinstance(part, str) and (part.is_list or part.name in RESOURCE_NAMES):
            raise BadInput(
                f"{key} needs one value from the job's item, which {{{part.name}}} is not."
            )
    if placeholders.undefined_names:
        raise BadInput(placeholders.undefined_message(min(placeholders.undefined_names)))


def check_command(step: StepSpec) -> CommandTemplate:
    check_variables(step.env)
    for word in (step.run,) if isinstance(step.run, str) else step.run or ():
        check_value(word, "the command")
    check_value(step.setup or "", "setup")
    for image in (*step.task_images, *([] if step.image is None else [step.image])):
        images.resolve(image, "/")
    _check_container(step)
    _check_conda(step)
    if step.task_images and (step.image or step.setup):
        key = "image" if step.image else "setup"
        raise BadInput(f"the step {quoted(step.name)} runs a TES task, so it cannot set {key}.")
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


def _check_container(step: StepSpec) -> None:
    if step.container_keys and not step.image:
        key = step.container_keys[0]
        raise BadInput(
            f"{key} applies only to a container, but there is no image. Set image (--image), or "
            f"remove {key}."
        )
    containers.check_mounts(step.mounts)
    for word in () if isinstance(step.entrypoint, bool) else step.entrypoint:
        check_value(word, "the entrypoint")


def _check_conda(step: StepSpec) -> None:
    if not step.conda:
        return
    if step.image or step.task_images:
        raise BadInput(
            "conda cannot be used with image. Put the packages in the image, or remove one of the "
            "two keys. To do without the conda in defaults, write conda: none."
        )
    check_variables(step.conda.variables)
    check_value(step.conda.prefix or "", "the path of the conda environment")
    for package in () if step.conda.prefix else step.conda.packages:
        if not package.can_be_downloaded:
            raise BadInput(f"the conda package {quoted(package.name)} has no checksum or location.")


def check_memory_is_stated(command: CommandTemplate, settings: Settings) -> None:
    if not settings.has_stated_memory and any(f.name == "memory_mb" for f in command.fields):
        raise BadInput(
            "{memory_mb} has no value, because the step does not set memory. Set memory: 4G "
            "(--memory 4G), for example."
        )


def check_variables(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        if not name:
            raise BadInput("an environment variable has an empty name.")
        if "=" in name:
            raise BadInput(f'the name of the environment variable {quoted(name)} contains "=".')
        check_value(name + value, f"the variable {quoted(name)}")


def check_characters(value: str, what: str) -> int:
    """Reject text that no process could be given, and return its size in bytes."""
    if "\0" in value:
        raise BadInput(f"{what} contains a NUL byte, which cannot be passed to a command.")
    try:
        return len(to_bytes(value))
    except UnicodeEncodeError:
        raise BadInput(
            f"{what} is not valid Unicode: it contains half of a UTF-16 surrogate pair."
        ) from None


def check_value(value: str, what: str) -> None:
    """Reject text that cannot be passed to a process as an argument or a variable."""
    if (size := check_characters(value, what)) > limits.MAX_VALUE_BYTES:
        raise TooLarge(f"{what} is {size:,} bytes; the limit is {limits.MAX_VALUE_BYTES:,}.")
