"""API types for registered workflows, which users can run by filling in a form."""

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


class Attachment(msgspec.Struct, forbid_unknown_fields=True):
    """A file that is uploaded with a form."""

    name: _Text
    data: bytes


class Filled(msgspec.Struct, forbid_unknown_fields=True):
    """A completed form, which is a request to run a registered workflow."""

    params: dict[_Text, _Text] = {}
    files: dict[_Text, Attachment] = {}
    """The uploads for parameters of the type `file`."""


class PlanRequest(msgspec.Struct):
    """The server's request to the process that plans a registered workflow."""

    registration: Registration
    filled: Filled
    is_trusted: bool
