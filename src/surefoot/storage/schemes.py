"""Find the storage for a URL by its scheme.

Each back end is imported when it is first needed, because the HTTP and TLS modules would slow
every server's start.
"""

from collections.abc import Mapping

from surefoot.storage.interface import Storage


def scheme_of(url: str) -> str:
    return url.partition(":")[0]


def storage_for(url: str, variables: Mapping[str, str]) -> Storage:
    """Return a `Storage` for all URLs with the scheme of `url`. It connects only when used."""
    match scheme := scheme_of(url):
        case "s3":
            from surefoot.storage.backends.s3_storage import S3Storage

            return S3Storage(variables)
        case "http" | "https":
            from surefoot.storage.backends.http import HttpStorage

            return HttpStorage(variables)
        case "ipfs":
            from surefoot.storage.backends.ipfs import IpfsStorage

            return IpfsStorage(variables)
    raise ValueError(f"{scheme} URLs do not work here: use s3, https or ipfs")
