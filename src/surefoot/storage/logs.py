"""Store jobs' stdout and stderr, in append-only segments that a batch's jobs share.

The ledger records where each chunk is. A chunk is synced before the commit that refers to it, and
is removed again if that commit fails.
"""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

from surefoot.storage.local.files import is_shortage, sync, walk

T = TypeVar("T")
_log = logging.getLogger(__name__)
_SEGMENT_BYTES = 64 << 20
SEGMENT_NAME = re.compile(r"/([0-9]+)/([0-9]+)\.log$")


class _Segment(msgspec.Struct):
    id: int
    path: str
    size: int = 0
    committed: int = 0


class LogStore:
    """The log segments of all batches, in a directory on the server's disk."""

    def __init__(self, store: str) -> None:
        self.path = os.path.join(store, "logs")
        self._current: dict[int, _Segment] = {}
        self._folders = threading.Lock()
        self._written: dict[str, _Segment] = {}

    def append(self, batch: int, data: bytes, new_id: Callable[[], int]) -> tuple[int, int]:
        """Append to a batch's log, and return the segment id and the offset of `data`."""
        segment = self._current.get(batch)
        if segment is None or segment.size >= _SEGMENT_BYTES or not os.path.exists(segment.path):
            segment_id = new_id()
            segment = _Segment(segment_id, self._segment_path(batch, segment_id))
            with self._folders:
                os.makedirs(os.path.dirname(segment.path), exist_ok=True)
                self._current[batch] = segment
        # No file is kept open, because any number of batches may be live.
        with open(segment.path, "r+b" if segment.size else "wb", buffering=0) as file:
            self._written[segment.path] = segment
            try:
                done = 0
                while done < len(data):
                    done += os.pwrite(file.fileno(), data[done:], segment.size + done)
            except OSError:
                os.ftruncate(file.fileno(), segment.size)
                raise
        segment.size += len(data)
        return segment.id, segment.size - len(data)

    def sync(self) -> None:
        for path, segment in self._written.items():
            folders = (os.path.dirname(path), self.path, os.path.dirname(self.path))
            try:
                for each in (path,) if segment.committed else (path, *folders):
                    sync(os.fsencode(each))
            except OSError as error:
                if is_shortage(error):
                    raise
                # Jobs' results are still committed, even if their logs are incomplete.
                _log.error(
                    "cannot sync the log segment %s, so it may be incomplete: %s", path, error
                )

    def on_committed(self) -> None:
        for segment in self._written.values():
            segment.committed = segment.size
        self._written.clear()

    def on_rolled_back(self, is_sure: bool = True) -> None:
        """Remove the chunks that were written for a commit that failed.

        If `is_sure` is False, the commit may have succeeded after all, so the chunks are kept.
        """
        if is_sure:
            for path, segment in self._written.items():
                with suppress(OSError):
                    if segment.committed:
                        os.truncate(path, segment.committed)
                    else:
                        os.unlink(path)
        self._written.clear()
        self._current.clear()

    def on_batch_ended(self, batch: int) -> None:
        self._current.pop(batch, None)

    def finish_sending(self) -> None:
        """Wait briefly for segments that are still being uploaded, before the server exits."""

    async def answer(self, ask: Callable[[], T]) -> T:
        """Run `ask`, which may call `read`. Raise ConnectionError if the store is unreachable."""
        return ask()

    def read(self, batch: int, segment: int | None, offset: int, length: int) -> bytes:
        """Read a chunk, or as much of it as exists. Call this only from within `answer`."""
        return self.read_from_disk(batch, segment, offset, length)

    def read_from_disk(self, batch: int, segment: int | None, offset: int, length: int) -> bytes:
        """Read as much of a chunk as is on the server's disk. This never waits on the network."""
        if segment is not None:
            with suppress(OSError), open(self._segment_path(batch, segment), "rb", 0) as file:
                return os.pread(file.fileno(), length, offset)
        return b""

    def problem_with(self, batch: int, segment: int, expected_size: int) -> str | None:
        path = self._segment_path(batch, segment)
        try:
            size = os.path.getsize(path)
        except OSError as error:
            return f"the log segment {path} cannot be read: {error.strerror}"
        if size < expected_size:
            return f"the log segment {path} has only {size:,} of its {expected_size:,} bytes"
        return None

    def inventory(self) -> Iterator[tuple[int, int, int]]:
        """List each segment's batch, id and size."""
        with suppress(FileNotFoundError, NotADirectoryError):
            for entry in walk(os.fsencode(self.path)):
                with suppress(FileNotFoundError):
                    if found := SEGMENT_NAME.search(os.fsdecode(entry.path)):
                        yield int(found[1]), int(found[2]), entry.stat().st_size

    def remove(self, batch: int, segments: list[int]) -> None:
        for segment in segments:
            with suppress(FileNotFoundError):
                os.unlink(self._segment_path(batch, segment))
        with suppress(OSError), self._folders:
            if batch not in self._current:
                os.rmdir(os.path.join(self.path, str(batch)))

    def _segment_path(self, batch: int, segment: int) -> str:
        return os.path.join(self.path, str(batch), f"{segment}.log")
