"""Ask an image registry which image a name means, without downloading the image.

podman and Docker record the answer when they pull. Apptainer does not, and its conversion to a
`.sif` file gives different bytes on each node. The requests follow the OCI distribution
specification, and use the logins that apptainer would use.
"""

import base64
import json
import os
import platform
import re
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import urlencode, urljoin, urlsplit

from surefoot.spec.images import DOCKER_HUB, ImageName, full_name
from surefoot.storage.local.account_rights import as_agent
from surefoot.storage.local.digests import contents_of

_TIMEOUT_SECONDS = 15.0
_MAX_REPLY_BYTES = 4 << 20
_MAX_REDIRECTS = 5
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class ImageDigests(NamedTuple):
    """The two digests of an image, in hexadecimal."""

    manifest: str
    """The digest by which the registry serves the image, for all its architectures."""
    image_id: str
    """The digest of the image's configuration for this machine's architecture."""


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def architecture() -> str:
    """Return this machine's architecture, as images name it."""
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def look_up(name: ImageName, environment: Mapping[str, str]) -> ImageDigests:
    """Return the digests of an image. Every failure is an `OSError` that gives the cause."""
    registry = _Registry(name, environment)
    try:
        body = registry.manifest(name.version)
        manifest = json.loads(body)
        if "manifests" in manifest:
            manifest = json.loads(registry.manifest(_for_this_machine(manifest["manifests"])))
        return ImageDigests(sha256(body).hexdigest(), _hexadecimal(manifest["config"]["digest"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise OSError("the registry's reply was not understood") from None


def _hexadecimal(digest: str) -> str:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
        raise ValueError(digest)
    return digest.removeprefix("sha256:")


def _for_this_machine(entries: list[dict[str, dict[str, str]]]) -> str:
    for entry in entries:
        built_for = entry.get("platform", {})
        if (built_for.get("os"), built_for.get("architecture")) == ("linux", architecture()):
            return f"sha256:{_hexadecimal(str(entry['digest']))}"
    raise OSError(f"the image has no variant for linux/{architecture()}")


class _Registry:
    """Reads the manifests of one repository, and logs in when the registry asks for that."""

    def __init__(self, name: ImageName, environment: Mapping[str, str]) -> None:
        host = "registry-1.docker.io" if name.registry == DOCKER_HUB else name.registry
        is_plain = (_setting(environment, "NOHTTPS") or "").lower() in ("1", "true")
        self._url = f"{'http' if is_plain else 'https'}://{host}/v2/{name.repository}/manifests/"
        self._name = name
        self._environment = environment
        self._authorization: dict[str, str] = {}

    def manifest(self, version: str) -> bytes:
        accept = {"Accept": ", ".join(_MANIFEST_TYPES)}
        reply = self._get(self._url + version, accept | self._authorization)
        if reply.status == 401:
            self._authorization = self._log_in(reply.headers.get("www-authenticate", ""))
            reply = self._get(self._url + version, accept | self._authorization)
        if reply.status != 200:
            raise OSError(f"the registry replied with HTTP status {reply.status}")
        if ":" in version and version != f"sha256:{sha256(reply.body).hexdigest()}":
            raise OSError("the registry sent a manifest with the wrong checksum")
        return reply.body

    def _log_in(self, challenge: str) -> dict[str, str]:
        login = _login_for(self._name.registry, self._environment)
        basic = {"Authorization": f"Basic {login}"} if login else {}
        if not challenge.lower().startswith("bearer"):
            return basic
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        query = {"service": fields.get("service", ""), "scope": self._scope()}
        realm = fields["realm"]
        reply = self._get(f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}", basic)
        if reply.status != 200:
            raise OSError(f"the registry refused the login, with HTTP status {reply.status}")
        granted = json.loads(reply.body)
        return {"Authorization": f"Bearer {granted.get('token') or granted['access_token']}"}

    def _scope(self) -> str:
        return f"repository:{self._name.repository}:pull"

    def _get(self, url: str, headers: Mapping[str, str]) -> _Reply:
        for _ in range(_MAX_REDIRECTS + 1):
            with as_agent():  # The account may be unable to read the modules that this imports.
                reply = self._exchange(url, headers)
            if not (300 <= reply.status < 400 and "location" in reply.headers):
                return reply
            previous, url = url, urljoin(url, reply.headers["location"])
            if urlsplit(url).netloc != urlsplit(previous).netloc:
                headers = {name: text for name, text in headers.items() if name != "Authorization"}
        raise OSError(f"the registry redirected more than {_MAX_REDIRECTS} times")

    def _exchange(self, url: str, headers: Mapping[str, str]) -> _Reply:
        from surefoot.storage.http_client import NetworkExchange  # It is slow to import.

        parts, tls = urlsplit(url), None
        if parts.scheme == "https":
            trusted = self._environment.get("SSL_CERT_FILE", "")
            tls = ssl.create_default_context(cafile=trusted if os.path.isfile(trusted) else None)
        elif self._url.startswith("https:"):
            raise OSError("the registry pointed to an address that does not use https")
        host, port = parts.hostname or "", parts.port or (443 if tls else 80)
        target = parts.path + (f"?{parts.query}" if parts.query else "")
        with closing(NetworkExchange.to(host, port, tls, _TIMEOUT_SECONDS)) as exchange:
            exchange.send("GET", target, {"User-Agent": "surefoot", **headers}, None)
            body = b""
            for block in exchange.blocks():
                if len(body := body + block) > _MAX_REPLY_BYTES:
                    raise OSError("the registry's reply is too large")
            return _Reply(exchange.status, exchange.headers, body)


def _setting(environment: Mapping[str, str], name: str) -> str | None:
    return environment.get(f"APPTAINER_{name}") or environment.get(f"SINGULARITY_{name}")


def _login_for(registry: str, environment: Mapping[str, str]) -> str | None:
    """Find the user name and password for a registry, encoded for HTTP's basic scheme."""
    user, password = (_setting(environment, f"DOCKER_{each}") for each in ("USERNAME", "PASSWORD"))
    if user and password:
        return base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    home = environment.get("HOME", "")
    files = (
        _setting(environment, "AUTH_FILE") or "",
        f"{_setting(environment, 'CONFIGDIR') or f'{home}/.apptainer'}/docker-config.json",
        f"{home}/.singularity/docker-config.json",
        f"{environment.get('DOCKER_CONFIG') or f'{home}/.docker'}/config.json",
    )
    for path in files:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            logins = json.loads(contents_of(os.fsencode(path)))["auths"]
            for address, login in logins.items():
                host = address.rpartition("://")[2].partition("/")[0]
                if full_name(f"{host}/any").registry == registry and login.get("auth"):
                    return str(login["auth"])
    return None
