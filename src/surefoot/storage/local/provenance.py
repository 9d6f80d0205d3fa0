"""Keep a directory's provenance records, in one file of JSON lines under its reserved folder.

Records are appended, and the last record of a path is the one that counts. The file is rewritten
without the other records whenever it has doubled. Nothing is synced, and a failure to write is
ignored, because a lost record costs at most a rerun. Each line has a checksum, so a torn or
damaged line is passed over.
"""

import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from hashlib import sha256
from itertools import chain
from typing import IO

import msgspec
from msgspec.structs import replace

from surefoot.protocol import codec
from surefoot.spec import paths
from surefoot.spec.limits import MAX_RECORD_BYTES
from surefoot.spec.provenance import Record
from surefoot.spec.text import to_bytes
from surefoot.storage.local import files as local_files
from surefoot.storage.local.locks import NoLocks, lock

RECORDS_FILE = f"{paths.RESERVED_FOLDER}/provenance.jsonl"
_HEADER = b'{"format":1,"compacted_bytes":%20d}\n'
_HEADER_PATTERN = re.compile(rb'\{"format":1,"compacted_bytes": *(\d{1,19})\}\n')
_LINE = b'{"checksum":"%s","entry":%s}\n'
_CHECKSUM, _ENTRY = slice(13, 29), slice(39, -2)
_SLACK_BYTES = 64 << 10
# A running batch may not yet have published the job that reads a temporary file.
_KEPT_WITHOUT_FILES_SECONDS = 30 * 86400
_LOCK_TRIES, _LOCK_PAUSE_SECONDS = 100, 0.02


class _Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """One line: a record, or a list of conda packages that the records after it share."""

    record: Record | None = None
    conda: str | None = None
    """The checksum by which records refer to the list."""
    packages: tuple[str, ...] = ()


class RecordFile:
    """The provenance records of one directory."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._path = to_bytes(os.path.join(root, RECORDS_FILE))

    def exists(self) -> bool:
        return os.path.isfile(self._path)

    def read(self) -> Iterator[Record]:
        """Yield every intact record, oldest first."""
        with suppress(OSError), self._open(os.O_RDONLY, "rb") as file:
            yield from _records_in(file)

    def add(self, records: Sequence[Record], umask: int) -> None:
        if not records:
            return
        with suppress(OSError), ExitStack() as held:
            local_files.make_folders(os.path.dirname(self._path), umask)
            try:
                file = self._locked(held, umask)
            except OSError:
                # The file is a symlink or belongs to a colleague, but its folder may be writable.
                self._rewrite(records, umask)
                return
            size, header = file.seek(0, os.SEEK_END), _HEADER % 0
            if size:
                is_torn = os.pread(file.fileno(), 1, size - 1) != b"\n"
                start = b"\n" if is_torn else b""
                header = os.pread(file.fileno(), len(header), 0)
            else:
                start = header
            file.write(start + b"".join(_lines(records)))
            file.flush()
            stated = _HEADER_PATTERN.fullmatch(header)
            compacted_bytes = int(stated[1]) if stated else 0
            if size > 2 * compacted_bytes + _SLACK_BYTES or size < compacted_bytes:
                self._rewrite((), umask)

    def _open(self, flags: int, mode: str) -> IO[bytes]:
        """Open the file, unless it is a symlink that could lead to a user's file, or a pipe."""
        descriptor = os.open(self._path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError("it is not a regular file")
        return open(descriptor, mode)

    def _locked(self, held: ExitStack, umask: int) -> IO[bytes]:
        """Open the file for appending, and lock it unless that would hold up publishing."""
        for tries_left in reversed(range(_LOCK_TRIES)):
            file = held.enter_context(self._open(os.O_RDWR | os.O_APPEND | os.O_CREAT, "a+b"))
            is_free = True
            with suppress(NoLocks):
                is_free = lock(file, RECORDS_FILE)
            status = os.fstat(file.fileno())
            # The process that held the lock may have replaced the file.
            if not tries_left or (is_free and os.path.samestat(status, os.lstat(self._path))):
                break
            file.close()
            time.sleep(_LOCK_PAUSE_SECONDS)
        if status.st_nlink > 1:
            raise OSError("a copy of the directory shares the file, as after cp -l")
        if not status.st_size:
            with suppress(PermissionError):  # Some file systems have no modes.
                os.fchmod(file.fileno(), 0o666 & ~umask)
        return file

    def _rewrite(self, more: Sequence[Record], umask: int) -> None:
        """Replace the file with its current records and `more`, without holding them in memory."""
        kept = self._worth_keeping(lambda: chain(self.read(), more))
        records = (record for at, record in enumerate(chain(self.read(), more)) if at in kept)
        draft = self._path + b".new"
        with suppress(FileNotFoundError):
            os.unlink(draft)
        try:
            with open(draft, "xb") as file:
                with suppress(PermissionError):
                    os.fchmod(file.fileno(), 0o666 & ~umask)
                file.writelines(chain([_HEADER % 0], _lines(records)))
                file.flush()
                os.pwrite(file.fileno(), _HEADER % file.tell(), 0)
            # Without this sync, a power cut could lose the old records as well as the new ones.
            local_files.sync(draft)
            os.replace(draft, self._path)
        finally:
            local_files.remove(draft)

    def _worth_keeping(self, records: Callable[[], Iterable[Record]]) -> set[int]:
        """Number the current records, except old ones whose outputs are gone and are not read."""
        recent = time.time() - _KEPT_WITHOUT_FILES_SECONDS
        last: dict[str, int] = {}
        doubtful: dict[int, Record] = {}
        for at, record in enumerate(records()):
            last.update((output.rstrip("/"), at) for output in record.outputs)
            if record.origin.started_at < recent and not any(map(self._has, record.outputs)):
                doubtful[at] = record
        kept = set(last.values())
        numbers = sorted(kept.intersection(doubtful))
        if not numbers:
            return kept
        kept.difference_update(numbers)
        inputs = (path for at, each in enumerate(records()) if at in kept for path in each.inputs)
        read = {last.get(place) for path in inputs for place in _places(path)}
        starts = (index for index, at in enumerate(numbers) if at in read)
        needed = with_makers([doubtful[at] for at in numbers], starts)
        return kept | {numbers[index] for index in needed}

    def _has(self, output: str) -> bool:
        try:
            return os.path.lexists(to_bytes(os.path.join(self._root, output)))
        except UnicodeError:
            return False


def current(records: Iterable[Record]) -> list[Record]:
    """Keep the records that are the last for at least one of their outputs, in their order."""
    last: dict[str, tuple[int, Record]] = {}
    for at, record in enumerate(records):
        for output in record.outputs:
            last[output.rstrip("/")] = at, record
    return [record for _, record in sorted(dict(last.values()).items())]


def with_makers(records: Sequence[Record], chosen: Iterable[int]) -> set[int]:
    """Add to some indexes of `records` those that made their inputs, directly or indirectly."""
    found = set(chosen)
    if len(found) == len(records):
        return found
    makers = {out.rstrip("/"): at for at, record in enumerate(records) for out in record.outputs}
    unvisited = list(found)
    while unvisited:
        for path in records[unvisited.pop()].inputs:
            for place in _places(path):
                if (maker := makers.get(place)) is not None and maker not in found:
                    found.add(maker)
                    unvisited.append(maker)
    return found


def _places(path: str) -> tuple[str, ...]:
    """List the declared outputs that a path could be part of."""
    return path.rstrip("/"), *paths.parents(path)


def as_new_file(records: Iterable[Record]) -> bytes:
    """Return the contents of a file of records that has only these records."""
    return _HEADER % 0 + b"".join(_lines(records))


def _lines(records: Iterable[Record]) -> Iterator[bytes]:
    names: dict[tuple[str, ...], str] = {}
    for record in records:
        entry = _Entry(record)
        if packages := record.conda:
            if packages not in names:
                names[packages] = _checksum(codec.encode(packages)).decode()
                yield _line(_Entry(conda=names[packages], packages=packages))
            entry = _Entry(replace(record, conda=()), names[packages])
        if len(line := _line(entry)) <= MAX_RECORD_BYTES:
            yield line


def _line(entry: _Entry) -> bytes:
    data = codec.encode(entry)
    return _LINE % (_checksum(data), data)


def _checksum(data: bytes) -> bytes:
    return sha256(data).hexdigest()[:16].encode()


def _records_in(file: IO[bytes]) -> Iterator[Record]:
    packages: dict[str, tuple[str, ...]] = {}
    while line := file.readline(MAX_RECORD_BYTES):
        if _checksum(line[_ENTRY]) != line[_CHECKSUM]:
            continue
        try:
            entry = codec.decode(line[_ENTRY], _Entry)
        except msgspec.DecodeError:
            continue
        if entry.record and entry.conda:
            yield replace(entry.record, conda=packages.get(entry.conda, ()))
        elif entry.record:
            yield entry.record
        elif entry.conda:
            packages[entry.conda] = entry.packages
