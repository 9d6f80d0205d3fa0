"""Validate and normalize the URLs that users give as inputs, publish destinations and stores."""

import posixpath
import re
from collections.abc import Iterable
from functools import cache
from hashlib import sha256

from surefoot.errors import BadInput
from surefoot.spec.text import printable, quoted, to_bytes

BUCKET_SCHEMES = ("s3", "gs", "az")
BUILT_IN_SCHEMES = (*BUCKET_SCHEMES, "https", "http", "ipfs")
CLOUD_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_")
"""The variables with these prefixes hold the credentials and settings for buckets."""
STORAGE_ENTRY_POINTS = "surefoot.storage"
"""The group of entry points that adds other schemes. Each is named after its scheme."""
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]*)://(?P<host>[^/?#]*)(?P<path>.*)", re.DOTALL)
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{1,221}")
_CID = re.compile(r"[A-Za-z0-9]{8,250}")
_V4_PARTS = ("Algorithm", "Credential", "Date", "Expires", "SignedHeaders", "Security-Token")
_SIGNING = {
    "X-Amz-Signature": [f"X-Amz-{each}" for each in _V4_PARTS],
    "X-Goog-Signature": [f"X-Goog-{each}" for each in _V4_PARTS],
    # The older signatures of S3 and Google Cloud Storage, and those of CloudFront.
    "Signature": [
        *("AWSAccessKeyId", "x-amz-security-token", "GoogleAccessId"),
        *("Expires", "Policy", "Key-Pair-Id"),
    ],
    # Azure's shared access signatures.
    "sig": [
        *("sv", "ss", "srt", "sp", "se", "st", "spr", "sip", "sr", "si", "sdd", "ses"),
        *("skoid", "sktid", "skt", "ske", "sks", "skv", "saoid", "suoid", "scid"),
    ],
}
"""Maps each signature's query parameter to the other parameters that belong to the signature.

In a URL without that signature, the other names are ordinary parameters.
"""
TO_IPFS = "ipfs://published/"
"""The prefix of a destination that means "publish to IPFS". The project directory follows it."""


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


@cache
def supported_schemes() -> tuple[str, ...]:
    """List the built-in schemes, and then those that installed packages add."""
    from importlib.metadata import entry_points  # It is slow to import.

    added = entry_points(group=STORAGE_ENTRY_POINTS).names
    return (*BUILT_IN_SCHEMES, *sorted(added.difference(BUILT_IN_SCHEMES)))


def validate(url: str) -> str:
    """Return a URL unchanged, or raise `BadInput` if it cannot name an input."""
    match = _URL.match(url)
    assert match
    if match["scheme"] not in BUILT_IN_SCHEMES and match["scheme"] not in supported_schemes():
        *others, last = supported_schemes()
        raise BadInput(
            f"{quoted(shown(url))} has a URL scheme that is not supported. Use "
            f"{', '.join(others)} or {last}."
        )
    if match["scheme"] in BUCKET_SCHEMES and not _BUCKET.fullmatch(match["host"]):
        kind = "container" if match["scheme"] == "az" else "bucket"
        raise BadInput(
            f"{quoted(url)} does not start with a valid {kind} name. Write it like "
            f"{match['scheme']}://{kind}/key."
        )
    if match["scheme"] == "ipfs" and not _CID.fullmatch(match["host"]):
        raise BadInput(
            f"{quoted(url)} does not start with a valid CID. Write it like ipfs://bafy.../name."
        )
    if "@" in match["host"]:
        raise BadInput(
            f"the URL {quoted(shown(url))} was given with a user name or a password. Remove them, "
            "because Surefoot stores and shows URLs."
        )
    names = shown(url).split("/")[2:]
    is_folder = match["scheme"] not in ("https", "http") and not names[-1]
    if printable(url) != url:
        raise BadInput(f"the URL {quoted(shown(url))} contains a character that is not printable.")
    if not names[0]:
        raise BadInput(f"the URL {quoted(shown(url))} has no host.")
    if len(names) < 2 and match["scheme"] != "ipfs":
        raise BadInput(f"the URL {quoted(shown(url))} has no path, so it does not name a file.")
    if not names[-1] and not is_folder:
        raise BadInput(
            f"the URL {quoted(shown(url))} ends in a slash, so it does not name a file. An http or "
            "https URL cannot name a directory."
        )
    if {"", ".", ".."} & set(names[: -1 if is_folder else None]):
        raise BadInput(
            f'the URL {quoted(shown(url))} must not have "//", "." or ".." as a part of its path.'
        )
    return url


def is_in_bucket(url: str) -> bool:
    scheme, separator, _ = url.partition("://")
    return bool(separator) and scheme in BUCKET_SCHEMES


def bucket_folder(url: str) -> str:
    if not is_in_bucket(url):
        hint = " For IPFS, write publish: ipfs." if url.startswith("ipfs:") else ""
        raise BadInput(f"{quoted(url)} must be a directory, or an s3://, gs:// or az:// URL.{hint}")
    scheme, _, place = url.partition("://")
    return validate(f"{scheme}://{place.rstrip('/')}/")


def split_bucket(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def shown(url: str) -> str:
    """Return a URL for display, without the parts that may hold a signature or a password."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url) if url.startswith("http") else url


def identity(url: str) -> str:
    """Return the part of a URL that identifies its file: all but the signature and fragment."""
    if not url.startswith("http"):
        return url
    parameters = [each for each in url.partition("#")[0].partition("?")[2].split("&") if each]
    names = [each.partition("=")[0].lower() for each in parameters]
    groups = ((mark, *group) for mark, group in _SIGNING.items() if mark.lower() in names)
    ignored = {name.lower() for group in groups for name in group}
    kept = [each for each, name in zip(parameters, names, strict=True) if name not in ignored]
    return f"{shown(url)}?{'&'.join(kept)}" if kept else shown(url)


def staged_path(url: str) -> str:
    """Return the relative path at which a URL input is staged.

    `s3://b/k` is staged as `s3:/b/k`, so that a job can open the URL itself as a relative path.
    """
    return posixpath.normpath(shown(url)) + ("/" if shown(url).endswith("/") else "")


def share_a_staged_path(inputs: Iterable[str]) -> bool:
    """Say whether two of a job's inputs are URLs that differ only in their queries."""
    files = {identity(each) for each in inputs if is_url(each)}
    return len({shown(each) for each in files}) < len(files)


def staged_path_with_query(url: str) -> str:
    """Return a staged path that has a separate directory for each query string.

    The file keeps its name, because tools may depend on that name.
    """
    path, query = staged_path(url), identity(url).removeprefix(shown(url))
    if not query:
        return path
    scheme, host, rest = path.split("/", 2)
    return f"{scheme}/{host}+{sha256(to_bytes(query)).hexdigest()[:16]}/{rest}"
