"""API types for batches that a bridge submitted, such as TES tasks."""

from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.protocol.views import JobView, Status


class Documented(msgspec.Struct):
    """A batch that a bridge submitted, with the original document that the bridge was given."""

    status: Status
    job: JobView
    """The batch's first job."""
    document: str
    private: str | None
    """The private part of the document, which only the batch's owner gets."""


class DocumentsQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The query for a page of the batches that a bridge submitted."""

    before: Annotated[int, Meta(ge=0, le=1 << 53)] = 0
