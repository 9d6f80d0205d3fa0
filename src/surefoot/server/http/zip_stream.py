"""Send a ZIP file of any size as a reply, while its members are still being read."""

import asyncio
import pickle
import stat
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from typing import IO, NamedTuple, cast
from zipfile import ZipFile, ZipInfo

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from surefoot.home import Home
from surefoot.server.http.bodies import as_attachment, scratch
from surefoot.server.http.cut_short import CutShort

_BLOCK_BYTES = 1 << 18
# Readers look for the end of an archive in its last 64 KiB. If a broken download ended just after
# a member that is itself a ZIP file, they would take that member for the whole archive.
_PADDING_BYTES = 1 << 17
_EARLIEST_DATE, _LATEST_DATE = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)


class Member(NamedTuple):
    """A file of an archive, or a directory if the name ends with a slash."""

    name: str
    size: int
    mode: int
    modified_at: float
    contents: bytes | AsyncIterator[bytes]
    """If the iterator raises `CutShort`, the download breaks off."""


class _Output:
    """Collects what `zipfile` writes. It has no `seek`, so `zipfile` never goes back."""

    def __init__(self) -> None:
        self.pending = bytearray()
        self.file: IO[bytes] | None = None

    def write(self, data: bytes) -> int:
        if self.file:
            return self.file.write(data)
        self.pending += data
        return len(data)

    def flush(self) -> None:
        pass

    def take(self) -> bytes:
        taken, self.pending = bytes(self.pending), bytearray()
        return taken


class _EntriesOnDisk:
    """Replaces the list in which `zipfile` keeps every member until it writes the archive's end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._count = 0

    def append(self, entry: ZipInfo) -> None:
        pickle.dump(entry, self._file)
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[ZipInfo]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


def _entry(member: Member) -> ZipInfo:
    date = min(max(time.localtime(member.modified_at)[:6], _EARLIEST_DATE), _LATEST_DATE)
    entry = ZipInfo(member.name, date)
    entry.file_size = member.size  # This tells `zipfile` whether the member needs ZIP64.
    kind = stat.S_IFDIR if entry.is_dir() else stat.S_IFREG
    entry.external_attr = (kind | member.mode & 0o777) << 16
    return entry


async def zipped(home: Home, members: AsyncGenerator[Member, None]) -> AsyncGenerator[bytes, None]:
    """Yield the archive in blocks. Nothing is compressed, which would cost the server's CPU."""
    output = _Output()
    archive = ZipFile(cast(IO[bytes], output), "w")
    try:
        with scratch(home) as entries, scratch(home) as end:
            archive.filelist = cast(list[ZipInfo], _EntriesOnDisk(entries))
            async for member in members:
                with archive.open(_entry(member), "w") as file:
                    if isinstance(member.contents, bytes):
                        file.write(member.contents)
                    else:
                        async for block in member.contents:
                            file.write(block)
                            yield output.take()
                archive.NameToInfo.clear()
                if len(output.pending) >= _BLOCK_BYTES:
                    yield output.take()
            yield output.take()
            output.file = end
            await asyncio.to_thread(archive.close)
            end.seek(0)
            while block := end.read(_BLOCK_BYTES):
                yield block
                await asyncio.sleep(0)
    except CutShort:
        yield bytes(_PADDING_BYTES)
        raise
    finally:
        archive.fp = None  # Otherwise `zipfile` would finish an abandoned archive.
        await members.aclose()


class ZipResponse(StreamingResponse):
    """A download of a ZIP file. It stops reading as soon as the client has gone."""

    def __init__(self, home: Home, name: str, members: AsyncGenerator[Member, None]) -> None:
        self._blocks = zipped(home, members)
        super().__init__(self._blocks, headers=as_attachment(name), media_type="application/zip")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._blocks):
            await super().__call__(scope, receive, send)
