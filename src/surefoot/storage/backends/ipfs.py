"""Read `ipfs` URLs and publish to IPFS, through the RPC API of the user's own Kubo node."""

import errno
import json
import os
import re
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from surefoot.protocol.link import Publication, PublicationResult
from surefoot.spec import paths, urls
from surefoot.spec.files import File
from surefoot.spec.text import quoted, to_bytes
from surefoot.storage.http_client import NetworkExchange
from surefoot.storage.interface import PathOf, Storage, StorageEntry
from surefoot.storage.local.digests import BLOCK_BYTES
from surefoot.storage.local.files import Damaged

_SEARCH_SECONDS, _TIMEOUT_SECONDS = 60, 600
_MULTIADDRESS = re.compile(r"/(?:ip4|ip6|dns[46]?)/([^/]+)/tcp/(\d+)(?:/(https?))?")
_DIRECTORY = 1


class IpfsNode(NamedTuple):
    """A file or a directory in IPFS."""

    cid: str
    size: int
    is_directory: bool


def _address(variables: Mapping[str, str]) -> str:
    """Return the URL of Kubo's RPC API.

    If `IPFS_API` is not set, the address comes from a file that Kubo keeps in its repository while
    it runs.
    """
    if not (written := variables.get("IPFS_API")):
        note = os.path.join(variables.get("IPFS_PATH") or os.path.expanduser("~/.ipfs"), "api")
        try:
            with open(note) as file:
                written = file.read(1000).strip()
        except OSError:
            raise OSError(
                errno.ENXIO,
                f"no Kubo node is running on this machine, because {note} cannot be read. Run "
                "ipfs daemon, or set IPFS_API",
            ) from None
    if found := _MULTIADDRESS.fullmatch(written):
        host = f"[{found[1]}]" if ":" in found[1] else found[1]
        return f"{found[3] or 'http'}://{host}:{found[2]}"
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?/?", written):
        raise OSError(
            errno.EINVAL,
            f"the Kubo address {quoted(urls.shown(written))} is not valid. IPFS_API must be like http://127.0.0.1:5001",
        )
    return written


class Kubo:
    """A client for the RPC API of a Kubo node."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._url = urlsplit(_address(variables))

    def _call(
        self, command: str, query: Mapping[str, object], form: tuple[str, Iterable[bytes]] | None
    ) -> Iterator[bytes]:
        tls = ssl.create_default_context() if self._url.scheme == "https" else None
        host, port = self._url.hostname or "", self._url.port or (443 if tls else 80)
        target = f"/api/v0/{command}?{urlencode(query, errors='surrogateescape')}"
        headers = {"Content-Type": f"multipart/form-data; boundary={form[0]}"} if form else {}
        try:
            # Kubo's API has no login, so it is always on a private network.
            exchange = NetworkExchange.to(host, port, tls, _TIMEOUT_SECONDS, may_use_proxy=False)
            with closing(exchange):
                exchange.send("POST", target, headers, form[1] if form else None)
                if exchange.status != 200:
                    raise _refusal(exchange)
                yield from exchange.blocks()
        except (ConnectionError, TimeoutError, ssl.SSLError) as error:
            cause = getattr(error, "strerror", None) or repr(error)
            raise OSError(
                errno.EIO, f"the request to Kubo at {self._url.netloc} failed: {cause}"
            ) from None

    def _query(self, command: str, path: str) -> Any:
        query = {"arg": f"/ipfs/{path}", "timeout": f"{_SEARCH_SECONDS}s"}
        return json.loads(b"".join(self._call(command, query, None)))

    def stat(self, path: str) -> IpfsNode | None:
        """Look up a CID, or a path below a CID. Return None if the path does not exist."""
        with suppress(FileNotFoundError):
            found = self._query("files/stat", path.rstrip("/"))
            return IpfsNode(found["Hash"], found["Size"], found["Type"] == "directory")
        return None

    def walk(self, cid: str, folder: str = "") -> Iterator[tuple[str, IpfsNode]]:
        """List everything under a directory, recursively. A directory's path ends in a slash."""
        for link in self._query("ls", cid)["Objects"][0]["Links"]:
            if "/" in (name := link["Name"]) or name in ("", ".", "..") or link["Target"]:
                raise OSError(
                    errno.EINVAL,
                    f"the directory contains {quoted(name)}, which is not a regular file or a "
                    "directory",
                )
            node = IpfsNode(link["Hash"], link["Size"], link["Type"] == _DIRECTORY)
            yield (path := folder + name + ("/" if node.is_directory else "")), node
            if node.is_directory:
                yield from self.walk(node.cid, path)

    def read(self, cid: str, size: int) -> Iterator[bytes]:
        received = 0
        for block in self._call("cat", {"arg": cid}, None):
            received += len(block)
            yield block
        # An error after the reply has begun shows only as a reply that is too short.
        if received != size:
            raise OSError(errno.EIO, f"Kubo sent only {received:,} of the file's {size:,} bytes")

    def add(self, entries: Sequence[tuple[str, bytes | None]]) -> str:
        """Add and pin files as `ipfs add` would, and return the CID of the first entry.

        `entries` is either one file, or a directory followed by its contents.
        """
        boundary = os.urandom(16).hex()

        def body() -> Iterator[bytes]:
            for name, place in entries:
                kind = "application/octet-stream" if place else "application/x-directory"
                disposition = f'form-data; name="file"; filename="{quote(to_bytes(name), "")}"'
                head = f"Content-Disposition: {disposition}\r\nContent-Type: {kind}"
                yield f"--{boundary}\r\n{head}\r\n\r\n".encode()
                if place:
                    with open(place, "rb") as file:
                        yield from iter(lambda: file.read(BLOCK_BYTES), b"")
                yield b"\r\n"
            yield f"--{boundary}--\r\n".encode()

        # Without `silent`, a line for each file would fill the reply while the request is still
        # being sent.
        query = {"pin": "true", "silent": str(len(entries) > 1).lower()}
        for line in b"".join(self._call("add", query, (boundary, body()))).splitlines():
            if (message := json.loads(line)).get("Name") == entries[0][0]:
                return str(message["Hash"])
        raise OSError(errno.EIO, "Kubo's reply ended without a CID")


def _refusal(reply: NetworkExchange) -> OSError:
    message = next(reply.blocks(), b"")[:4096].decode(errors="replace").strip()
    with suppress(ValueError, LookupError, TypeError):
        message = json.loads(message)["Message"]
    if "deadline exceeded" in message:
        message = f"no IPFS peer provided the content within {_SEARCH_SECONDS}s"
    # Kubo says "LookupBySegment" when the path continues below a file.
    is_absent = "no link named" in message or "LookupBySegment" in message
    return OSError(errno.ENOENT if is_absent else errno.EIO, f"Kubo says: {message[:300]}")


def _entries(
    output: str, files: Sequence[File], path_of: PathOf, outcome: PublicationResult
) -> list[tuple[str, bytes | None]]:
    """List one output's files and directories for `Kubo.add`.

    The top-level name does not affect a CID, so a fixed name is used.
    """
    entries: dict[str, bytes | None] = {}
    for file in (each for each in files if paths.is_within(each.path, output)):
        name = ("top/" + file.path[len(output) :]).rstrip("/")
        entries |= dict.fromkeys(paths.parents(name))
        try:
            entries[name] = path_of(file) if file.digest else None
        except Damaged:
            outcome.damaged.append(file)
    return sorted(((n.rstrip("/"), p) for n, p in entries.items()), key=lambda e: e[0].split("/"))


class IpfsStorage(Storage):
    """Read and publish to `ipfs` URLs. A CID identifies contents, so it is a file's version."""

    def stat(self, url: str) -> StorageEntry | None:
        node = _look_up(Kubo(self._variables), url)
        return _entry(url, node) if node and not node.is_directory else None

    def read(self, file: StorageEntry) -> Iterator[bytes]:
        return Kubo(self._variables).read(file.version or "", file.size_bytes)

    def list_directory(self, url: str) -> list[StorageEntry]:
        kubo = Kubo(self._variables)
        top = _look_up(kubo, url)
        if not top or not top.is_directory:
            return []
        return [_entry(url, top), *(_entry(url + path, node) for path, node in kubo.walk(top.cid))]

    def publish(
        self,
        publications: Sequence[Publication],
        path_of: PathOf,
        can_restore: Callable[[str], bool],
    ) -> list[PublicationResult]:
        outcomes = [PublicationResult(each.id) for each in publications]
        for publication, outcome in zip(publications, outcomes, strict=True):
            for output in publication.outputs:
                entries = list(dict(_entries(output, publication.files, path_of, outcome)).items())
                try:
                    if entries and not outcome.damaged:
                        outcome.cids[output] = Kubo(self._variables).add(entries)
                except (OSError, ValueError) as error:
                    cause = getattr(error, "strerror", None) or error
                    outcome.error = f"cannot add {quoted(output, 300)} to IPFS: {cause}"
        return outcomes


def _look_up(kubo: Kubo, url: str) -> IpfsNode | None:
    """Find what a URL names, and check that the URL ends in a slash only for a directory."""
    node = kubo.stat(url.removeprefix("ipfs://"))
    if node and node.is_directory != url.endswith("/"):
        kind, wanted = ("a directory", "with") if node.is_directory else ("a file", "without")
        raise ValueError(f"the URL names {kind}, so write it {wanted} a slash at the end")
    return node


def _entry(url: str, node: IpfsNode) -> StorageEntry:
    return StorageEntry(url, node.size, node.cid, node.is_directory)
