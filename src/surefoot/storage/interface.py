"""Define the operations on the storage behind a URL, whatever its scheme.

`schemes.py` finds the implementation. `local/` is not behind this interface, because files on a
disk are linked, mounted and swapped in place, and no remote storage can do that.
"""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, ClassVar, NamedTuple

from surefoot.protocol.link import Publication, PublicationResult
from surefoot.spec.files import File

PathOf = Callable[[File], bytes]
"""Returns the path of a verified local copy of a file, or raises `Damaged`."""


class StorageEntry(NamedTuple):
    """A file or a directory at a URL."""

    url: str
    size_bytes: int = 0
    version: str | None = None
    """An ETag or a CID. If the storage gives none, the size is unknown too."""
    is_directory: bool = False


class Storage(ABC):
    """Read and write the URLs of one scheme, with only the credentials in `variables`.

    A failure is an `OSError`, a `ValueError` for a URL that is written wrongly, or `Unavailable`
    if a package is missing. Every operation may wait on the network.
    """

    has_directories: ClassVar[bool] = True
    download_tries: ClassVar[int] = 1
    """How many times a node should start a download whose connection breaks."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables

    @abstractmethod
    def stat(self, url: str) -> StorageEntry | None:
        """Describe the file at a URL, or return None if there is no such file."""

    @abstractmethod
    def read(self, file: StorageEntry) -> Iterator[bytes]:
        """Download a file. Raise `FileExistsError` if it no longer has the entry's version."""

    def list_directory(self, url: str) -> list[StorageEntry]:
        """List a directory and then everything below it, or nothing if it does not exist."""
        raise OSError(errno.ENOTSUP, "URLs with this scheme cannot be listed")

    def glob(self, pattern: str) -> list[str]:
        """List the files that match a pattern, or the directories if it ends in a slash."""
        raise OSError(errno.ENOTSUP, "URLs with this scheme cannot be listed")

    def write(self, url: str, data: IO[bytes], size_bytes: int) -> None:
        """Upload a file, and replace whatever is at the URL."""
        raise OSError(errno.ENOTSUP, "URLs with this scheme are read-only")

    def publish(
        self,
        publications: Sequence[Publication],
        path_of: PathOf,
        can_restore: Callable[[str], bool],
    ) -> list[PublicationResult]:
        """Publish jobs' outputs, and destroy no file unless `can_restore` accepts its digest.

        A publication that fails has the error in its outcome, so that the others can go on.
        """
        raise OSError(errno.ENOTSUP, "outputs cannot be published to URLs with this scheme")
