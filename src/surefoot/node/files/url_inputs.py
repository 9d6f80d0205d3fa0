"""Look up and fetch inputs that only a node can reach: URLs, and paths that the client lacks.

A URL is opened with the variables of the job that names it, and never with the store's variables.
"""

import os
import stat
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256

from surefoot.errors import Unavailable
from surefoot.node.files.object_cache import ObjectCache
from surefoot.spec import urls
from surefoot.spec.files import File
from surefoot.spec.text import quoted, to_bytes
from surefoot.storage.interface import Storage, StorageEntry
from surefoot.storage.local import files
from surefoot.storage.local.account_rights import as_agent, cause_for_account, is_acting
from surefoot.storage.local.input_listing import walk_input
from surefoot.storage.schemes import scheme_of, storage_for


class CannotFetch(Exception):
    """An input URL or path cannot be read, or has changed since the batch looked it up."""

    def __init__(self, target: str, cause: object, has_changed: bool = False) -> None:
        super().__init__(f"cannot read {quoted(urls.shown(target), 300)}: {str(cause).rstrip('.')}")
        self.has_changed = has_changed


@contextmanager
def _as_cannot_fetch(target: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise CannotFetch(
            target, "its content has changed since the batch looked it up", True
        ) from None
    except (OSError, ValueError, Unavailable) as error:
        if not isinstance(error, OSError):
            raise CannotFetch(target, error) from None
        if files.is_shortage(error):
            raise
        raise CannotFetch(target, cause_for_account(error)) from None


def find(target: str, variables: Mapping[str, str], object_cache: ObjectCache) -> list[File]:
    """Describe the files at a URL or an absolute path. Return an empty list if there are none."""
    with _as_cannot_fetch(target):
        if target.startswith("/"):
            return _on_disk(target, object_cache)
        with _opened(target, variables) as storage:
            if storage.has_directories and target.endswith("/"):
                entries = storage.list_directory(target)
            else:
                entry = storage.stat(target)
                entries = [entry] if entry else []
            return [_as_input(each, storage, object_cache) for each in entries]


@contextmanager
def _opened(url: str, variables: Mapping[str, str]) -> Iterator[Storage]:
    """Use a back end with the agent's rights. See `url_access.without_users_files`."""
    if is_acting() and scheme_of(url) not in urls.BUILT_IN_SCHEMES:
        # Nothing says which files another package's back end would read as root.
        raise ValueError("a node that runs jobs as their submitters opens only built-in schemes")
    with as_agent():
        yield storage_for(url, variables)


def _as_input(entry: StorageEntry, storage: Storage, object_cache: ObjectCache) -> File:
    url, path = entry.url, urls.staged_path(entry.url)
    if entry.is_directory:
        return File(path)
    if entry.version is None:
        # A modification time does not reveal every change, so a file with no version is downloaded
        # and hashed.
        digest, size = _download(entry, storage, object_cache)
        return File(path, digest, size, url=url)
    identity = f"{urls.identity(url)}\n{entry.version}\n{entry.size_bytes}"
    digest = sha256(to_bytes(identity)).hexdigest()
    return File(path, digest, entry.size_bytes, url=url, etag=entry.version)


def _on_disk(path: str, object_cache: ObjectCache) -> list[File]:
    top = path.rstrip("/")
    try:
        os.stat(to_bytes(top))
    except PermissionError:
        raise  # The path may well exist, so an optional input must not count as absent.
    except OSError:
        return []
    return [
        File(f"{each}/")
        if stat.S_ISDIR(status.st_mode)
        else object_cache.objects.digests.of(to_bytes(each)).as_file(each, in_place=True)
        for each, status in walk_input("/", top)
    ]


def fetch(file: File, variables: Mapping[str, str], object_cache: ObjectCache) -> None:
    """Download a URL input unless the node has it. Its digest is `object_cache.real(file)`."""
    assert file.url
    with object_cache.lock_for(file.digest), _as_cannot_fetch(file.url):
        if object_cache.objects.holds(object_cache.real(file)):
            return
        entry = StorageEntry(file.url, file.size, file.etag)
        with _opened(file.url, variables) as storage:
            digest, _ = _download(entry, storage, object_cache)
        if not file.etag and digest != file.digest:
            raise FileExistsError
        object_cache.real_digests[file.digest] = digest


def _download(entry: StorageEntry, storage: Storage, object_cache: ObjectCache) -> tuple[str, int]:
    """Bring a file into the node's objects, and return its digest and size."""

    def once() -> tuple[str, int]:
        blocks = storage.read(entry)
        try:
            return object_cache.objects.store_stream(blocks)
        finally:
            if isinstance(blocks, Generator):
                blocks.close()  # An unfinished download occupies one of its host's slots.

    for _ in range(storage.download_tries - 1):
        with suppress(ConnectionError, TimeoutError):
            return once()
    return once()
