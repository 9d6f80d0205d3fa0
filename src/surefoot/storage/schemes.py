"""Find the storage for a URL by its scheme.

Each back end is imported when it is first needed, because the HTTP and TLS modules would slow
every server's start.

Other back ends are found among entry points, as engines are. The built-in ones are not, because an
agent that was shipped to a Ray worker has Surefoot's modules but not its package metadata.
"""

from collections.abc import Mapping
from functools import cache

from surefoot.errors import Unavailable
from surefoot.spec import urls
from surefoot.storage.interface import Storage


def scheme_of(url: str) -> str:
    return url.partition(":")[0]


def storage_for(url: str, variables: Mapping[str, str]) -> Storage:
    """Return a `Storage` for all URLs with the scheme of `url`. It connects only when used."""
    match scheme := scheme_of(url):
        case "s3" | "gs" | "az":
            from surefoot.storage.backends.buckets.storage import BucketStorage

            return BucketStorage(variables)
        case "http" | "https":
            from surefoot.storage.backends.http import HttpStorage

            return HttpStorage(variables)
        case "ipfs":
            from surefoot.storage.backends.ipfs import IpfsStorage

            return IpfsStorage(variables)
    return _installed_back_end(scheme)(variables)


@cache
def _installed_back_end(scheme: str) -> type[Storage]:
    from importlib.metadata import entry_points

    known = entry_points(group=urls.STORAGE_ENTRY_POINTS)
    if scheme not in known.names:
        raise ValueError(f"no storage back end for {scheme} URLs is installed on this node")
    try:
        kind = known[scheme].load()
    except ImportError as error:
        raise Unavailable(f"the back end for {scheme} URLs cannot be loaded: {error}") from None
    if not (isinstance(kind, type) and issubclass(kind, Storage)):
        raise Unavailable(f"{known[scheme].value} is not a subclass of Storage")
    return kind
