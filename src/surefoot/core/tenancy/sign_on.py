"""Decide what name, role and projects a person gets from what an identity provider says."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from surefoot.errors import BadInput, Forbidden
from surefoot.protocol.projects import MemberRole
from surefoot.protocol.states import Role
from surefoot.spec.oidc import GROUP_ROLES, OidcConfig
from surefoot.spec.text import quoted, shell_word, shortened
from surefoot.spec.user_names import as_signed_in, parse_user_name


class Person(NamedTuple):
    """What the provider says about someone whom it has authenticated."""

    subject: str
    """The provider's own id for the person. Unlike the name, it never changes."""
    name: str | None
    groups: tuple[str, ...] | None
    """None if the provider sent no groups at all."""
    has_verified_email: bool = False

    @classmethod
    def from_claims(cls, config: OidcConfig, claims: Mapping[str, object]) -> "Person":
        name, listed = _claim(claims, config.user_claim), _claim(claims, config.groups_claim)
        groups: tuple[str, ...] | None = None
        if isinstance(listed, str):  # Some providers send a single group without a list.
            groups = (listed,)
        elif isinstance(listed, list):
            groups = tuple(each for each in listed if isinstance(each, str))
        return cls(
            subject=str(claims["sub"]),
            name=name if isinstance(name, str) else None,
            groups=groups,
            has_verified_email=claims.get("email_verified") in (True, "true"),
        )


def _claim(claims: Mapping[str, object], name: str) -> object:
    """Look up a claim. A name such as `realm_access.roles` may also be a path to a nested value."""
    if name in claims:
        return claims[name]
    found: object = claims
    for key in name.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


class Access(NamedTuple):
    """The role and the projects that a person's groups give."""

    role: Role
    projects: dict[str, MemberRole]


def access_of(config: OidcConfig, person: Person) -> Access | None:
    """Give the most that any of the person's groups gives. None means no access at all."""
    rules = [config.groups[group] for group in person.groups or () if group in config.groups]
    if not rules:
        return None
    projects: dict[str, MemberRole] = {name: "viewer" for rule in rules for name in rule.viewer}
    projects |= {name: "member" for rule in rules for name in rule.member}
    role = max((rule.role for rule in rules), key=GROUP_ROLES.index)
    return Access(Role(role), dict(sorted(projects.items())))


def why_no_access(config: OidcConfig, person: Person) -> str:
    if person.groups is None:
        sent = f"sent no claim {quoted(config.groups_claim)} for you"
    elif person.groups:
        sent = f"lists you in {shortened(', '.join(map(quoted, person.groups)), 300)}"
    else:
        sent = "lists you in no group"
    return (
        f"you are in no group that may use this server. The identity provider {sent}. Ask an admin "
        "to add you to one of the groups under oidc in the server's config.yaml."
    )


def name_for_newcomer(
    config: OidcConfig,
    person: Person,
    is_bound: Callable[[str], bool],
    is_in_use: Callable[[str], bool],
) -> str:
    """Choose the name for a person's first sign-in, or raise `Forbidden`.

    A name carries projects, secrets and a Unix account, and many providers let people choose their
    own names. So a name that belongs to another person is never given. A name that an admin has
    set up is given only if the provider's word for it can be trusted.
    """

    def refusal(cause: str, name: str = "NAME") -> Forbidden:
        subject = shell_word(person.subject)
        return Forbidden(f"{cause} Next, for an admin: surefoot user bind {name} {subject}")

    if not person.name:
        claim = quoted(config.user_claim)
        raise refusal(f"the identity provider sent no claim {claim}, so you have no name here.")
    try:
        name = parse_user_name(as_signed_in(person.name))
    except BadInput as error:
        raise refusal(str(error)) from None
    is_email = config.user_claim == "email"
    is_trusted = config.trust_user_claim or (is_email and person.has_verified_email)
    if is_email and not is_trusted:
        raise refusal(f"the identity provider has not verified your address, {name}.")
    if is_bound(name):
        raise refusal(f"the name {name} belongs to another person at the identity provider.")
    if is_in_use(name) and not is_trusted:
        raise refusal(
            f"this server already has a user named {name}, and an admin must confirm that you are "
            "that user.",
            name,
        )
    return name
