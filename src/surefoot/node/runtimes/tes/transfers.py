"""Download a task's inputs from their URLs, and upload its outputs to their URLs."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import quote

from surefoot.errors import SurefootError
from surefoot.node.runtimes.tes.volumes import SharedFiles
from surefoot.spec import tes_paths, url_access, urls
from surefoot.spec.text import quoted
from surefoot.storage.interface import Storage, StorageEntry
from surefoot.storage.local import files
from surefoot.storage.schemes import scheme_of, storage_for

_SCHEMES = (*urls.BUCKET_SCHEMES, "http", "https")
_opened: dict[str, Storage] = {}
"""The open storage for each URL scheme, kept so that a task's files share connections."""


class TaskFailure(Exception):
    """A failure of the task that no executor caused."""


@contextmanager
def as_task_failure(doing: str, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SurefootError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TaskFailure(f"cannot {doing} {quoted(urls.shown(what), 300)}: {cause}") from None


def _storage(url: str) -> Storage:
    if (scheme := scheme_of(url)) not in _SCHEMES:
        raise ValueError(f"TES tasks cannot use {scheme} URLs. Use file, s3, gs, az, https or http")
    if scheme not in _opened:
        _opened[scheme] = storage_for(url, url_access.select(os.environ))
    return _opened[scheme]


def _real(path: str, roots: Sequence[str]) -> str:
    real = os.path.realpath(path)
    tes_paths.check_within(real, [os.path.realpath(root) for root in roots], path)
    return real


def _save(place: str, blocks: Iterable[bytes]) -> None:
    with open(place, "wb") as file:
        file.writelines(blocks)


def fetch(url: str, path: str, shared: SharedFiles, roots: Sequence[str]) -> None:
    """Make the input at `url` available at `path` in the task's containers.

    What is found at the URL decides whether it is a file or a directory. The declared type is
    ignored.
    """
    if (local := tes_paths.local_path(url)) is not None:
        os.stat(real := _real(local, roots))
        if os.path.isdir(real):
            os.makedirs(shared.to_write(path), exist_ok=True)
        else:
            _save(shared.to_write(path), ())
        shared.linked[path] = real
    else:
        _download(url, path, shared)


def _download(url: str, path: str, shared: SharedFiles) -> None:
    storage = _storage(url)
    if not storage.has_directories:
        # The URL can only be a file, so skip the request that checks its type.
        _save(shared.to_write(path), storage.read(StorageEntry(url)))
        return
    if not url.endswith("/") and (file := storage.stat(url)):
        _save(shared.to_write(path), storage.read(file))
        return
    if not (entries := storage.list_directory(url)):
        raise FileNotFoundError(errno.ENOENT, "it does not exist")
    for entry in entries:
        place = f"{path}/{entry.url[len(url) :].strip('/')}".rstrip("/")
        tes_paths.check_path(place)
        if entry.is_directory:
            os.makedirs(shared.to_write(place), exist_ok=True)
        else:
            _save(shared.to_write(place), storage.read(entry))


def below(url: str, path: str) -> str:
    """Return the URL of the file at `path` inside the directory at `url`."""
    is_escaped = url.startswith(("file:", "http"))
    written = quote(path, errors="surrogateescape") if is_escaped else path
    return f"{url.rstrip('/')}/{written.lstrip('/')}" if path else url


def send(place: str, url: str, roots: Sequence[str]) -> None:
    if (local := tes_paths.local_path(url)) is not None:
        os.makedirs(folder := os.path.dirname(target := _real(local, roots)), exist_ok=True)
        draft = f"{folder}/.surefoot-{os.urandom(6).hex()}"
        try:
            shutil.copyfile(place, draft)
            files.sync(os.fsencode(draft))
            os.rename(draft, target)
            files.sync(os.fsencode(folder))
        finally:
            files.remove(os.fsencode(draft))
        return
    with open(place, "rb") as file:
        _storage(url).write(url, file, os.fstat(file.fileno()).st_size)
