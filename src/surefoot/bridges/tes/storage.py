"""Bring a task's inputs from their URLs, and send its outputs to theirs."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from urllib.parse import quote

from surefoot.bridges.tes import paths
from surefoot.bridges.tes.volumes import Tree
from surefoot.errors import SurefootError
from surefoot.spec import urls
from surefoot.spec.text import quoted
from surefoot.storage.backends import http
from surefoot.storage.backends.s3 import Bucket
from surefoot.storage.local import files


class Fault(Exception):
    """The task cannot go on, and no executor is to blame."""


@contextmanager
def blaming(doing: str, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SurefootError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Fault(f"cannot {doing} {quoted(urls.shown(what), 300)}: {cause}") from None


@cache
def _bucket(name: str) -> Bucket:
    return Bucket(f"s3://{name}", os.environ)


def _real(path: str, roots: Sequence[str]) -> str:
    real = os.path.realpath(path)
    paths.check_within(real, [os.path.realpath(root) for root in roots], path)
    return real


def _save(place: str, blocks: Iterable[bytes]) -> None:
    with open(place, "wb") as file:
        file.writelines(blocks)


def _unknown(url: str) -> ValueError:
    return ValueError(f"{url.partition(':')[0]} URLs do not work here: use file, s3 or https")


def fetch(url: str, path: str, tree: Tree, roots: Sequence[str]) -> None:
    """It is a file or a directory as it is found, whatever the task says."""
    if (local := paths.local_path(url)) is not None:
        os.stat(real := _real(local, roots))
        if os.path.isdir(real):
            os.makedirs(tree.to_write(path), exist_ok=True)
        else:
            _save(tree.to_write(path), ())
        tree.linked[path] = real
    elif url.startswith("s3:"):
        name, key = urls.split_bucket(url)
        bucket = _bucket(name)
        if meta := not url.endswith("/") and key and bucket.head(key):
            _save(tree.to_write(path), bucket.read(meta))
            return
        if not (inside := list(bucket.under(key))):
            raise FileNotFoundError(errno.ENOENT, "it does not exist")
        for meta in inside:
            paths.check_path(place := f"{path}/{meta.key[len(key) :].lstrip('/')}")
            _save(tree.to_write(place), bucket.read(meta))
    elif url.startswith(("https:", "http:")):
        _save(tree.to_write(path), http.read(url, None, os.environ))
    else:
        raise _unknown(url)


def below(url: str, path: str) -> str:
    """Give the URL of a file in a directory."""
    is_escaped = url.startswith(("file:", "http"))
    written = quote(path, errors="surrogateescape") if is_escaped else path
    return f"{url.rstrip('/')}/{written.lstrip('/')}" if path else url


def send(place: str, url: str, roots: Sequence[str]) -> None:
    if (local := paths.local_path(url)) is not None:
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
        size = os.fstat(file.fileno()).st_size
        if url.startswith("s3:"):
            name, key = urls.split_bucket(url)
            _bucket(name).write(key, file, size)
        elif url.startswith(("https:", "http:")):
            http.write(url, file, size, os.environ)
        else:
            raise _unknown(url)
