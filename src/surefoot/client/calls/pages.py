"""Put pickled calls into the pages in which they are submitted."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from surefoot.client.calls.pickled import PickledCall
from surefoot.client.calls.pieces import LargePiece, LocalPiece
from surefoot.spec.calls import CALLS_PER_PAGE, CallFiles, CallPage, StoredCall


class PlacedCall(NamedTuple):
    """A call, with the places of the values and the files that it takes."""

    pickled: PickledCall
    needs: list[tuple[str, int]]
    files: CallFiles | None = None


def pages_of(start: int, calls: Sequence[PlacedCall]) -> Iterator[CallPage]:
    for at in range(0, len(calls), CALLS_PER_PAGE):
        yield _page(start + at, calls[at : at + CALLS_PER_PAGE])


def _page(start: int, calls: Sequence[PlacedCall]) -> CallPage:
    indexes: dict[LocalPiece, int] = {}

    def index(piece: LocalPiece) -> int:
        return indexes.setdefault(piece, len(indexes))

    stored = [
        StoredCall(
            index(call.setup),
            index(call.function),
            [*map(index, call.arguments)],
            call.label,
            needs,
            call.identity,
            files,
        )
        for call, needs, files in calls
    ]
    return CallPage(start, [p if isinstance(p, bytes) else p.file for p in indexes], stored)


def uploads_of(calls: Iterable[PickledCall]) -> dict[str, bytes]:
    """Map the digest of each large piece to its path. The files last as long as the calls do."""
    return {
        piece.file.digest: os.fsencode(piece.path)
        for call in calls
        for piece in (call.setup, call.function, *call.arguments)
        if isinstance(piece, LargePiece)
    }
