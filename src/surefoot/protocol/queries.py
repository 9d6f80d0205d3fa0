"""The query strings of the HTTP API. `wait` is how many seconds a reply may wait for news."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from surefoot.protocol.states import JobState

_Wait = Annotated[float, Meta(ge=0, le=60)]
_Number = Annotated[int, Meta(ge=0, le=1 << 53)]


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    pass


class AddressQuery(_Query):
    where: str = "[]"
    """A JSON list of conditions that narrow an address, like "i=1-5"."""


class ListQuery(_Query):
    limit: _Number = 20
    all: bool = False


class FileQuery(_Query):
    path: str = '""'
    """As JSON, which keeps bytes that are not UTF-8."""


class SharingQuery(_Query):
    paths: str = "[]"
    """A JSON list of the project and of where its outputs go."""


class ObjectQuery(_Query):
    offset: _Number = 0
    size: _Number = 0
    """Of what is sent. To fetch, the most that is wanted of the first block."""
    attempt: _Number = 0
    """A node names the attempt, or the question, for which it sends the object."""


class OutlineQuery(AddressQuery):
    rows: str = ""
    """The steps whose rows are wanted, with commas between."""


class StatusQuery(AddressQuery):
    wait: _Wait = 0
    causes: bool = False


class JobsQuery(AddressQuery):
    state: JobState | None = None
    cursor: str = ""


class OutputQuery(AddressQuery):
    order: Literal["ended", "item", "now"] = "ended"
    """As jobs end; by item, up to the first unfinished job; or by item, all that there is now."""
    cursor: str = ""
    wait: _Wait = 0


class LogQuery(AddressQuery):
    stream: Literal["stdout", "stderr"] = "stdout"
    attempt: _Number | None = None
    offset: Annotated[int, Meta(ge=-(1 << 53), le=1 << 53)] = 0
    """If it is negative, it counts from the end."""
    size: _Number = 0
    """The most that is wanted."""
    wait: _Wait = 0
