"""API types for registered workflows, which users can run by filling in a form."""

from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta

_Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]


class Registration(msgspec.Struct, forbid_unknown_fields=True):
    """A request to register a workflow file, with the environment in which it is to run."""

    path: Annotated[str, Meta(pattern=r"\A/[^\x00]*\Z")]
    project: str
    environment: dict[_Text, _Text]
    umask: Annotated[int, Meta(ge=0, le=0o777)]
    shared_outputs: bool = False
    """Whether every run publishes where the workflow says, and never to a folder of its own."""


class WorkflowQuery(msgspec.Struct):
    """Says which project's workflow is meant, if several of the caller's projects use its name."""

    project: str | None = None


class FormField(msgspec.Struct, kw_only=True):
    """One parameter of a workflow, as a field of its form."""

    name: str
    type: str
    default: str | None
    min: str | None
    max: str | None
    choices: list[str]
    help: str


class WorkflowView(msgspec.Struct, kw_only=True):
    """A registered workflow, as the API shows it."""

    name: str
    project: str
    path: str
    registered_by: str
    registered_at: float
    may_run: bool
    params: list[FormField] = []
    """Included only when a single workflow is requested."""
    shared_outputs: bool = False
    replaced: str | None = None
    """In the reply to a registration, the different file that had this name until now."""


class Attachment(msgspec.Struct, forbid_unknown_fields=True):
    """A file that is uploaded with a form."""

    name: _Text
    data: bytes


class Filled(msgspec.Struct, forbid_unknown_fields=True):
    """A completed form, which is a request to run a registered workflow."""

    params: dict[_Text, _Text] = {}
    files: dict[_Text, Attachment] = {}
    """The uploads for parameters of the type `file`."""


class FormMessage(msgspec.Struct):
    """A problem with a completed form, or a warning about it, in words for the form's user."""

    text: str
    field: str | None = None
    """The parameter that the message is about, if it is about a single parameter."""

    def __str__(self) -> str:
        return f"{self.field}: {self.text}" if self.field else self.text


class FormCheck(msgspec.Struct, kw_only=True):
    """The reply to a dry run: what would happen if a completed form were run."""

    params: dict[str, str]
    """The values, with the defaults. An upload is replaced by the path at which it was saved.

    To run the form without uploading again, send these as its `params`.
    """
    problems: list[FormMessage] = []
    """Why the form cannot be run. If there are any problems, the fields below are empty."""
    warnings: list[FormMessage] = []
    destination: str | None = None
    """The directory or URL for the outputs, or None if the workflow declares no outputs."""
    checksum: str = ""
    """A checksum that changes if a value, an input file or the workflow changes."""


class FormRun(msgspec.Struct, kw_only=True):
    """The form and the values that made a batch."""

    workflow: str
    project: str
    params: dict[str, str]
    """The value of every parameter. To run the form again, send these as its `params`."""
    warnings: list[FormMessage]
    is_registered: bool
    """Whether the form still exists, in a project that the caller may see."""
    may_run: bool
    """Whether the form still exists, and the caller may run it."""


class OutputPlace(StrEnum):
    """Where a run of a form is to publish its outputs."""

    SHARED = "shared"
    """The place that the workflow names."""
    OWN = "own"
    """A folder inside that place, which is only for this user and these values."""
    SHARED_IF_CHOSEN = "shared_if_chosen"
    """`SHARED` if a parameter chooses the place, and otherwise `OWN`."""


class PlanRequest(msgspec.Struct, kw_only=True):
    """The server's request to the process that plans a registered workflow."""

    name: str
    registration: Registration
    filled: Filled
    user: str
    is_trusted: bool
    place: OutputPlace
    is_dry_run: bool


class PlanReply(msgspec.Struct):
    """The planning process's answer. Unless there are problems, it has written a submission."""

    check: FormCheck
    own_folder: str = ""
    """What the destination is with `OutputPlace.OWN`."""
