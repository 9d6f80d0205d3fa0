"""Record in the ledger what the provider has said about a user. This runs in a transaction."""

import logging
from functools import partial

from surefoot.core.tenancy import sign_on
from surefoot.core.tenancy.sign_on import Access, Person
from surefoot.errors import BadInput
from surefoot.protocol.access import NewToken, SignInKind
from surefoot.protocol.logins import CompletedLogin, NameBinding
from surefoot.protocol.projects import AdminEvent
from surefoot.server.auth import tokens
from surefoot.server.auth.secrets import Vault
from surefoot.server.caller import ANONYMOUS
from surefoot.server.transaction import Transaction
from surefoot.spec.oidc import OidcConfig
from surefoot.spec.text import printable

_log = logging.getLogger(__name__)
NO_GROUP = "the user is no longer in a group that may use this server"
# Refresh tokens are encrypted as the secrets of a project that cannot exist.
_REFRESH_TOKENS = ""


def sign_in(
    tx: Transaction,
    config: OidcConfig,
    vault: Vault,
    person: Person,
    refresh_token: str | None,
    kind: SignInKind,
) -> CompletedLogin | None:
    """Give a person a token. Return None, and end their earlier sign-ins, if no group allows it."""
    identities, access = tx.ledger.identities, sign_on.access_of(config, person)
    known = identities.of_subject(config.issuer, person.subject)
    if access is None:
        if known and known.role:
            end_access(tx, known.name, NO_GROUP)
        return None
    if known:
        name = known.name
    else:
        name = sign_on.name_for_newcomer(
            config, person, partial(_is_bound, tx), partial(_is_in_use, tx)
        )
        identities.bind(name, config.issuer, person.subject)
    _give_access(tx, name, access)
    is_saved = refresh_token is not None and save_refresh_token(tx, vault, name, refresh_token)
    new = NewToken(access.role, name, lifetime_seconds=config.lifetime_seconds)
    made = tokens.create_token(tx.ledger, new, None, tx.state.wall, sign_in=kind)
    message = f"{kind}, token {made.id}: {_in_words(access)}"
    if not is_saved:
        message += "; no refresh token"
    log_event(tx, name, "sign in", message)
    assert made.token and made.expires_at
    return CompletedLogin(name, access.role, access.projects, made.token, made.expires_at)


def _is_bound(tx: Transaction, name: str) -> bool:
    return name == ANONYMOUS or tx.ledger.identities.get(name) is not None


def _is_in_use(tx: Transaction, name: str) -> bool:
    tx.save()  # A batch may have been submitted earlier in this round.
    return tx.ledger.identities.is_name_in_use(name)


def update_access(tx: Transaction, config: OidcConfig, name: str, person: Person) -> None:
    """Apply the groups that a signed-in user has now."""
    identities, access = tx.ledger.identities, sign_on.access_of(config, person)
    if access is None:
        end_access(tx, name, NO_GROUP)
        return
    before = identities.get(name)
    if not before or (before.role, identities.memberships(name)) != access:
        log_event(tx, name, "access changed", _in_words(access))
    _give_access(tx, name, access)


def _give_access(tx: Transaction, name: str, access: Access) -> None:
    for project in access.projects:
        if not tx.ledger.projects.is_set_up(project):
            tx.ledger.projects.save(tx.state.project(project))
    tx.ledger.identities.confirm(name, access.role, access.projects, tx.state.wall)


def end_access(tx: Transaction, name: str, because: str) -> None:
    """End all that single sign-on has given a user. What an admin has given the user stays."""
    for token in tx.ledger.tokens.valid_of(name, tx.state.wall):
        if token.sign_in:
            tx.ledger.tokens.revoke(token.id, tx.state.wall, because)
    tx.ledger.identities.sign_out(name)
    log_event(tx, name, "access ended", because)


def bind(tx: Transaction, config: OidcConfig, name: str, subject: str) -> NameBinding:
    """Give a name to a person, in place of the name's last holder and the person's last name."""
    if name == ANONYMOUS:
        raise BadInput(f"the name {ANONYMOUS} stands for every token that has no user.")
    identities = tx.ledger.identities
    holder, person = identities.get(name), identities.of_subject(config.issuer, subject)
    if holder and holder == person:
        return NameBinding(name, config.issuer, subject)
    for replaced in (holder, person):
        if replaced and replaced.role:
            end_access(tx, replaced.name, "an admin has changed who has that user's name")
    if person:
        identities.unbind(person.name)
    identities.bind(name, config.issuer, subject)
    return NameBinding(name, config.issuer, subject)


def save_refresh_token(tx: Transaction, vault: Vault, name: str, token: str) -> bool:
    """Return False if the token cannot be encrypted. That must not keep everyone out."""
    try:
        encrypted = vault.encrypt(tx.ledger, _REFRESH_TOKENS, name, token.encode())
    except BadInput as error:
        _log.warning("the refresh token of %s was not saved: %s", name, error)
        return False
    tx.ledger.identities.save_refresh_token(name, encrypted)
    return True


def read_refresh_token(vault: Vault, name: str, encrypted: bytes) -> str:
    return vault.decrypt_value(_REFRESH_TOKENS, name, encrypted).decode()


def log_event(tx: Transaction, name: str, event: str, message: str) -> None:
    tx.ledger.projects.log_admin_event(AdminEvent(tx.state.wall, name, event, printable(message)))


def _in_words(access: Access) -> str:
    projects = (f"{role} of {project}" for project, role in access.projects.items())
    return ", ".join((f"role {access.role}", *projects))
