"""Find the credentials, the region and the endpoint for a bucket on S3 or a service like it."""

import errno
import os
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

from surefoot.errors import Unavailable
from surefoot.storage.backends.buckets import aws_chain
from surefoot.storage.backends.buckets.aws_chain import Keys, Profile
from surefoot.storage.backends.buckets.service import Service, url_of

_OPTIONS = {
    "checksum_algorithm": ("AWS_CHECKSUM_ALGORITHM",),
    "conditional_put": ("AWS_CONDITIONAL_PUT",),
    "s3_express": ("AWS_S3_EXPRESS",),
    "unsigned_payload": ("AWS_UNSIGNED_PAYLOAD",),
    "aws_server_side_encryption": ("AWS_SERVER_SIDE_ENCRYPTION",),
    "aws_sse_kms_key_id": ("AWS_SSE_KMS_KEY_ID",),
    "aws_sse_bucket_key_enabled": ("AWS_SSE_BUCKET_KEY_ENABLED",),
    "aws_sse_customer_key_base64": ("AWS_SSE_CUSTOMER_KEY_BASE64",),
}
_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_OTHER_SOURCES = (
    "AWS_PROFILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_REGION = re.compile(r"[\w-]+", re.ASCII)
_KEYS_IN_VARIABLES = "the key in AWS_ACCESS_KEY_ID"
_SOURCES = {
    "env": _KEYS_IN_VARIABLES,
    "iam-role": "the machine's role",
    "container-role": "the container's role",
    "assume-role-with-web-identity": "the role of the web identity",
}
_RENEW_BEFORE_SECONDS = 600
_MIN_SEARCH_INTERVAL_SECONDS = 30
# Keys with no expiry are read again too, because many sites' tools rewrite the credentials file.
_MAX_SEARCH_INTERVAL_SECONDS = 600


class S3(Service):
    """A bucket on S3, or on another service that has its API."""

    max_copy_bytes = 5 * 10**9
    how_to_sign_in = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    endpoint_variable = "AWS_ENDPOINT_URL"
    denial_hint = (
        "S3 gives the same answer for an object that does not exist, unless the credentials have "
        "s3:ListBucket. If the bucket charges its requesters, set AWS_REQUEST_PAYER=requester"
    )

    def __init__(self, bucket: str, variables: Mapping[str, str], may_use_role: bool) -> None:
        super().__init__(bucket, variables, may_use_role)
        self._lock = threading.Lock()
        self._search_at: float | None = None
        self._was_redirected = False
        profile = self._first_profile()
        self._keys = profile.keys
        if profile.keys:
            name = self._variable("AWS_PROFILE") or "default"
            self.credentials_source = _SOURCES.get(profile.method, f'the AWS profile "{name}"')
        self.region = (
            self._variable("AWS_REGION", "AWS_DEFAULT_REGION") or profile.region or "us-east-1"
        )
        if not _REGION.fullmatch(self.region):
            raise OSError(errno.EINVAL, "AWS_REGION must be the name of a region, like eu-west-1")
        self.endpoint = (
            self._variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
            or profile.endpoint
        )
        self.ca_bundle = self._variable("AWS_CA_BUNDLE") or profile.ca_bundle or self.ca_bundle
        self.requester_pays = self._is_on("AWS_REQUEST_PAYER") or (
            self._variables.get("AWS_REQUEST_PAYER", "").lower() == "requester"
        )
        self._is_virtual_hosted = self._is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")
        if profile.addressing_style == "virtual" and not self._is_virtual_hosted:
            self._is_virtual_hosted = True
            if self.endpoint:  # obstore wants the bucket's name in such an endpoint.
                self.endpoint = self.endpoint.replace("://", f"://{bucket}.", 1)

    def _first_profile(self) -> Profile:
        if self._is_on("AWS_NO_SIGN_REQUEST", "AWS_SKIP_SIGNATURE"):
            return Profile()
        keys = self._keys_in_variables()
        if not self._may_read_files:
            self._note_ignored(*_OTHER_SOURCES, *_FILES)
            return Profile(keys, "env")
        # The search starts a process, so skip it when it could find nothing more.
        needs_role = self._may_use_role and not keys
        if not (needs_role or self._variable(*_OTHER_SOURCES) or profile_versions(self._variables)):
            return Profile(keys, "env")
        if not find_spec("botocore"):
            if keys:
                return Profile(keys, "env")
            raise _needs_botocore()
        profile = self._search()
        if keys:
            self._search_at = None
        return profile

    def _keys_in_variables(self) -> Keys | None:
        key_id, secret = map(self._variable, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        if key_id and secret:
            return Keys(key_id, secret, self._variable("AWS_SESSION_TOKEN", "AWS_TOKEN"))
        if key_id or secret:
            missing = "AWS_SECRET_ACCESS_KEY" if key_id else "AWS_ACCESS_KEY_ID"
            cause = self.with_where_to_set(f"only half of an AWS key is set. Set {missing}")
            raise PermissionError(errno.EACCES, cause)
        return None

    def _search(self) -> Profile:
        # A login may need the network, and only this machine knows its own proxy.
        proxies = {n: value for n, value in os.environ.items() if n.lower().endswith("_proxy")}
        variables = proxies | self._variables
        if region := self._variable("AWS_REGION"):  # botocore reads only the older name.
            variables["AWS_DEFAULT_REGION"] = region
        if not self._may_use_role:
            variables["AWS_EC2_METADATA_DISABLED"] = "true"
        elif address := self._variable("AWS_METADATA_ENDPOINT"):  # This is obstore's name for it.
            variables.setdefault("AWS_EC2_METADATA_SERVICE_ENDPOINT", address)
        self._search_at = time.time() + _MIN_SEARCH_INTERVAL_SECONDS
        profile = aws_chain.search(variables)
        due = time.time() + _MAX_SEARCH_INTERVAL_SECONDS
        if profile.keys and profile.keys.expires_at:
            due = min(due, profile.keys.expires_at - _RENEW_BEFORE_SECONDS)
        self._search_at = max(self._search_at, due)
        return profile

    def renew_credentials(self) -> None:
        with self._lock:
            if not self._keys or self._search_at is None:
                return
            has_expired = (self._keys.expires_at or float("inf")) <= time.time()
            if not has_expired and time.time() < self._search_at:
                return
            try:
                keys, cause = self._search().keys, f"{self.credentials_source} gives no keys now"
            except PermissionError as error:
                keys, cause = None, str(error.strerror)
            if keys:
                self._keys = keys
            elif has_expired:
                # The caller may wait, because the keys come back when their owner logs in again.
                raise ConnectionError(errno.ECONNABORTED, f"the keys have expired, and {cause}")

    def _current_keys(self) -> dict[str, Any]:
        """Give obstore the keys. They are marked as expired, so that obstore never keeps them."""
        self.renew_credentials()
        assert self._keys
        return {
            "access_key_id": self._keys.key_id,
            "secret_access_key": self._keys.secret,
            "token": self._keys.token,
            "expires_at": datetime.now(UTC),
        }

    @property
    def address(self) -> str:
        return self.endpoint or f"https://s3.{self.region}.amazonaws.com"

    @property
    def encryption(self) -> dict[str, Any]:
        """The parameters with which botocore encrypts a new object in the way that obstore does."""
        names = {
            "ServerSideEncryption": ("AWS_SERVER_SIDE_ENCRYPTION",),
            "SSEKMSKeyId": ("AWS_SSE_KMS_KEY_ID",),
        }
        uses_bucket_key = self._is_on("AWS_SSE_BUCKET_KEY_ENABLED")
        return self._options(names) | ({"BucketKeyEnabled": True} if uses_bucket_key else {})

    @property
    def has_customer_key(self) -> bool:
        """Say whether each request must carry the key with which the objects are encrypted."""
        return self._variable("AWS_SSE_CUSTOMER_KEY_BASE64") is not None

    def _open(self, **client: Any) -> Any:
        from obstore.store import S3Store

        options: dict[str, Any] = self._options(_OPTIONS)
        options |= {
            "region": self.region,
            "request_payer": self.requester_pays,
            "virtual_hosted_style_request": self._is_virtual_hosted,
            "disable_bulk_delete": True,  # Google's S3 interface does not have it.
            "skip_signature": self._keys is None,
        }
        if self.endpoint:
            options["endpoint"] = self.endpoint
        if self._keys and self._search_at is not None:
            options["credential_provider"] = self._current_keys
        elif self._keys:
            options |= {"access_key_id": self._keys.key_id, "secret_access_key": self._keys.secret}
            if self._keys.token:
                options["session_token"] = self._keys.token
        return S3Store(self.bucket, **client, **options)

    def follow_redirect(self) -> bool:
        # A bucket is in one region, so a second redirect would only lead in a circle.
        if self._was_redirected or not find_spec("botocore"):
            return False
        from botocore.exceptions import BotoCoreError, ClientError

        # obstore hides the header in which S3 names the region, even when it refuses a request.
        regions = []

        def note_region(response_dict: Any, **_: object) -> None:
            if response_dict and (region := response_dict["headers"].get("x-amz-bucket-region")):
                regions.append(region)

        with suppress(BotoCoreError, ClientError, ValueError):
            client = self.botocore_client()
            client.meta.events.register("response-received.s3.HeadBucket", note_region)
            client.head_bucket(Bucket=self.bucket)
        if regions and regions[0] != self.region and _REGION.fullmatch(regions[0]):
            self.region, self._was_redirected = regions[0], True
        return self._was_redirected

    def botocore_client(self) -> Any:
        """Make a botocore client that has this bucket's credentials, region and endpoint."""
        try:
            from botocore import UNSIGNED
            from botocore.config import Config
            from botocore.credentials import CredentialResolver
            from botocore.session import Session
        except ImportError:
            raise _needs_botocore() from None
        # The session must not read this machine's profiles, which may be somebody else's.
        no_file = (None, None, os.devnull, None)
        session = Session(
            {"profile": (None,) * 4, "config_file": no_file, "credentials_file": no_file}
        )
        session.register_component("credential_provider", CredentialResolver([_SharedKeys(self)]))
        endpoint = self.endpoint
        if endpoint and self._is_virtual_hosted:
            endpoint = endpoint.replace(f"://{self.bucket}.", "://", 1)
        proxy = self.proxy()
        config = Config(
            proxies=dict.fromkeys(("http", "https"), url_of(proxy)) if proxy else {},
            signature_version="s3v4" if self._keys else UNSIGNED,
            s3={"addressing_style": "virtual" if self._is_virtual_hosted else "path"},
            connect_timeout=5,
            retries={"mode": "standard"},
            ignore_configured_endpoint_urls=True,
            # Many other services refuse the checksums that botocore adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return session.create_client(
            "s3", self.region, endpoint_url=endpoint, verify=self.ca_bundle, config=config
        )


class _SharedKeys:
    """Gives botocore the same keys that obstore has, as its provider and as its credentials."""

    METHOD = method = "surefoot"
    account_id = None

    def __init__(self, service: S3) -> None:
        self._service = service

    def load(self) -> "_SharedKeys":
        return self

    def get_deferred_property(self, name: str) -> Any:
        return lambda: getattr(self, name, None)

    def get_frozen_credentials(self) -> Any:
        from botocore.credentials import ReadOnlyCredentials

        keys = self._service._current_keys()
        return ReadOnlyCredentials(keys["access_key_id"], keys["secret_access_key"], keys["token"])


def profile_versions(variables: Mapping[str, str]) -> list[int]:
    """Return the modification time of each of the caller's profile files that exists."""
    versions = []
    if home := variables.get("HOME"):
        for name, default in _FILES.items():
            path = variables.get(name) or default
            with suppress(OSError):
                versions.append(os.stat(home + path[1:] if path[0] == "~" else path).st_mtime_ns)
    return versions


def _needs_botocore() -> Unavailable:
    return Unavailable(
        "AWS profiles and roles need the optional package botocore. To install it: "
        "pip install '.[s3]'"
    )
