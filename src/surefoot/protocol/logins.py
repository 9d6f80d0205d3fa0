"""API types for single sign-on from a terminal, and for binding a user's name."""

from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.protocol.projects import MemberRole
from surefoot.protocol.states import Role
from surefoot.spec.oidc import SUBJECT


class DeviceLogin(msgspec.Struct):
    """A sign-in that waits for the user's confirmation. The fields are those of RFC 8628."""

    device_code: str
    user_code: str
    verification_uri: str
    expires_in: float
    verification_uri_complete: str | None = None
    interval: float = 5.0


class LoginPoll(msgspec.Struct, forbid_unknown_fields=True):
    """Asks whether the user has confirmed a `DeviceLogin`."""

    device_code: str


class CompletedLogin(msgspec.Struct):
    """A completed sign-in."""

    user: str
    role: Role
    projects: dict[str, MemberRole]
    """The projects that come from the user's groups."""
    token: str
    expires_at: float


class LoginProgress(msgspec.Struct):
    """The reply to a `LoginPoll`."""

    login: CompletedLogin | None
    """Null until the user has confirmed the sign-in."""
    slow_down: bool = False
    """The provider asks for five more seconds between polls."""


class NewBinding(msgspec.Struct, forbid_unknown_fields=True):
    """A request to give a user's name to a person at the identity provider."""

    subject: Annotated[str, Meta(pattern=rf"\A{SUBJECT}\Z")]


class NameBinding(msgspec.Struct):
    """A user's name, and the person at the identity provider who signs in under that name."""

    user: str
    issuer: str
    subject: str
