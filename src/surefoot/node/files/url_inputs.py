"""Look up and fetch what only a node can: URLs, and paths that the client does not have.

A URL is opened with the variables of the job that names it, and never with the store's.
What speaks HTTP is imported when it is needed, since it would slow every server's start.
"""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from hashlib import sha256

from surefoot.errors import Unavailable
from surefoot.node.files.object_cache import ObjectCache
from surefoot.spec import urls
from surefoot.spec.files import File
from surefoot.spec.text import quoted, to_bytes
from surefoot.storage.backends.s3 import Bucket, Meta
from surefoot.storage.local import files
from surefoot.storage.local.input_listing import walk_input

_TRIES = 3


class CannotFetch(Exception):
    def __init__(self, target: str, cause: object, has_changed: bool = False) -> None:
        super().__init__(f"cannot read {quoted(urls.shown(target), 300)}: {str(cause).rstrip('.')}")
        self.has_changed = has_changed


@contextmanager
def _blaming(target: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise CannotFetch(target, "it has changed since the batch first looked", True) from None
    except (OSError, ValueError, Unavailable) as error:
        if isinstance(error, OSError) and files.is_shortage(error):
            raise
        raise CannotFetch(target, getattr(error, "strerror", None) or error) from None


def find(target: str, variables: Mapping[str, str], object_cache: ObjectCache) -> list[File]:
    """Return nothing if it does not exist."""
    with _blaming(target):
        if target.startswith("/"):
            return _on_disk(target, object_cache)
        if target.startswith("s3:"):
            return _in_bucket(target, variables)
        if target.startswith("ipfs:"):
            return _in_ipfs(target, variables)
        return _on_the_web(target, variables, object_cache)


def _by_etag(url: str, etag: str, size: int) -> File:
    digest = sha256(to_bytes(f"{urls.identity(url)}\n{etag}\n{size}")).hexdigest()
    return File(urls.staged_path(url), digest, size, url=url, etag=etag)


def _on_disk(path: str, object_cache: ObjectCache) -> list[File]:
    top = path.rstrip("/")
    if not os.path.exists(to_bytes(top)):
        return []
    return [
        File(f"{each}/")
        if stat.S_ISDIR(status.st_mode)
        else object_cache.objects.digests.of(to_bytes(each)).as_file(each, in_place=True)
        for each, status in walk_input("/", top)
    ]


def _in_bucket(url: str, variables: Mapping[str, str]) -> list[File]:
    bucket, key = Bucket(url, variables), urls.split_bucket(url)[1]
    if not url.endswith("/"):
        meta = bucket.head(key)
        return [_by_etag(url, meta.etag, meta.size)] if meta else []
    inside = [
        _by_etag(f"{bucket.name}/{each.key}", each.etag, each.size) for each in bucket.under(key)
    ]
    return [File(urls.staged_path(url)), *inside] if inside else []


def _in_ipfs(url: str, variables: Mapping[str, str]) -> list[File]:
    """A CID names its bytes, so it stands in for an ETag."""
    from surefoot.storage.backends.ipfs import Kubo

    kubo = Kubo(variables)
    if not (top := kubo.stat(url.removeprefix("ipfs://"))):
        return []
    if top.is_directory != url.endswith("/"):
        kind, wanted = ("a directory", "with") if top.is_directory else ("a file", "without")
        raise ValueError(f"it is {kind}, so write it {wanted} a slash at the end")
    return [
        File(urls.staged_path(url + path))
        if node.is_directory
        else _by_etag(url + path, node.cid, node.size)
        for path, node in (("", top), *(kubo.below(top.cid) if top.is_directory else ()))
    ]


def _on_the_web(url: str, variables: Mapping[str, str], object_cache: ObjectCache) -> list[File]:
    from surefoot.storage.backends import http

    try:
        if version := http.version(url, variables):
            return [_by_etag(url, *version)]
    except http.UrlNotFound:
        return []
    digest, size = _download(url, None, variables, object_cache)  # Dates can lie, so it is hashed.
    return [File(urls.staged_path(url), digest, size, url=url)]


def fetch(file: File, variables: Mapping[str, str], object_cache: ObjectCache) -> None:
    """Have a URL's bytes among the node's objects, as `supply.real(file)`."""
    assert file.url
    with object_cache.lock_for(file.digest), _blaming(file.url):
        if object_cache.objects.holds(object_cache.real(file)):
            return
        if file.url.startswith("s3:"):
            meta = Meta(urls.split_bucket(file.url)[1], file.size, file.etag or "")
            digest, _ = object_cache.objects.take_in(Bucket(file.url, variables).read(meta))
        elif file.url.startswith("ipfs:"):
            from surefoot.storage.backends.ipfs import Kubo

            digest, _ = object_cache.objects.take_in(
                Kubo(variables).read(file.etag or "", file.size)
            )
        else:
            digest, _ = _download(file.url, file.etag, variables, object_cache)
        if not file.etag and digest != file.digest:
            raise FileExistsError
        object_cache.real_digests[file.digest] = digest


def _download(
    url: str, etag: str | None, variables: Mapping[str, str], object_cache: ObjectCache
) -> tuple[str, int]:
    from surefoot.storage.backends import http

    blocks = partial(http.read, url, etag, variables)
    for _ in range(_TRIES - 1):
        try:
            return object_cache.objects.take_in(blocks())
        except (ConnectionError, TimeoutError):
            continue
    return object_cache.objects.take_in(blocks())
