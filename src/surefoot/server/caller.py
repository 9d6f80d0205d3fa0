"""Who sent a request. `auth/` works that out, and decides what the caller may do."""

from typing import NamedTuple

from surefoot.protocol.states import Role
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.user_names import ANONYMOUS as ANONYMOUS
from surefoot.spec.user_names import SOCKET_USER

ENROLLED = "enrolled"
"""Used in place of a role for a node that authenticates with its own credential."""
STRANGER = "anyone"
"""Used in place of a role on the few routes that need no token."""


class Caller(NamedTuple):
    """The authenticated sender of a request: a person or a node."""

    role: str
    token: str | None = None
    pool: str = ""
    node: str | None = None
    launch: str | None = None
    """The only node that may use the token, if the token was made for a pool's launch."""
    user: str = ANONYMOUS

    @property
    def is_local(self) -> bool:
        return self.token is None

    @property
    def submitter(self) -> SubmitterMode:
        return SubmitterMode.LOCAL if self.is_local else SubmitterMode.REMOTE


OWNER = Caller(Role.ADMIN, user=SOCKET_USER)
"""The caller on the Unix socket. Anyone who can open that socket is the owner."""
