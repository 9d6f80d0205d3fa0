"""Check a planned archive against the store, and read its members."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from hashlib import sha256
from math import ceil
from typing import IO

from msgspec.structs import astuple

from surefoot.errors import Unavailable
from surefoot.protocol import codec
from surefoot.server.http.cut_short import CutShort
from surefoot.server.http.store_threads import blocks_in_thread, in_thread
from surefoot.server.http.zip_stream import Member
from surefoot.server.results.archive_plan import Gaps, LogChunk, PlannedFile
from surefoot.spec.text import quoted
from surefoot.storage.local.files import Damaged
from surefoot.storage.store import Store

_log = logging.getLogger(__name__)
_FILES_PER_GROUP, _BYTES_PER_GROUP = 128, 4 << 20
_BUCKET_READERS, _CHUNKS_AT_ONCE = 8, 8
_CHECK_SECONDS = 10.0
"""How long the store is checked before the download starts. Proxies wait only so long."""


def _member(file: PlannedFile, contents: bytes | AsyncIterator[bytes]) -> Member:
    return Member(file.name, file.size, file.mode, file.modified_at, contents)


class Archive:
    """The planned members of one download. Reading them closes the plan's file."""

    def __init__(self, store: Store, address: str, plan: IO[bytes], gaps: Gaps) -> None:
        self.gaps = gaps
        self._store = store
        self._address = address
        self._plan = plan
        self._lost: set[str] = set()

    def _groups(self) -> Iterator[list[PlannedFile]]:
        """Yield small files in groups that fit in memory, and each large file alone."""
        self._plan.seek(0)
        group: list[PlannedFile] = []
        size = 0
        for line in self._plan:
            file = codec.decode(line, PlannedFile)
            if file.name in self._lost:
                continue
            if group and (len(group) == _FILES_PER_GROUP or size + file.size > _BYTES_PER_GROUP):
                yield group
                group, size = [], 0
            group.append(file)
            size += file.size
        if group:
            yield group

    async def check(self) -> None:
        """Find the files that the store has lost, for as long as a client can be kept waiting.

        A lost file that this does not find breaks the download instead.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_SECONDS):
                for group in self._groups():
                    for file in await in_thread(partial(self._lost_among, group)):
                        self._lost.add(file.name)
                        self.gaps.add(file.name, "is missing from the store, or is damaged there")

    def _lost_among(self, files: list[PlannedFile]) -> list[PlannedFile]:
        missing = set(self._store.object_store.missing([f.digest for f in files if f.digest]))
        return [f for f in files if f.digest in missing or not all(map(self._has_chunk, f.chunks))]

    def _has_chunk(self, chunk: LogChunk) -> bool:
        if chunk.segment is None:
            return False
        stop = chunk.offset + chunk.length
        return not self._store.logs.problem_with(chunk.batch, chunk.segment, stop)

    async def members(self) -> AsyncGenerator[Member, None]:
        with self._plan:
            if self.gaps:
                note = self.gaps.note(self._address)
                yield Member(self.gaps.note_name, len(note), 0o644, time.time(), note)
            for group in self._groups():
                if group[0].size > _BYTES_PER_GROUP:
                    async with aclosing(self._read_large(group[0])) as blocks:
                        yield _member(group[0], blocks)
                    continue
                await asyncio.sleep(0)  # Logs on disk are read without waiting.
                with self._breaking_off():
                    contents = await self._read_small(group)
                for file, data in zip(group, contents, strict=True):
                    yield _member(file, data)

    @contextmanager
    def _breaking_off(self) -> Iterator[None]:
        """Break the download if a file cannot be read, because it is too late for a refusal."""
        try:
            yield
        except (Damaged, OSError, Unavailable) as error:
            _log.error("a download of the results of %s broke off: %s", self._address, error)
            raise CutShort from None

    async def _read_small(self, files: list[PlannedFile]) -> list[bytes]:
        if any(file.chunks for file in files):
            return await self._store.logs.answer(lambda: [self._read_log(f.chunks) for f in files])

        def read(share: list[PlannedFile]) -> list[bytes]:
            return [b"".join(self._read_object(file)) for file in share]

        # Each request to a bucket mostly waits, so several run at once.
        length = ceil(len(files) / (_BUCKET_READERS if self._store.bucket else 1))
        shares = (files[start : start + length] for start in range(0, len(files), length))
        found = await asyncio.gather(*(in_thread(partial(read, share)) for share in shares))
        return [data for share in found for data in share]

    async def _read_large(self, file: PlannedFile) -> AsyncGenerator[bytes, None]:
        with self._breaking_off():
            for start in range(0, len(file.chunks), _CHUNKS_AT_ONCE):
                chunks = file.chunks[start : start + _CHUNKS_AT_ONCE]
                yield await self._store.logs.answer(partial(self._read_log, chunks))
                await asyncio.sleep(0)  # A log on disk is read without waiting.
            async with aclosing(blocks_in_thread(self._read_object(file))) as blocks:
                async for block in blocks:
                    yield block

    def _read_object(self, file: PlannedFile) -> Generator[bytes, None, None]:
        if not file.digest:
            if file.data:
                yield file.data
            return
        checksum, size = sha256(), 0
        for block in self._store.object_store.read(file.digest):
            checksum.update(block)
            if (size := size + len(block)) > file.size:
                break
            yield block
        if (checksum.hexdigest(), size) != (file.digest, file.size):
            raise Damaged(f"checksum mismatch for the store's copy of {quoted(file.name, 300)}")

    def _read_log(self, chunks: list[LogChunk]) -> bytes:
        data = b"".join(self._store.logs.read(*astuple(chunk)) for chunk in chunks)
        if len(data) != sum(chunk.length for chunk in chunks):
            raise Damaged("a part of a job's log is missing from the store")
        return data
