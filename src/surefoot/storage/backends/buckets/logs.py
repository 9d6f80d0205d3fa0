"""Keep jobs' logs in a bucket.

Objects cannot be appended to, so each commit's output is a separate segment. A segment is synced on
the server's disk, and a thread uploads it after the commit. Reads from the bucket also run in
threads. So a slow bucket delays no commit and no other request, and no log is lost while the bucket
is down.
"""

import asyncio
import glob
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

from surefoot.spec import urls
from surefoot.storage.backends.buckets.bucket import Bucket, ObjectInfo
from surefoot.storage.logs import SEGMENT_NAME, LogStore

T = TypeVar("T")
_log = logging.getLogger(__name__)
_RETRY_SECONDS = 2.0
_REQUESTS_AT_ONCE = 8
_LAST_UPLOADS_SECONDS = 10.0


class _Chunk(NamedTuple):
    key: str
    offset: int
    length: int


class BucketLogs(LogStore):
    """A log store that writes segments to the local disk and then moves them to a bucket."""

    def __init__(self, folder: str, bucket: Bucket, url: str) -> None:
        super().__init__(folder)
        self._bucket = bucket
        self._prefix = urls.split_bucket(url)[1] + "logs"
        self._queue: SimpleQueue[str] = SimpleQueue()
        self._unsent: set[str] = set()
        self._is_failing = False
        self._fetched: dict[_Chunk, bytes] = {}
        self._wanted: set[_Chunk] = set()
        self._readers = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        self._send_later(sorted(glob.glob(f"{glob.escape(self.path)}/*/*.log")))
        for _ in range(_REQUESTS_AT_ONCE):
            threading.Thread(target=self._keep_sending, daemon=True).start()

    def on_committed(self) -> None:
        self._send_later(list(self._written))
        self._current.clear()
        super().on_committed()

    def on_rolled_back(self, is_sure: bool = True) -> None:
        if not is_sure:
            self._send_later(list(self._written))
        super().on_rolled_back(is_sure)

    def finish_sending(self) -> None:
        deadline = time.monotonic() + _LAST_UPLOADS_SECONDS
        while self._unsent and not self._is_failing and time.monotonic() < deadline:
            time.sleep(0.01)

    def _send_later(self, paths: list[str]) -> None:
        self._unsent.update(paths)
        for path in paths:
            self._queue.put(path)

    def _keep_sending(self) -> None:
        while path := self._queue.get():
            try:
                self._send(path)
            except OSError as error:
                if not self._is_failing:
                    _log.error(
                        "cannot upload logs to the bucket, so they stay in %s until a retry "
                        "succeeds: %s",
                        self.path,
                        error,
                    )
                self._is_failing = True
                time.sleep(_RETRY_SECONDS)
                self._queue.put(path)
            else:
                self._is_failing = False
                self._unsent.discard(path)

    def _send(self, path: str) -> None:
        try:
            with open(path, "rb") as file:
                self._bucket.write(self._key(path), file, os.fstat(file.fileno()).st_size)
            os.unlink(path)
        except FileNotFoundError:
            if os.path.exists(path):  # It is the bucket that is missing, and not a collected log.
                raise

    async def answer(self, ask: Callable[[], T]) -> T:
        """Run `ask`, and download the chunks that it reads without blocking the event loop.

        At first `ask` gets zeros for any chunk that is in the bucket. It runs again once those
        chunks are downloaded.
        """
        fetched: dict[_Chunk, bytes] = {}
        while True:
            self._fetched, self._wanted = fetched, set()
            try:
                answer, wanted = ask(), list(self._wanted)
            finally:
                self._fetched = {}
            if not wanted:
                return answer
            loop = asyncio.get_running_loop()
            reads = [loop.run_in_executor(self._readers, self._fetch, each) for each in wanted]
            try:
                fetched |= zip(wanted, await asyncio.gather(*reads), strict=True)
            finally:
                for read in reads:
                    read.cancel()

    def _fetch(self, chunk: _Chunk) -> bytes:
        meta = ObjectInfo(chunk.key, chunk.offset + chunk.length, "")
        try:
            return b"".join(self._bucket.read(meta, chunk.offset))
        except ConnectionError:
            raise
        except OSError:
            return b""

    def read(self, batch: int, segment: int | None, offset: int, length: int) -> bytes:
        if (data := super().read(batch, segment, offset, length)) or segment is None:
            return data
        chunk = _Chunk(self._key(self._segment_path(batch, segment)), offset, length)
        if chunk in self._fetched:
            return self._fetched[chunk]
        self._wanted.add(chunk)
        return bytes(length)

    def problem_with(self, batch: int, segment: int, expected_size: int) -> str | None:
        if super().problem_with(batch, segment, expected_size) is None:
            return None
        key = self._key(self._segment_path(batch, segment))
        name, meta = f"{self._bucket.name}/{key}", self._bucket.head(key)
        if meta is None:
            return f"the log segment {name} is missing"
        if meta.size < expected_size:
            return f"the log segment {name} has only {meta.size:,} of its {expected_size:,} bytes"
        return None

    def inventory(self) -> Iterator[tuple[int, int, int]]:
        yield from super().inventory()
        for meta in self._bucket.list_objects(self._prefix):
            if found := SEGMENT_NAME.search(meta.key):
                yield int(found[1]), int(found[2]), meta.size

    def remove(self, batch: int, segments: list[int]) -> None:
        super().remove(batch, segments)
        for segment in segments:
            self._bucket.delete(self._key(self._segment_path(batch, segment)))

    def _key(self, path: str) -> str:
        return self._prefix + path.removeprefix(self.path)
