"""Keep the object cache of an agent that runs jobs as their submitters.

The cache is closed to jobs, and root owns every file in it. Its methods may be called by a thread
that acts as an account. They take the agent's rights only for the cache's own paths, and bytes
cross between the two sides through open descriptors.
"""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from surefoot.spec.files import File
from surefoot.spec.text import to_bytes
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local import files as local_files
from surefoot.storage.local.account_rights import AgentPath, as_agent, may_access
from surefoot.storage.local.digests import Content, Digests, blocks, reading


class ClosedObjects(Objects):
    """An object cache whose files no job can open by their paths, or change by any means."""

    def __init__(self, directory: str, digests: Digests, work_directory: str | None = None) -> None:
        super().__init__(directory, digests, work_directory)
        self._lending = threading.Lock()
        """An object's mode may change until it has a link, so one link is made at a time."""

    def path_of(self, digest: str) -> bytes:
        return AgentPath(super().path_of(digest))

    def store_stream(self, data: Iterable[bytes]) -> tuple[str, int]:
        with as_agent():
            return super().store_stream(data)

    def take(self, source: bytes, content: Content, is_sole_name: bool) -> None:
        """Add a copy of a job's file, and check the checksum of the very bytes that are written.

        A hard link would not do, because the file's owner could still write to it.
        """
        digest = content.digest
        if self.holds(digest):
            return
        with reading(source) as (descriptor, status), as_agent():
            draft = self._draft(digest)
            local_files.write(draft, blocks(descriptor, status.st_size), 0o400, digest)
            os.rename(draft, self.path_of(digest))
            self._cache_digest(self.path_of(digest), digest, content.size)

    def lend(self, file: File, control: str, target: bytes) -> bool:
        """Make `target` a hard link to an object, which the job can read but not change.

        Root links the object into the attempt's control directory, whose path no job can change.
        The account moves it from there. Return False if the file has to be copied instead.
        """
        source, link = self.path_of(file.digest), to_bytes(f"{control}/{os.urandom(8).hex()}")
        for_anyone = replace(file, mode=0o555 if file.mode & 0o100 else 0o444)
        if not self.holds(file.digest):
            raise local_files.Damaged
        with suppress(OSError), self.digests.keeping_cached(source, is_in_store=True):
            with self._lending, as_agent():
                if not self.prepare_to_share(for_anyone, is_mounted=False):
                    return False
                os.link(source, link)
            # Another thread may just have stored the object again, with its usual mode.
            if may_access(link, os.R_OK):
                os.rename(link, target)
                return True
        local_files.remove(link)
        return False

    def take_back(self, digest: str, target: bytes) -> None:
        """Remove the link that `lend` made, so that the object need not be hashed again."""
        source = self.path_of(digest)
        with suppress(OSError), reading(source) as (_, status):
            if os.path.samestat(status, os.lstat(target)):
                with self.digests.keeping_cached(source, is_in_store=True):
                    os.unlink(target)
