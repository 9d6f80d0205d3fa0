"""Make thumbnails of stored images, a few at a time, and keep the latest in memory."""

import asyncio
import logging
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from surefoot.errors import BadInput, NotFound, TooLarge
from surefoot.home import Home
from surefoot.server.daemon_threads import in_daemon_thread
from surefoot.server.frames.sized_cache import SizedCache
from surefoot.spec.image_files import MAX_THUMBNAILED_BYTES
from surefoot.spec.units import format_bytes
from surefoot.storage.local.files import Damaged
from surefoot.storage.object_store import ObjectStore

_log = logging.getLogger(__name__)
_PROGRAM = str(Path(__file__).with_name("make_thumbnail.py"))
_REFUSED_STATUS = 2
_AT_ONCE = 2
_KEPT_BYTES = 16 << 20
_TIMEOUT_SECONDS = 120


class Thumbnails:
    """The thumbnails of a store's images. The caller checks who may see them."""

    def __init__(self, home: Home, object_store: ObjectStore) -> None:
        self._home = home
        self._object_store = object_store
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._kept: SizedCache[bytes] = SizedCache(_KEPT_BYTES, len)

    async def get(self, digest: str, side: int) -> bytes:
        """Return a WebP image whose longest side has at most `side` pixels."""
        key = digest, side
        if thumbnail := self._kept.get(key):
            return thumbnail
        async with self._slots:
            # Another request may have made the thumbnail while this one waited.
            if not (thumbnail := self._kept.get(key)):
                thumbnail = await in_daemon_thread(lambda: self._make(digest, side))
                self._kept.put(key, thumbnail)
            return thumbnail

    def _make(self, digest: str, side: int) -> bytes:
        try:
            with TemporaryFile(dir=self._home.path) as original:
                self._fetch(digest, original)
                return thumbnail_of(original, side)
        except Damaged:
            raise NotFound("the image is no longer in the store, or is damaged there.") from None

    def _fetch(self, digest: str, to: IO[bytes]) -> None:
        hashed = sha256()
        for block in self._object_store.read(digest):
            if to.tell() + len(block) > MAX_THUMBNAILED_BYTES:
                raise TooLarge(f"the image is larger than {format_bytes(MAX_THUMBNAILED_BYTES)}.")
            hashed.update(block)
            to.write(block)
        # Browsers keep a thumbnail under its digest, so a wrong one would stay wrong.
        if hashed.hexdigest() != digest:
            raise Damaged
        to.seek(0)


def thumbnail_of(original: IO[bytes], side: int) -> bytes:
    command = [sys.executable, "-P", _PROGRAM, str(side)]
    try:
        done = subprocess.run(
            command, stdin=original, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise BadInput("the image takes too long to read.") from None
    if done.returncode == _REFUSED_STATUS and done.stdout:
        raise BadInput(done.stdout[-200:].decode(errors="replace").strip())
    if done.returncode:
        said = done.stderr[-1000:].decode(errors="replace")
        _log.warning("making a thumbnail ended with status %d: %s", done.returncode, said)
        raise BadInput("the image could not be read. The server's log has the details.")
    return done.stdout
