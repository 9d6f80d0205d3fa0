"""Define what differs between the services that keep buckets: their settings and credentials."""

import errno
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import urlsplit

from surefoot.storage.proxies import Proxy, proxy_for

_ENDPOINT = re.compile(
    r"https?://(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d{1,5})?(?:/[\w.~%/-]*)?", re.ASCII
)
# The last two are where a cloud's machine gets the credentials of its role.
_NEVER_PROXIED = ("localhost", "127.0.0.0/8", "::1", "169.254.0.0/16", "metadata.google.internal")


def url_of(proxy: Proxy) -> str:
    """Return a proxy's address with its password. Never show the result."""
    value = os.environ[proxy.variable].strip()
    return value if "://" in value else f"http://{value}"


class Service(ABC):
    """The address of one bucket, and the credentials that open it.

    Three sources of credentials exist. Values in `variables` may always be used. Files and programs
    on this machine may be used only if `variables` has HOME, which says that the caller owns them
    (see `spec/url_access.py`). The machine's role may be used only with `may_use_role`.
    """

    max_copy_bytes: ClassVar[int]
    """The largest object that one request can copy inside the bucket."""
    how_to_sign_in: ClassVar[str]
    """What to set when there are no credentials."""
    endpoint_variable: ClassVar[str]
    _login_host: ClassVar[str] = ""
    """Where obstore gets tokens. A site may need a proxy for that host, but not for the bucket."""
    denial_hint: ClassVar[str] = ""
    """Another cause of a refusal, apart from wrong credentials or rights."""

    def __init__(self, bucket: str, variables: Mapping[str, str], may_use_role: bool) -> None:
        self.bucket = bucket
        self.endpoint: str | None = None
        self.credentials_source: str | None = None
        """Where the credentials came from, in words. It is None if requests are unsigned."""
        self.asks_machine = False
        """Whether no credentials were found, so that obstore asks the machine for a token."""
        self.ignored_variable: str | None = None
        self._variables = dict(variables)
        self._may_use_role = may_use_role
        self._may_read_files = may_use_role or "HOME" in variables
        self.ca_bundle = self._variable("SSL_CERT_FILE")

    @property
    @abstractmethod
    def address(self) -> str:
        """The URL to which requests go: `endpoint`, or else the cloud's own."""

    @abstractmethod
    def _open(self, **client: Any) -> Any: ...

    def connect(self, client_options: dict[str, Any], retry_config: dict[str, Any]) -> Any:
        """Return an obstore store for the bucket, with these options for its HTTP client."""
        if not _ENDPOINT.fullmatch(self.address):
            cause = (
                f"{self.endpoint_variable} must start with http:// or https://, and be a plain URL"
            )
            raise OSError(errno.EINVAL, cause)
        options = client_options | self._proxy_options()
        return self._open(client_options=options, retry_config=retry_config)

    @property
    def is_tls(self) -> bool:
        return self.address.startswith("https:")

    @property
    def host_and_port(self) -> tuple[str, int]:
        parts = urlsplit(self.address)
        return parts.hostname or "", parts.port or (443 if self.is_tls else 80)

    def proxy(self) -> Proxy | None:
        return proxy_for(*self.host_and_port, self.is_tls)

    @property
    def is_for_store(self) -> bool:
        return self._may_use_role

    def with_where_to_set(self, remedy: str) -> str:
        """Complete a remedy that names a variable, for a user who may have exported it already."""
        if self._may_read_files:
            return remedy
        return (
            f"{remedy}. A batch that is submitted over the network does not get your shell's "
            "variables, so pass credentials with surefoot secret set and --secrets, and other "
            "variables with --env"
        )

    def _proxy_options(self) -> dict[str, str]:
        """Make obstore follow Surefoot's rules for proxies, and not its own reading of them."""
        direct = list(_NEVER_PROXIED)
        if not (proxy := self.proxy()):
            direct.append(urlsplit(self.address).hostname or "")
            proxy = proxy_for(self._login_host, 443, True) if self._login_host else None
        if not proxy:
            # obstore ignores the environment only if it is given a proxy. This one is never used.
            return {"proxy_url": "http://127.0.0.1:1", "proxy_excludes": "*,0.0.0.0/0,::/0"}
        return {"proxy_url": url_of(proxy), "proxy_excludes": ",".join(direct)}

    def renew_credentials(self) -> None:  # noqa: B027
        """Fetch new credentials if the present ones expire soon."""

    def follow_redirect(self) -> bool:
        """Ask where the bucket is, and return True if `connect` will now go somewhere else."""
        return False

    def _variable(self, *names: str) -> str | None:
        """Return the value of the first of these variables that is set."""
        for name in names:
            if value := self._variables.get(name, "").strip():
                # obstore crashes on text that cannot go in a header. A key file's text never does.
                if not (value.isprintable() or value.startswith("{")):
                    raise OSError(errno.EINVAL, f"{name} has a character that is not printable")
                return value
        return None

    def _is_on(self, *names: str) -> bool:
        return (self._variable(*names) or "").lower() in ("1", "true", "yes", "on")

    def _options(self, names: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
        """Map obstore's options to their values, given the variables that can set each option."""
        return {option: v for option, each in names.items() if (v := self._variable(*each))}

    def _note_ignored(self, *names: str) -> None:
        """Remember a variable that names credentials in a file that the caller may not read."""
        if not self._may_read_files:
            self.ignored_variable = next(filter(self._variable, names), None)
