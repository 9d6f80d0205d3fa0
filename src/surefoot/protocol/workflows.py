"""What is said about workflows that are registered, so that a form can run them."""

from typing import Annotated

import msgspec
from msgspec import Meta

_Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]


class Registration(msgspec.Struct, forbid_unknown_fields=True):
    path: Annotated[str, Meta(pattern=r"\A/[^\x00]*\Z")]
    project: str
    environment: dict[_Text, _Text]
    umask: Annotated[int, Meta(ge=0, le=0o777)]


class Field(msgspec.Struct, kw_only=True):
    name: str
    type: str
    default: str | None
    min: str | None
    max: str | None
    choices: list[str]
    help: str


class WorkflowView(msgspec.Struct, kw_only=True):
    name: str
    project: str
    path: str
    registered_by: str
    registered_at: float
    may_run: bool
    params: list[Field] = []
    """Only when one workflow is asked for."""


class Attachment(msgspec.Struct, forbid_unknown_fields=True):
    name: _Text
    data: bytes


class Filled(msgspec.Struct, forbid_unknown_fields=True):
    params: dict[_Text, _Text] = {}
    files: dict[_Text, Attachment] = {}
    """For parameters of the type `file`."""


class PlanRequest(msgspec.Struct):
    """What the server asks of the process that plans a registered workflow."""

    registration: Registration
    filled: Filled
    is_trusted: bool
