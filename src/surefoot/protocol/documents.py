"""A batch that a bridge has submitted, with what that bridge was given."""

from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.protocol.views import JobView, Status


class Documented(msgspec.Struct):
    status: Status
    job: JobView
    """Its first."""
    document: str
    private: str | None
    """Only for the batch's owner."""


class DocumentsQuery(msgspec.Struct, forbid_unknown_fields=True):
    before: Annotated[int, Meta(ge=0, le=1 << 53)] = 0
