"""Access one S3 bucket through obstore, using only the credentials that the caller gives."""

import errno
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import IO, Any, NamedTuple

from surefoot.errors import Unavailable
from surefoot.spec import urls
from surefoot.spec.text import quoted

PIECE_BYTES = 8 << 20
_MAX_PARTS = 9000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OPTIONS = {
    "access_key_id": ("AWS_ACCESS_KEY_ID",),
    "secret_access_key": ("AWS_SECRET_ACCESS_KEY",),
    "session_token": ("AWS_SESSION_TOKEN",),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
}


def release_freed_buffers() -> None:
    """Make glibc return freed transfer buffers to the operating system.

    By default, glibc keeps several pieces' worth of heap for every thread that has transferred a
    piece.
    """
    import ctypes

    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(_M_MMAP_THRESHOLD, PIECE_BYTES // 4)
        tune(_M_TRIM_THRESHOLD, PIECE_BYTES // 2)


class ObjectInfo(NamedTuple):
    """The metadata of one object in a bucket."""

    key: str
    size: int
    etag: str
    written_at: float = 0.0
    attributes: Mapping[str, str] = {}
    """Only `Bucket.describe` fills in the attributes."""


class Bucket:
    """A client for one S3 bucket.

    Every failed request raises an OSError, which is a ConnectionError if trying again later may
    work.
    """

    def __init__(self, url: str, variables: Mapping[str, str], may_use_role: bool = False) -> None:
        """Set up the client with the credentials in `variables`.

        Without credentials, requests are unsigned, unless `may_use_role` allows the machine's own
        role to be used.
        """
        try:
            from obstore.store import S3Store
        except ImportError:
            raise Unavailable(
                "S3 needs the optional package obstore. To install it: pip install '.[s3]'"
            ) from None
        bucket, _ = urls.split_bucket(url)
        self.name = f"s3://{bucket}"
        found = (
            (option, variables.get(n))
            for option, names in _OPTIONS.items()
            for n in reversed(names)
        )
        options: dict[str, Any] = {option: value for option, value in found if value}
        if "access_key_id" not in options and not may_use_role:
            options["skip_signature"] = True
        with self._errors(""):
            self._store = S3Store(
                bucket,
                client_options={
                    "allow_http": options.get("endpoint", "").startswith("http:"),
                    "connect_timeout": "3s",
                },
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
                **options,
            )

    def head(self, key: str) -> ObjectInfo | None:
        try:
            with self._errors(key):
                return _object_info(self._store.head(key))
        except FileNotFoundError:
            return None

    def describe(self, key: str) -> ObjectInfo | None:
        try:
            with self._errors(key):
                found = self._store.get(key, options={"head": True})
                return _object_info(found.meta)._replace(attributes=found.attributes)
        except FileNotFoundError:
            return None

    def list_objects(self, prefix: str) -> Iterator[ObjectInfo]:
        with self._errors(prefix):
            for page in self._store.list(prefix.rstrip("/") or None):
                yield from map(_object_info, page)

    def read(self, meta: ObjectInfo, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Download an object in pieces. Raise FileExistsError if it is replaced meanwhile."""
        stop = meta.size if stop is None else min(stop, meta.size)
        for offset in range(start, stop, PIECE_BYTES):
            options: Any = {"range": (offset, min(offset + PIECE_BYTES, stop))}
            if meta.etag:
                options["if_match"] = meta.etag
            with self._errors(meta.key):
                block = bytes(self._store.get(meta.key, options=options).bytes())
            yield block

    def write(self, key: str, data: bytes | IO[bytes], size: int, **attributes: str) -> str:
        """Upload an object, and return its ETag."""
        with self._errors(key):
            done = self._store.put(
                key, data, attributes=attributes, chunk_size=_part_bytes(size), max_concurrency=2
            )
        return done["e_tag"] or ""

    def write_in_parts(
        self, key: str, pieces: Iterable[bytes], size: int, **attributes: str
    ) -> None:
        """Upload an object from an iterator of pieces.

        The key keeps its old object until `pieces` is exhausted, and the iterator may itself use
        the bucket.
        """
        from obstore import open_writer

        with self._errors(key):
            writer = open_writer(
                self._store,
                key,
                attributes=attributes,
                buffer_size=_part_bytes(size),
                max_concurrency=2,
            )
            for piece in pieces:
                writer.write(piece)
            writer.close()  # Close only after success, because closing replaces the object.

    def replace(
        self, key: str, found: ObjectInfo | None, data: bytes, **attributes: str
    ) -> str | None:
        """Write an object only if the key still holds `found`.

        Return the new ETag, or None if the key has changed.
        """
        mode: Any = {"e_tag": found.etag} if found else "create"
        try:
            with self._errors(key):
                return self._store.put(key, data, attributes=attributes, mode=mode)["e_tag"]
        except FileExistsError:
            return None
        except ConnectionError as error:
            if "501 Not Implemented" not in str(error):  # Some services have no conditional writes.
                raise
        return self.write(key, data, len(data), **attributes)

    def copy(self, key: str, to: str) -> None:
        with self._errors(key):
            self._store.copy(key, to)

    def delete(self, key: str) -> None:
        with self._errors(key):
            self._store.delete(key)

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        from obstore import exceptions

        name = f"{self.name}/{key}"
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "it does not exist", name) from None
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
            raise PermissionError(errno.EACCES, "access is denied", name) from None
        except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
            raise FileExistsError(
                errno.EEXIST, "the object was replaced by another writer", name
            ) from None
        except UnicodeEncodeError:
            cause = (
                f"{quoted(key, 300)} cannot be stored in a bucket, because its name is not UTF-8"
            )
            raise OSError(errno.EINVAL, cause, name) from None
        except (exceptions.InvalidPathError, ValueError) as error:
            raise OSError(errno.EINVAL, str(error).partition("\n")[0], name) from None
        except exceptions.BaseError as error:
            raise ConnectionError(
                errno.ECONNABORTED, " ".join(str(error).partition("\n\n")[0].split()), name
            ) from None


def _part_bytes(size: int) -> int:
    return max(PIECE_BYTES, size // _MAX_PARTS)


def _object_info(found: Any) -> ObjectInfo:
    return ObjectInfo(
        found["path"], found["size"], found["e_tag"] or "", found["last_modified"].timestamp()
    )
