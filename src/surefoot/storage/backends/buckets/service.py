"""Define what differs between the services that keep buckets: their settings and credentials."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar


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
    denial_hint: ClassVar[str] = ""
    """Another cause of a refusal, apart from wrong credentials or rights."""

    def __init__(self, bucket: str, variables: Mapping[str, str], may_use_role: bool) -> None:
        self.bucket = bucket
        self.endpoint: str | None = None
        self.credentials_source: str | None = None
        """Where the credentials came from, in words. It is None if requests are unsigned."""
        self.ignored_variable: str | None = None
        self._variables = dict(variables)
        self._may_use_role = may_use_role
        self._may_read_files = may_use_role or "HOME" in variables
        self.ca_bundle = self._variable("SSL_CERT_FILE")

    @abstractmethod
    def connect(self, **client: Any) -> Any:
        """Return an obstore store for the bucket, with these options for its HTTP client."""

    def renew_credentials(self) -> None:  # noqa: B027
        """Fetch new credentials if the present ones expire soon."""

    def follow_redirect(self) -> bool:
        """Ask where the bucket is, and return True if `connect` will now go somewhere else."""
        return False

    def _variable(self, *names: str) -> str | None:
        """Return the value of the first of these variables that is set."""
        return next(filter(None, map(self._variables.get, names)), None)

    def _is_on(self, *names: str) -> bool:
        return (self._variable(*names) or "").lower() in ("1", "true", "yes", "on")

    def _options(self, names: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
        """Map obstore's options to their values, given the variables that can set each option."""
        return {option: v for option, each in names.items() if (v := self._variable(*each))}

    def _note_ignored(self, *names: str) -> None:
        """Remember a variable that names credentials in a file that the caller may not read."""
        if not self._may_read_files:
            self.ignored_variable = next(filter(self._variable, names), None)
