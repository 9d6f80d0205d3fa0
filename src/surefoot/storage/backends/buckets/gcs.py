"""Find the credentials for a bucket in Google Cloud Storage."""

import os
from collections.abc import Mapping
from typing import Any

from surefoot.storage.backends.buckets.service import Service

_VALUES = {
    "GOOGLE_BEARER_TOKEN": "bearer_token",
    "GOOGLE_OAUTH_ACCESS_TOKEN": "bearer_token",
    "GOOGLE_SERVICE_ACCOUNT_KEY": "service_account_key",
}
_FILES = {
    "GOOGLE_SERVICE_ACCOUNT": "service_account",
    "GOOGLE_SERVICE_ACCOUNT_PATH": "service_account",
    "GOOGLE_APPLICATION_CREDENTIALS": "application_credentials",
}
_DEFAULT_FILE = ".config/gcloud/application_default_credentials.json"


class Gcs(Service):
    """A bucket in Google Cloud Storage."""

    # Google must finish a copy within one request, which it cannot always do for a large object.
    max_copy_bytes = 256 << 20
    how_to_sign_in = "set GOOGLE_SERVICE_ACCOUNT_KEY to the text of a service account's key file"
    endpoint_variable = "GOOGLE_BASE_URL"
    _login_host = "oauth2.googleapis.com"

    def __init__(self, bucket: str, variables: Mapping[str, str], may_use_role: bool) -> None:
        super().__init__(bucket, variables, may_use_role)
        self._store_options = self._options({"base_url": (self.endpoint_variable,)})
        self.endpoint = self._store_options.get("base_url")
        if not self._is_on("GOOGLE_SKIP_SIGNATURE"):
            self._find_credentials()
        self._store_options["skip_signature"] = self.credentials_source is None

    def _find_credentials(self) -> None:
        for name, option in (_VALUES | _FILES if self._may_read_files else _VALUES).items():
            if value := self._variable(name):
                self._store_options[option] = value
                self.credentials_source = f"the credentials in {name}"
                return
        self._note_ignored(*_FILES)
        home = self._variable("HOME")
        if home and os.path.exists(path := os.path.join(home, _DEFAULT_FILE)):
            self._store_options["application_credentials"] = path
            self.credentials_source = f"the credentials in {path}"
        elif self._may_use_role:
            self.credentials_source, self.asks_machine = "the machine's service account", True

    @property
    def address(self) -> str:
        return self.endpoint or "https://storage.googleapis.com"

    def _open(self, **client: Any) -> Any:
        from obstore.store import GCSStore

        return GCSStore(self.bucket, **client, **self._store_options)
