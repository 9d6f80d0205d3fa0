"""Digest functions and their arguments, for the cache key of a function call.

A digest follows what cloudpickle sends to the worker, and the files that the worker imports. Where
we must choose, two things get different digests: a needless run is better than a wrong result.
docs/call-cache.md says what a digest cannot see.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from surefoot.client.fingerprints import command_line
from surefoot.client.fingerprints.modules import Modules
from surefoot.client.fingerprints.walk import Walk

__all__ = ["Fingerprint", "Fingerprints"]


class Fingerprint(NamedTuple):
    """A value's SHA-256, and that of the file of each of the user's own modules that it covers."""

    digest: str
    sources: Mapping[str, str]


class Fingerprints:
    """Makes fingerprints. It may be shared by threads, and may live while files are edited.

    `stand_in` is asked about each object that is not of a plain built-in type. An answer other
    than None is hashed in the object's place, and is never confused with an equal ordinary value.
    """

    def __init__(self, stand_in: Callable[[object], object | None] = lambda _: None) -> None:
        self._stand_in = stand_in
        self._modules = Modules()

    def of(self, value: object) -> Fingerprint:
        """Fingerprint anything that can be pickled. Anything else raises what pickling raises."""
        walk = Walk(self._stand_in)
        digest = walk.hash(value)
        sources, reads_command_line = {}, walk.mentions(command_line.READER_NAMES)
        if walk.modules:
            imported = self._modules.imported_by(walk.modules_with_submodules())
            digest.update(imported.digest)
            sources = dict(imported.sources)
            reads_command_line |= imported.reads_command_line
        if reads_command_line:
            digest.update(command_line.encoded())
        return Fingerprint(digest.hexdigest(), sources)
