"""The Python function calls of a step, as a client submits them and the ledger stores them.

Only the client and the workers on nodes load the pickles. To the server they are opaque bytes.
"""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.errors import BadInput
from surefoot.python_worker.protocol import FOLDER, MAX_INLINE_BYTES
from surefoot.spec.edges import Edge, EdgeBuilder, Need, runs_of
from surefoot.spec.files import File, is_valid_file
from surefoot.spec.limits import MAX_JOBS_PER_BATCH, MAX_NAME_CHARACTERS

CALLS_PER_PAGE = 128
OPEN_RANGE = f"1-{MAX_JOBS_PER_BATCH}"
"""The items of an open step. Only as many of them are jobs as the step has calls."""
Piece = Annotated[bytes, Meta(max_length=MAX_INLINE_BYTES)] | File
"""A pickle or a part of one: the bytes themselves, or else an object in the store."""
_Index = Annotated[int, Meta(ge=0, le=MAX_JOBS_PER_BATCH)]
_Text = Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]


class CallOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Marks a step whose jobs are function calls. The step's `run` is then the interpreter."""

    function: _Text
    """The function's name, for display."""
    python: _Text
    """The version of Python that made the pickles, such as "3.11"."""
    count: Annotated[int, Meta(ge=1, le=MAX_JOBS_PER_BATCH)]
    """The number of calls in the submission."""
    calls_per_process: _Index = 1
    """0 means that there is no limit."""
    is_open: bool = False
    """The owner can add calls to the step later."""
    owner: str = ""
    """The submitter, whom the server fills in. Workers are not shared between users."""


class CallIdentity(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The client's digests of a call, for its cache key. Pickles differ from run to run."""

    function: _Text
    arguments: _Text
    initializer: _Text = ""


class CallFiles(msgspec.Struct, array_like=True, gc=False):
    """The job's inputs and outputs that are among a call's arguments."""

    paths: list[str | list[str]]
    links: dict[str, str] = {}
    """The symlinks that put the files of a group side by side, each with its target."""


class StoredCall(msgspec.Struct, array_like=True, gc=False):
    """One call. Its numbers are indexes into the pieces of its page."""

    setup: _Index
    function: _Index
    arguments: list[_Index]
    label: _Text
    """The call as a person would write it, with long arguments left out."""
    needs: list[tuple[str, _Index]] = []
    """The step and the position of each call whose value is among the arguments."""
    identity: CallIdentity | None = None
    files: CallFiles | None = None


class CallPage(msgspec.Struct, array_like=True, gc=False):
    """Consecutive calls of one step. A piece that several of them use is stored once."""

    start: _Index
    pieces: list[Piece]
    calls: Annotated[list[StoredCall], Meta(min_length=1, max_length=CALLS_PER_PAGE)]

    @property
    def positions(self) -> range:
        return range(self.start, self.start + len(self.calls))

    def stored_files(self) -> Iterator[File]:
        return (piece for piece in self.pieces if isinstance(piece, File))

    def check(self, start: int, is_cached: bool) -> None:
        """Raise `BadInput` unless this is a valid page that starts at position `start`."""
        if self.start != start:
            raise BadInput(f"a page of calls starts at {self.start:,}, and not at {start:,}.")
        for file in self.stored_files():
            if not is_valid_file(file) or file != stored_piece(file.digest, file.size):
                raise BadInput("a page of calls refers to a stored pickle that is not valid.")
        for call in self.calls:
            if max(call.setup, call.function, *call.arguments) >= len(self.pieces):
                raise BadInput(f"the call {call.label} refers to a pickle that its page lacks.")
            if is_cached and not call.identity:
                raise BadInput(f"the call {call.label} is to be cached, but it has no digests.")

    def edges(self) -> list[Edge]:
        builder = EdgeBuilder()
        for position, call in enumerate(self.calls, self.start):
            add_edges(builder, position, call.needs)
        return builder.edges()


def add_edges(builder: EdgeBuilder, position: int, needs: list[tuple[str, int]]) -> None:
    by_step: dict[str, list[int]] = {}
    for step, producer in needs:
        by_step.setdefault(step, []).append(producer)
    for step, producers in by_step.items():
        for slot, run in enumerate(runs_of(producers)):
            builder.add(position, step, Need.SUCCESS, run, ("values", slot))


def stored_piece(digest: str, size: int) -> File:
    return File(f"{FOLDER}/{digest}", digest, size)
