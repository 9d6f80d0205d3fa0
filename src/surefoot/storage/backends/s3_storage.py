"""Read, write and publish to `s3` URLs, in any bucket."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

from surefoot.protocol.link import Outcome, Publication
from surefoot.spec import urls
from surefoot.storage.backends.s3 import Bucket, Meta
from surefoot.storage.backends.s3_publish import publish_to_bucket
from surefoot.storage.interface import Entry, PathOf, Storage


class S3Storage(Storage):
    """The `Storage` for `s3` URLs, with one client for each bucket that it has used."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__(variables)
        self._buckets: dict[str, Bucket] = {}

    def stat(self, url: str) -> Entry | None:
        bucket, key = self._locate(url)
        meta = bucket.head(key) if key else None
        return Entry(url, meta.size, meta.etag) if meta else None

    def read(self, file: Entry) -> Iterator[bytes]:
        bucket, key = self._locate(file.url)
        return bucket.read(Meta(key, file.size_bytes, file.version or ""))

    def list_directory(self, url: str) -> list[Entry]:
        bucket, key = self._locate(url)
        files = [
            Entry(f"{bucket.name}/{meta.key}", meta.size, meta.etag) for meta in bucket.under(key)
        ]
        # A bucket has no real directories, so a prefix with no objects does not exist.
        return [Entry(url, is_directory=True), *files] if files else []

    def write(self, url: str, data: IO[bytes], size_bytes: int) -> None:
        bucket, key = self._locate(url)
        bucket.write(key, data, size_bytes)

    def publish(
        self,
        publications: Sequence[Publication],
        path_of: PathOf,
        can_restore: Callable[[str], bool],
    ) -> list[Outcome]:
        return publish_to_bucket(publications, self._variables, path_of, can_restore)

    def _locate(self, url: str) -> tuple[Bucket, str]:
        """Return a URL's bucket and key. Buckets are kept so that their connections are reused."""
        name, key = urls.split_bucket(url)
        if name not in self._buckets:
            self._buckets[name] = Bucket(url, self._variables)
        return self._buckets[name], key
