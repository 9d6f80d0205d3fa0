"""The query strings of the HTTP API. `wait` is how many seconds a reply may wait for news."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from surefoot.wire.states import JobState

_Wait = Annotated[float, Meta(ge=0, le=60)]
_Number = Annotated[int, Meta(ge=0, le=1 << 53)]


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    where: str = "[]"
    """A JSON list of conditions that narrow an address, like "i=1-5"."""


class ListQuery(_Query):
    limit: _Number = 20
    all: bool = False


class FileQuery(_Query):
    path: str = '""'
    """As JSON, which keeps bytes that are not UTF-8."""


class OutlineQuery(_Query):
    rows: str = ""
    """The steps whose rows are wanted, with commas between."""


class StatusQuery(_Query):
    wait: _Wait = 0
    causes: bool = False


class JobsQuery(_Query):
    state: JobState | None = None
    cursor: str = ""


class OutputQuery(_Query):
    order: Literal["ended", "item", "now"] = "ended"
    """As jobs end; by item, up to the first unfinished job; or by item, all that there is now."""
    cursor: str = ""
    wait: _Wait = 0


class LogQuery(_Query):
    stream: Literal["stdout", "stderr"] = "stdout"
    attempt: _Number | None = None
    offset: _Number = 0
    wait: _Wait = 0
