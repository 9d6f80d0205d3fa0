"""Capture one output stream of an attempt, in constant memory and within the log limit."""

import errno
import os

from surefoot.node.keeper.masking import Masker
from surefoot.node.keeper.protocol import OUTPUT
from surefoot.node.keeper.spool import SpoolWriter

_READ_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 18
_TAIL_BYTES = 1 << 16
_LARGEST_PIPE_BYTES = 1 << 20
_STDERR = 2
# The first letter of each message is left out, because some programs print it in lower case.
_NO_SPACE_MESSAGES = {
    b"o space left on device": os.strerror(errno.ENOSPC),
    b"isk quota exceeded": os.strerror(errno.EDQUOT),
}


class Capture:
    """Copies a job's stdout or stderr from a pipe to the spool.

    If the output exceeds the limit, the log keeps the start and the very end, where errors usually
    are.
    """

    __slots__ = (
        "_attempt", "_buffer", "_head_bytes", "_spool", "_spooled", "_stream", "_tail",
        "_tail_bytes", "dropped", "last_read", "masker", "no_space_message", "pipe", "seen",
    )  # fmt: skip

    def __init__(
        self, pipe: int, attempt: int, stream: int, limit: int, spool: SpoolWriter
    ) -> None:
        self.pipe = pipe
        self.masker: Masker | None = None
        self.seen = 0
        self.dropped = 0
        self.last_read = 0.0
        self.no_space_message: str | None = None
        self._attempt = attempt
        self._stream = stream
        self._spool = spool
        self._tail_bytes = min(_TAIL_BYTES, limit // 2 + 1)
        self._head_bytes = limit - self._tail_bytes
        self._buffer: list[bytes] = []
        self._tail = b""
        self._spooled = 0

    def read(self) -> int:
        """Read from the pipe once, and return the number of bytes. Zero means end of stream."""
        data = os.read(self.pipe, _READ_BYTES)
        if data and self._stream == _STDERR:
            for text, message in _NO_SPACE_MESSAGES.items():
                if text in data:
                    self.no_space_message = message
        self._keep(self.masker.feed(data) if self.masker else data)
        return len(data)

    def _keep(self, data: bytes) -> None:
        room = max(0, self._head_bytes - self.seen)
        self.seen += len(data)
        if data and room:
            self._buffer.append(data[:room])
            if self.seen - self._spooled >= _CHUNK_BYTES:
                self.flush()
        if len(data) > room:
            self._tail = (self._tail + data[room:])[-self._tail_bytes :]

    def drain(self) -> None:
        """Read what is left in the pipe, up to a limit.

        The limit is needed because a process outside the job may keep writing to the pipe.
        """
        enough = self.seen + _LARGEST_PIPE_BYTES
        try:
            while self.read() and self.seen < enough:
                pass
        except BlockingIOError:
            pass

    def flush(self) -> None:
        if self._buffer:
            data = b"".join(self._buffer)
            self._spool.add((OUTPUT, self._attempt, self._stream, self._spooled, data))
            self._spooled += len(data)
            self._buffer.clear()

    def finish(self) -> None:
        if self.masker:
            self._keep(self.masker.finish())
        if self._tail:
            self.dropped = self.seen - self._head_bytes - len(self._tail)
            if self.dropped:
                note = f"\n[surefoot: log truncated, {self.dropped} bytes dropped; see --max-log]\n"
                self._buffer.append(note.encode())
            self._buffer.append(self._tail)
        self.flush()
