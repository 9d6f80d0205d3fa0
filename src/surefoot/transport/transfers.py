"""Upload and download objects, in constant memory.

A transfer that is interrupted resumes where it stopped. If the store is a bucket, a large object
goes to or from the bucket directly, and everything else goes through the server.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from surefoot.errors import BadInput, NotFound
from surefoot.protocol import codec
from surefoot.protocol.files import UploadProgress
from surefoot.spec.files import File
from surefoot.spec.limits import LARGE_BYTES, MAX_COPIED_BYTES
from surefoot.storage.local.files import Damaged
from surefoot.transport.connection import Body, Connection, Interrupted, pause
from surefoot.transport.file_blocks import blocks_of, changed_error

if TYPE_CHECKING:
    from surefoot.transport.direct.reach import BucketReach
    from surefoot.transport.direct.upload import Uploader

# If the store is a bucket, the server makes a request of its own for each digest or file, and must
# finish them all before the caller's time limit.
_DIGESTS_PER_REQUEST = 1000
_FILES_PER_REQUEST = 400
_BYTES_PER_REQUEST = 16 << 20
_TRIES_WITHOUT_PROGRESS = 5
_TIMEOUT_SECONDS = 15.0


class Transfers:
    """Access to a server's object store over HTTP."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    # The modules for direct transfers are imported late, because most commands never need them.

    @cached_property
    def _reach(self) -> "BucketReach":
        from surefoot.transport.direct.reach import BucketReach

        return BucketReach()

    @cached_property
    def _uploader(self) -> "Uploader":
        from surefoot.transport.direct.upload import Uploader

        return Uploader(self._connection, self._reach)

    def missing(self, digests: list[str], attempt: int = 0) -> list[str]:
        missing: list[str] = []
        for start in range(0, len(digests), _DIGESTS_PER_REQUEST):
            asked = codec.encode(digests[start : start + _DIGESTS_PER_REQUEST])
            missing += self._connection.post(
                "/v1/objects/missing", list[str], [asked], attempt=attempt
            )
        return missing

    def fetch(self, file: File, offset: int = 0) -> Iterator[bytes]:
        """Download a file, and resume if interrupted. The caller must verify the checksum."""
        if file.size > LARGE_BYTES:
            from surefoot.transport.direct.download import download

            for block in download(self._connection, self._reach, file.digest, offset, file.size):
                offset += len(block)
                yield block
            if offset == file.size:
                return
        yield from self._fetch_from_server(file.digest, offset)

    def _fetch_from_server(self, digest: str, offset: int) -> Iterator[bytes]:
        tries = 0
        while True:
            try:
                for block in self._connection.blocks(
                    f"/v1/objects/{digest}", {"offset": offset}, _TIMEOUT_SECONDS
                ):
                    offset, tries = offset + len(block), 0
                    yield block
                return
            except NotFound:
                raise Damaged(f"the server's store has no object {digest}") from None
            except Interrupted:
                if (tries := tries + 1) >= _TRIES_WITHOUT_PROGRESS:
                    raise
                pause(tries)

    def send(
        self,
        files: Mapping[str, bytes],
        attempt: int = 0,
        replaces: bool = False,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        """Upload the files that the store lacks. `files` maps each digest to a local path."""
        small: dict[str, bytes] = {}
        size = 0
        wanted = list(files) if replaces else self.missing(list(files), attempt)
        for taken, digest in enumerate(wanted):
            on_progress(taken - len(small), len(wanted))
            with open(files[digest], "rb") as file:
                data = file.read(MAX_COPIED_BYTES + 1)
            if len(data) > MAX_COPIED_BYTES:
                if not self._uploader.send(digest, files[digest], attempt):
                    self._send_large(digest, files[digest], attempt)
                continue
            small[digest], size = data, size + len(data)
            if size >= _BYTES_PER_REQUEST or len(small) >= _FILES_PER_REQUEST:
                self._send_small(small, files, attempt)
                small, size = {}, 0
        if small:
            self._send_small(small, files, attempt)

    def _send_small(
        self, small: dict[str, bytes], files: Mapping[str, bytes], attempt: int
    ) -> None:
        body = b"".join(b"%d\n%s" % (len(data), data) for data in small.values())
        stored = self._connection.post("/v1/objects", list[str], [body], attempt=attempt)
        for digest in small.keys() - stored:
            raise changed_error(files[digest])

    def _send_large(self, digest: str, path: bytes, attempt: int) -> None:
        size, furthest, tries = os.path.getsize(path), 0, 0
        has_started_again = False
        while True:
            progress = self._connection.get(
                f"/v1/uploads/{digest}",
                UploadProgress,
                _TIMEOUT_SECONDS,
                attempt=attempt,
                size=size,
            )
            offset = min(progress.offset, size)
            if tries and progress.is_held and not offset:
                return  # The upload succeeded, and only the reply was lost.
            tries = 1 if offset > furthest else tries + 1
            furthest = max(furthest, offset)
            body = Body(size - offset, blocks_of(path, offset, size))
            try:
                self._connection.put_once(
                    f"/v1/objects/{digest}",
                    body,
                    _TIMEOUT_SECONDS,
                    offset=offset,
                    size=size,
                    attempt=attempt,
                )
                return
            except BadInput:
                # A power cut may have corrupted the part that the server already had. The server
                # has now dropped that part, so start again once.
                if not offset or has_started_again:
                    raise changed_error(path) from None
                has_started_again = True
            except Interrupted:
                if tries >= _TRIES_WITHOUT_PROGRESS:
                    raise
                pause(tries)
