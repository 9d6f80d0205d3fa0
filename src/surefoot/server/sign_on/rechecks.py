"""Ask the provider again about each signed-in user, so that a removed user's access ends.

Only a clear answer ends access early. While the provider cannot be asked, a sign-in stays valid
until its lifetime is over.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from surefoot.errors import SurefootError
from surefoot.ledger.tables.identities import IdentityRow
from surefoot.server.auth.secrets import Vault
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.read_view import ReadView
from surefoot.server.sign_on import users
from surefoot.server.sign_on.provider import Grant, Provider, ProviderRefusal
from surefoot.server.sign_on.threads import ProviderThreads
from surefoot.server.transaction import Transaction
from surefoot.spec.oidc import OidcConfig

_log = logging.getLogger(__name__)
_USER_REFUSED = ("invalid_grant", "access_denied")
_MAX_THREADS = 4
_EXIT_WAIT_SECONDS = 3.0


@contextmanager
def _logging_failure(who: str) -> Iterator[None]:
    """Keep any reply of the provider from stopping the server, or the checks of other users."""
    try:
        yield
    except SurefootError as error:
        _log.warning("%s could not be rechecked: %s", who, error)
    except Exception:
        _log.exception("the recheck of %s crashed", who)


class Rechecks:
    """The background task that keeps signed-in users' roles and projects up to date."""

    def __init__(
        self, config: OidcConfig | None, view: ReadView, commits: CommitQueue, vault: Vault
    ) -> None:
        self._config = config
        self._view = view
        self._commits = commits
        self._vault = vault
        # Sign-ins have other threads, so that a flood of sign-ins cannot delay a removal.
        self._threads = ProviderThreads(_MAX_THREADS)
        self._refreshing = asyncio.Lock()

    async def pause_for_exit(self) -> None:
        """Wait briefly for a refresh that is under way, and begin no other.

        A provider may spend a refresh token when it gives the next one. If the server exited before
        it saved the new token, the user would be signed out at the next recheck.
        """
        with suppress(TimeoutError):
            await asyncio.wait_for(self._refreshing.acquire(), _EXIT_WAIT_SECONDS)

    async def run(self) -> None:
        while True:
            with _logging_failure("signed-in users"):
                await self._end_unconfirmed()
                if self._config:
                    await self._recheck_all(self._config)
            if not self._config:
                return
            await asyncio.sleep(self._config.recheck_seconds)

    async def _end_unconfirmed(self) -> None:
        for user in self._view.ledger.identities.signed_in():
            if not self._config or user.issuer != self._config.issuer:
                because = "the server no longer uses that identity provider"
            elif (user.confirmed_at or 0) + self._config.lifetime_seconds <= time.time():
                because = "the sign-in has reached the end of its lifetime"
            else:
                continue
            await self._change(user, partial(users.end_access, name=user.name, because=because))

    async def _recheck_all(self, config: OidcConfig) -> None:
        ledger, now = self._view.ledger, time.time()
        scheduling = {schedule.owner for schedule in self._view.state.schedules.values()}
        active = [
            user.name
            for user in ledger.identities.signed_in()
            if user.refresh_token
            and (user.name in scheduling or ledger.tokens.valid_of(user.name, now))
        ]
        if not active:
            return
        provider = await self._threads.run(lambda: Provider(config))
        for name in active:
            with _logging_failure(f"the user {name}"):
                await self._recheck(config, provider, name)

    async def _recheck(self, config: OidcConfig, provider: Provider, name: str) -> None:
        async with self._refreshing:
            refreshed = await self._refresh(provider, name)
        if refreshed:
            user, grant = refreshed
            person = await self._threads.run(partial(provider.person_in, grant, None, user.subject))
            await self._change(user, lambda tx: users.update_access(tx, config, name, person))

    async def _refresh(self, provider: Provider, name: str) -> tuple[IdentityRow, Grant] | None:
        """Use the user's refresh token. Return None if there is nothing more to check."""
        user = self._view.ledger.identities.get(name)
        if not user or not user.refresh_token:
            return None
        refresh_token = users.read_refresh_token(self._vault, name, user.refresh_token)
        try:
            grant = await self._threads.run(partial(provider.refresh, refresh_token))
        except ProviderRefusal as refusal:
            if refusal.code not in _USER_REFUSED:
                raise
            because = "the identity provider no longer accepts it"
            await self._change(user, partial(users.end_access, name=name, because=because))
            return None
        if (rotated := grant.refresh_token) and rotated != refresh_token:
            # The old token is spent, so the new one is saved even if the rest of the check fails.
            save = partial(users.save_refresh_token, vault=self._vault, name=name, token=rotated)
            user = await self._change(user, save)
        return (user, grant) if user else None

    async def _change(
        self, user: IdentityRow, change: Callable[[Transaction], object]
    ) -> IdentityRow | None:
        """Apply a change and return the new row, unless a sign-in or an admin has come between."""

        def decide(tx: Transaction) -> IdentityRow | None:
            if tx.ledger.identities.get(user.name) != user:
                return None
            change(tx)
            return tx.ledger.identities.get(user.name)

        return await self._commits.request(decide)
