"""Find the account and the credentials for a container in Azure Blob Storage."""

import errno
import re
from collections.abc import Mapping
from typing import Any

from surefoot.storage.backends.buckets.service import Service

# Each option has the names that obstore reads, and then those that Azure's own tools read.
_OPTIONS = {
    "account_name": ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
    "endpoint": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
    "account_key": ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_KEY"),
    "sas_key": ("AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN"),
    "token": ("AZURE_STORAGE_TOKEN",),
    "client_id": ("AZURE_STORAGE_CLIENT_ID", "AZURE_CLIENT_ID"),
    "client_secret": ("AZURE_STORAGE_CLIENT_SECRET", "AZURE_CLIENT_SECRET"),
    "tenant_id": ("AZURE_STORAGE_TENANT_ID", "AZURE_TENANT_ID"),
    "authority_host": ("AZURE_STORAGE_AUTHORITY_HOST", "AZURE_AUTHORITY_HOST"),
}
_FILE_OPTIONS = {"federated_token_file": ("AZURE_FEDERATED_TOKEN_FILE",)}
_ROLE_OPTIONS = {"msi_endpoint": ("AZURE_MSI_ENDPOINT", "AZURE_IDENTITY_ENDPOINT")}
_CONNECTION_FIELDS = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}
_ACCOUNT_IN_ENDPOINT = re.compile(r"https?://(?:(\w+)\.blob\.[^/]+|[^/]+/(\w+))/?")
# These are in the order in which obstore prefers them.
_CREDENTIALS = {
    ("token",): "the Azure bearer token",
    ("account_key",): "the Azure account key",
    ("client_id", "tenant_id", "federated_token_file"): "the Azure workload identity",
    ("client_id", "tenant_id", "client_secret"): "the Azure service principal",
    ("sas_key",): "the Azure SAS token",
}


class Azure(Service):
    """A container in the storage account that the variables name."""

    # Azure may finish a copy after it has answered, and the copy fails if its source is replaced.
    max_copy_bytes = -1
    how_to_sign_in = (
        "set AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING"
    )
    endpoint_variable = "AZURE_STORAGE_ENDPOINT"
    _login_host = "login.microsoftonline.com"

    def __init__(self, bucket: str, variables: Mapping[str, str], may_use_role: bool) -> None:
        super().__init__(bucket, variables, may_use_role)
        options = _parse_connection(self._variable("AZURE_STORAGE_CONNECTION_STRING") or "")
        options |= self._options(_OPTIONS)
        if self._may_read_files:
            options |= self._options(_FILE_OPTIONS)
        self._note_ignored("AZURE_FEDERATED_TOKEN_FILE")
        if "account_name" not in options:
            raise OSError(
                errno.EINVAL,
                self.with_where_to_set(
                    "an az:// URL names only a container. Set AZURE_STORAGE_ACCOUNT_NAME to its "
                    "storage account"
                ),
            )
        if not (options["account_name"].isascii() and options["account_name"].isalnum()):
            raise OSError(
                errno.EINVAL, "AZURE_STORAGE_ACCOUNT_NAME may have only letters and digits"
            )
        complete = (words for needs, words in _CREDENTIALS.items() if options.keys() >= {*needs})
        self.credentials_source = next(complete, None)
        if self._is_on("AZURE_SKIP_SIGNATURE"):
            self.credentials_source = None
        elif not self.credentials_source and may_use_role:
            options |= self._options(_ROLE_OPTIONS)
            self.credentials_source, self.asks_machine = "the machine's managed identity", True
        options["skip_signature"] = self.credentials_source is None
        self.endpoint = options.get("endpoint")
        self._store_options = options

    @property
    def address(self) -> str:
        account = self._store_options["account_name"]
        return self.endpoint or f"https://{account}.blob.core.windows.net"

    def _open(self, **client: Any) -> Any:
        from obstore.store import AzureStore

        return AzureStore(self.bucket, **client, **self._store_options)


def _parse_connection(text: str) -> dict[str, Any]:
    fields = dict(field.strip().partition("=")[::2] for field in text.split(";"))
    options = {
        option: fields[name] for name, option in _CONNECTION_FIELDS.items() if name in fields
    }
    # A connection string with a signature names its account only in the endpoint.
    if found := _ACCOUNT_IN_ENDPOINT.fullmatch(options.get("endpoint", "")):
        options.setdefault("account_name", found[1] or found[2])
        options["endpoint"] = options["endpoint"].rstrip("/")
    if "EndpointSuffix" in fields and "account_name" in options:
        host = f"{options['account_name']}.blob.{fields['EndpointSuffix']}"
        options.setdefault("endpoint", f"https://{host}")
    return options
