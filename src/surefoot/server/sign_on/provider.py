"""Send requests to an OpenID Connect provider. Every function blocks, so call it in a thread.

Nothing is cached. Sign-ins are rare, and so a changed key or secret takes effect at once.
"""

import ssl
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import closing, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec

from surefoot.core.tenancy.sign_on import Person
from surefoot.errors import BadInput, Unauthenticated, Unavailable
from surefoot.protocol.logins import DeviceLogin
from surefoot.spec.oidc import OidcConfig, parse_secure_url
from surefoot.spec.text import printable, quoted, shortened
from surefoot.transport.servers import describe_network_error

if TYPE_CHECKING:
    from joserfc.jwk import KeySet

T = TypeVar("T")
_WAIT_SECONDS = 10.0
_MAX_REPLY_BYTES = 1 << 20
_WANTED_SCOPES = ("profile", "email", "groups", "offline_access")
_WRONG_CLIENT = ("invalid_client", "unauthorized_client")


class ProviderRefusal(Unauthenticated):
    """The provider has answered a request with one of OAuth's error codes."""

    def __init__(self, code: str, description: str | None = None) -> None:
        self.code = code
        said = printable(shortened(f"{code}: {description}" if description else code, 300))
        message = f"the identity provider refused the request ({said})."
        if code in _WRONG_CLIENT:
            message += (
                " An admin must check client_id and client_secret_file, and that the provider "
                "allows this kind of sign-in for the client."
            )
        super().__init__(message)

    @property
    def is_about_client(self) -> bool:
        return self.code in _WRONG_CLIENT


class Metadata(msgspec.Struct):
    """The part of a provider's discovery document that Surefoot uses."""

    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    device_authorization_endpoint: str | None = None
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ("profile", "email")
    grant_types_supported: tuple[str, ...] | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Grant(msgspec.Struct):
    """The tokens that a provider gives for a code or for a refresh token."""

    access_token: str
    id_token: str | None = None
    refresh_token: str | None = None


class _Error(msgspec.Struct):
    error: str
    error_description: str | None = None


class Provider:
    """One provider, as its discovery document describes it now. Creating this fetches it."""

    def __init__(self, config: OidcConfig) -> None:
        self._config = config
        if not find_spec("joserfc"):
            raise Unavailable(
                "single sign-on needs the library joserfc, which the server lacks. "
                "Next: pip install 'surefoot[oidc]', on the server"
            )
        url = f"{config.issuer.rstrip('/')}/.well-known/openid-configuration"
        self.metadata = _request(url, Metadata)
        if self.metadata.issuer != config.issuer:
            raise Unavailable(
                f"the identity provider calls itself {quoted(self.metadata.issuer, 200)}, but "
                f"the server's config.yaml has the issuer {quoted(config.issuer, 200)}."
            )

    @property
    def _scope(self) -> str:
        scopes = self._config.scopes
        if scopes is None:
            scopes = tuple(s for s in _WANTED_SCOPES if s in self.metadata.scopes_supported)
        return " ".join(dict.fromkeys(("openid", *scopes)))

    def authorization_url(self, redirect_uri: str, state: str, nonce: str, challenge: str) -> str:
        endpoint = _checked(self.metadata.authorization_endpoint)
        query = {
            "response_type": "code",
            "client_id": self._config.client_id,
            "redirect_uri": redirect_uri,
            "scope": self._scope,
            "state": state,
            "nonce": nonce,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"

    def redeem_code(self, code: str, redirect_uri: str, verifier: str) -> Grant:
        return self._grant(
            "authorization_code", code=code, redirect_uri=redirect_uri, code_verifier=verifier
        )

    def begin_device_login(self) -> DeviceLogin:
        if not (endpoint := self.metadata.device_authorization_endpoint):
            raise Unavailable(
                "the identity provider does not offer the device flow, which surefoot login needs. "
                "Sign in with a browser, or ask an admin for a token."
            )
        return self._post(endpoint, DeviceLogin, {"scope": self._scope})

    def redeem_device_code(self, code: str) -> Grant:
        return self._grant("urn:ietf:params:oauth:grant-type:device_code", device_code=code)

    def refresh(self, refresh_token: str) -> Grant:
        return self._grant("refresh_token", refresh_token=refresh_token)

    def signing_keys(self) -> "KeySet":
        from surefoot.server.sign_on import id_tokens

        return id_tokens.signing_keys(_request(self.metadata.jwks_uri, dict[str, Any]))

    def person_in(self, grant: Grant, nonce: str | None = None, subject: str = "") -> Person:
        """Verify a grant, and return the person to whom it was given.

        Give `subject` after a refresh, for which a provider need not issue an ID token.
        """
        from surefoot.server.sign_on import id_tokens

        config, claims = self._config, {"sub": subject}
        if grant.id_token:
            claims = id_tokens.verified_claims(
                grant.id_token, self.signing_keys(), config, nonce, time.time()
            )
        elif not (subject and self.metadata.userinfo_endpoint):
            raise Unauthenticated("the identity provider sent no ID token.")
        person = Person.from_claims(config, claims)
        subjects = {person.subject, subject or person.subject}
        # Many providers keep their ID tokens small, and give the other claims only on request.
        if None in (person.name, person.groups) and (url := self.metadata.userinfo_endpoint):
            login = {"Authorization": f"Bearer {grant.access_token}"}
            more = _request(url, dict[str, Any], login)
            subjects.add(str(more.get("sub")))
            person = Person.from_claims(config, claims | more)
        if len(subjects) > 1:
            raise Unauthenticated("the identity provider answered about another person.")
        return person

    def _grant(self, kind: str, **form: str) -> Grant:
        return self._post(self.metadata.token_endpoint, Grant, {"grant_type": kind, **form})

    def _post(self, url: str, kind: type[T], form: dict[str, str]) -> T:
        client, secret, headers = self._config.client_id, self._client_secret(), {}
        form = form | {"client_id": client}
        if secret and "client_secret_basic" in self.metadata.token_endpoint_auth_methods_supported:
            login = b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode())
            headers["Authorization"] = f"Basic {login.decode()}"
        elif secret:
            form["client_secret"] = secret
        return _request(url, kind, headers, form)

    def _client_secret(self) -> str | None:
        if not (path := self._config.client_secret_file):
            return None
        try:
            with open(path, errors="replace") as file:
                return file.read().strip()
        except OSError as error:
            raise Unavailable(
                f"the server cannot read its client_secret_file: {error.strerror}."
            ) from None


def _checked(url: str) -> str:
    try:
        return parse_secure_url(url)
    except BadInput as error:
        raise Unavailable(f"the identity provider gave an unusable address: {error}") from None


def _request(
    url: str, kind: type[T], headers: Mapping[str, str] = {}, form: Mapping[str, str] | None = None
) -> T:
    """Send a GET, or a POST if there is a form, and decode the JSON in the reply."""
    headers, body = {**headers, "Accept": "application/json", "User-Agent": "surefoot"}, None
    if form is not None:
        body = urlencode(form, errors="replace").encode()
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        headers["Content-Length"] = str(len(body))
    try:
        status, reply = _exchange(_checked(url), headers, body)
    except (OSError, ValueError) as error:
        cause = describe_network_error(error) if isinstance(error, OSError) else str(error)
        raise Unavailable(
            f"the server cannot reach the identity provider at {urlsplit(url).netloc}: "
            f"{cause.rstrip('.')}."
        ) from None
    with suppress(msgspec.DecodeError, UnicodeError):
        if status == 200:
            return msgspec.json.decode(reply, type=kind, strict=False)
        if form is not None and 400 <= status < 500 and status != 429:
            refusal = msgspec.json.decode(reply, type=_Error)
            raise ProviderRefusal(refusal.error, refusal.error_description)
    what = "something other than OpenID Connect" if status == 200 else f"HTTP status {status}"
    raise Unavailable(f"the identity provider answered with {what}, at {url}.")


def _exchange(url: str, headers: Mapping[str, str], body: bytes | None) -> tuple[int, bytes]:
    """Follow no redirect, because a redirect could lead a secret to another host."""
    from surefoot.storage.http_client import NetworkExchange  # It is slow to import.

    parts = urlsplit(url)
    tls = ssl.create_default_context() if parts.scheme == "https" else None
    port = parts.port or (443 if tls else 80)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    # Plain HTTP is only for loopback, and must stay there.
    exchange = NetworkExchange.to(
        parts.hostname or "", port, tls, _WAIT_SECONDS, may_use_proxy=tls is not None
    )
    with closing(exchange):
        exchange.send("POST" if body else "GET", target, headers, [body] if body else None)
        reply = b""
        for block in exchange.blocks():
            reply += block
            if len(reply) > _MAX_REPLY_BYTES:
                raise OSError("its reply is too large")
        return exchange.status, reply
