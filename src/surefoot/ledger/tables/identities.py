"""Users who sign in through an identity provider, and the projects that their groups give them."""

from collections.abc import Mapping

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.ledger.tables.projects import MemberRow
from surefoot.protocol.projects import MemberRole
from surefoot.protocol.states import Role


class IdentityRow(Row):
    """A user's name, and the person at the provider to whom the name is bound."""

    name: str
    issuer: str
    subject: str
    role: Role | None
    """The role that the user's groups give. It is None while the user is not signed in."""
    confirmed_at: float | None
    """When the provider last reported the user's groups."""
    refresh_token: bytes | None
    """It is encrypted like a secret."""


class IdentityReads(Tables):
    """Looks up identities, and the memberships that come from groups."""

    def get(self, name: str) -> IdentityRow | None:
        return self._database.first(IdentityRow, "identity_named", name=name)

    def of_subject(self, issuer: str, subject: str) -> IdentityRow | None:
        return self._database.first(
            IdentityRow, "identity_of_subject", issuer=issuer, subject=subject
        )

    def signed_in(self) -> list[IdentityRow]:
        """List the users who are signed in, starting with the one confirmed longest ago."""
        return self._database.all(IdentityRow, "signed_in_identities")

    def memberships(self, name: str) -> dict[str, MemberRole]:
        """Return the user's role in each project that the user has through a group."""
        rows = self._database.all(MemberRow, "group_memberships", name=name)
        return {row.project: row.role for row in rows}

    def is_name_in_use(self, name: str) -> bool:
        """Return whether a user with this name has, or has had, any right or any work."""
        return self._database.exists("user_name_is_in_use", name=name, personal_project=f"~{name}")


class IdentityWrites(IdentityReads):
    """Binds names, and records what the provider says about each user."""

    def bind(self, name: str, issuer: str, subject: str) -> None:
        self._database.run("bind_identity", name=name, issuer=issuer, subject=subject)

    def unbind(self, name: str) -> None:
        self._database.run("delete_group_memberships", name=name)
        self._database.run("delete_identity", name=name)

    def confirm(
        self, name: str, role: Role, projects: Mapping[str, MemberRole], now: float
    ) -> None:
        """Replace the user's role and projects, also for the user's earlier sign-ins."""
        self._database.run("confirm_identity", name=name, role=role, now=now)
        self._database.run("set_role_of_sign_ins", name=name, role=role)
        self._database.run("delete_group_memberships", name=name)
        self._database.write(
            "insert_group_member", [MemberRow(name, *each) for each in projects.items()]
        )

    def save_refresh_token(self, name: str, encrypted: bytes) -> None:
        self._database.run("save_refresh_token", name=name, refresh_token=encrypted)

    def sign_out(self, name: str) -> None:
        """Forget all that the provider has said about the user. The name stays bound."""
        self._database.run("sign_identity_out", name=name)
        self._database.run("delete_group_memberships", name=name)
