"""Remove secrets from a job's output before it reaches a disk."""

import re
from collections.abc import Iterable

MASK = b"[secret]"
_SHORTEST_LINE_BYTES = 8


class Masker:
    """Replaces secrets in one stream with `MASK`, even if a secret is split across reads."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        values = set(secrets)
        # A secret with many lines, such as a key, is often printed line by line or indented.
        lines = (line.strip() for value in values for line in value.splitlines())
        values |= {line for line in lines if len(line) >= _SHORTEST_LINE_BYTES}
        self._values = sorted(values, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._values)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Return the masked data, but hold back any final bytes that could begin a secret."""
        text, done = self._held + data, 0
        pieces: list[bytes] = []
        hold_from = self._possible_secret_start(text, 0)
        for match in self._pattern.finditer(text):
            if match.start() >= hold_from:
                break
            pieces += (text[done : match.start()], MASK)
            done = match.end()
            if done > hold_from:
                hold_from = self._possible_secret_start(text, done)
        self._held = text[hold_from:]
        return b"".join((*pieces, text[done:hold_from]))

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held)

    def _possible_secret_start(self, text: bytes, start: int) -> int:
        first = len(text)
        for value in self._values:
            at = text.find(value[:1], max(start, len(text) - len(value) + 1), first)
            while at >= 0 and not value.startswith(text[at:]):
                at = text.find(value[:1], at + 1, first)
            first = first if at < 0 else at
        return first
