"""Sign a person in, from a browser (authorization code) or from a terminal (device flow).

Anyone can begin a sign-in, so the server remembers nothing about it. The browser or the terminal
holds the sign-in's only secret, and the ledger is first written when the provider has named a
person who may use the server. ID tokens are taken only from the provider, and never from a caller.
"""

import hmac
import logging
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import NamedTuple

from surefoot.core.tenancy.sign_on import Person, why_no_access
from surefoot.errors import Forbidden, Unauthenticated, Unavailable
from surefoot.protocol.access import SignInKind
from surefoot.protocol.logins import CompletedLogin, DeviceLogin, LoginProgress
from surefoot.server.auth.secrets import Vault
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.sign_on import users
from surefoot.server.sign_on.provider import Grant, Provider, ProviderRefusal
from surefoot.server.sign_on.threads import ProviderThreads
from surefoot.spec.oidc import OidcConfig
from surefoot.spec.text import quoted, to_bytes

_log = logging.getLogger(__name__)
_MAX_SIGN_INS_AT_ONCE = 16
_DENIED = "the identity provider denied the sign-in, or you cancelled it there."
_CAUSES = {
    "access_denied": _DENIED,
    "authorization_declined": _DENIED,
    "expired_token": "the sign-in's code expired before it was confirmed. Start again.",
    "invalid_grant": "the sign-in's code is wrong, has expired or was already used. Start again.",
}


def _hashed(text: str) -> str:
    return urlsafe_b64encode(sha256(to_bytes(text)).digest()).decode().rstrip("=")


class BrowserSecret(NamedTuple):
    """The secret in a browser's cookie, from which the values of its sign-in are derived."""

    text: str

    @classmethod
    def new(cls) -> "BrowserSecret":
        return cls(secrets.token_urlsafe(32))

    @property
    def state(self) -> str:
        return _hashed(f"state {self.text}")

    @property
    def nonce(self) -> str:
        return _hashed(f"nonce {self.text}")

    @property
    def verifier(self) -> str:
        """The PKCE verifier, without which the provider does not redeem the sign-in's code."""
        return _hashed(f"verifier {self.text}")


class SingleSignOn:
    """Runs both kinds of sign-in, and gives the person a Surefoot token at the end."""

    def __init__(self, config: OidcConfig, commits: CommitQueue, vault: Vault) -> None:
        self.config = config
        self._commits = commits
        self._vault = vault
        self._threads = ProviderThreads(_MAX_SIGN_INS_AT_ONCE)

    async def begin_in_browser(self, secret: BrowserSecret, redirect_uri: str) -> str:
        """Return the provider's address to which the browser should go."""
        provider = await self._threads.run(lambda: Provider(self.config))
        challenge = _hashed(secret.verifier)
        return provider.authorization_url(redirect_uri, secret.state, secret.nonce, challenge)

    async def finish_in_browser(
        self, secret: BrowserSecret, redirect_uri: str, reply: Mapping[str, str]
    ) -> CompletedLogin:
        """`reply` is the query with which the provider has sent the browser back."""
        state = to_bytes(reply.get("state", ""))
        if not secret.text or not hmac.compare_digest(state, secret.state.encode()):
            raise Unauthenticated(
                "that sign-in was not started in this browser, has expired or was already used. "
                "Start again."
            )
        if (issuer := reply.get("iss", self.config.issuer)) != self.config.issuer:
            raise Unauthenticated(f"that reply comes from another issuer, {quoted(issuer)}.")
        try:
            if "error" in reply:
                raise ProviderRefusal(reply["error"], reply.get("error_description"))
            code = reply.get("code", "")
            return await self._finish(
                "browser",
                lambda provider: provider.redeem_code(code, redirect_uri, secret.verifier),
                secret.nonce,
            )
        except ProviderRefusal as refusal:
            raise _explained(refusal) from None

    async def begin_on_device(self) -> DeviceLogin:
        try:
            return await self._threads.run(lambda: Provider(self.config).begin_device_login())
        except ProviderRefusal as refusal:  # It is about the server, as nobody has signed in yet.
            raise Unavailable(str(refusal)) from None

    async def poll_device(self, code: str) -> LoginProgress:
        try:
            login = await self._finish("login", lambda provider: provider.redeem_device_code(code))
        except ProviderRefusal as refusal:
            if refusal.code in ("authorization_pending", "slow_down"):
                return LoginProgress(None, slow_down=refusal.code == "slow_down")
            raise _explained(refusal) from None
        return LoginProgress(login)

    async def _finish(
        self, kind: SignInKind, redeem: Callable[[Provider], Grant], nonce: str | None = None
    ) -> CompletedLogin:
        def authenticate() -> tuple[Grant, Person]:
            provider = Provider(self.config)
            grant = redeem(provider)
            return grant, provider.person_in(grant, nonce)

        grant, person = await self._threads.run(authenticate)
        try:
            login = await self._commits.request(
                lambda tx: users.sign_in(
                    tx, self.config, self._vault, person, grant.refresh_token, kind
                )
            )
            if login is None:
                raise Forbidden(why_no_access(self.config, person))
        except Forbidden as refusal:
            # This stays out of the ledger, because anyone may have an account at the provider.
            who = quoted(person.name or ""), quoted(person.subject)
            _log.info("refused the sign-in of %s, with the subject %s: %s", *who, refusal)
            raise
        return login


def _explained(refusal: ProviderRefusal) -> Unauthenticated:
    return Unauthenticated(_CAUSES.get(refusal.code) or str(refusal))
