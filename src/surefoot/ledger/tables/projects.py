"""Projects and their members, Unix accounts, named limits, and the log of admin actions."""

from surefoot.core.model.tenancy import Limit, Project
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.protocol.projects import AdminEvent, LimitKind, MemberRole, ProjectOrder


class ProjectRow(Row):
    """A project that an admin has set up. Any other project has the defaults, and no row."""

    name: str
    weight: int
    ordered_by: ProjectOrder
    allotments: bytes
    budget: bytes | None
    notify: bytes | None


class MemberRow(Row):
    """One user's role in one project."""

    name: str
    project: str
    role: MemberRole


class _UserRow(Row):
    name: str


class _UnixAccountRow(Row):
    user_name: str
    account: str


class _LimitRow(Row):
    name: str
    count: int
    per: LimitKind


class _AdminEventRow(Row):
    at: float
    who: str
    event: str
    message: str


class ProjectReads(Tables):
    """Looks up projects, members, named limits and admin actions."""

    def all(self) -> list[ProjectRow]:
        return self._database.all(ProjectRow, "projects")

    def is_set_up(self, project: str) -> bool:
        return self._database.exists("project", project=project)

    def members(self, project: str) -> list[MemberRow]:
        return self._database.all(MemberRow, "members", project=project)

    def memberships(self, user: str) -> list[MemberRow]:
        return self._database.all(MemberRow, "memberships", name=user)

    def users(self) -> list[str]:
        return [row.name for row in self._database.all(_UserRow, "users")]

    def unix_accounts(self) -> dict[str, str]:
        """Map each user who has a Unix account to the account's name."""
        rows = self._database.all(_UnixAccountRow, "unix_accounts")
        return {row.user_name: row.account for row in rows}

    def was_added_by_admin(self, project: str, user: str) -> bool:
        return self._database.exists("member_added_by_admin", name=user, project=project)

    def limits(self) -> list[Limit]:
        rows = self._database.all(_LimitRow, "limits")
        return [Limit(row.name, row.count, row.per) for row in rows]

    def last_admin_events(self, limit: int) -> list[AdminEvent]:
        """List the latest admin actions, oldest first."""
        rows = self._database.all(_AdminEventRow, "admin_events", limit=limit)
        return [AdminEvent(row.at, row.who, row.event, row.message) for row in reversed(rows)]


class ProjectWrites(ProjectReads):
    """Changes projects, members and named limits, and logs admin actions."""

    def save(self, project: Project) -> None:
        self._database.run(
            "save_project",
            name=project.name,
            weight=project.weight,
            ordered_by=project.order,
            allotments=codec.encode(project.allotments),
            budget=project.budget and codec.encode(project.budget),
        )
        notify = project.notify and codec.encode(project.notify)
        self._database.run("save_project_notify", project=project.name, notify=notify)

    def delete(self, project: str) -> None:
        self._database.run("delete_members", project=project)
        self._database.run("delete_group_members", project=project)
        self._database.run("delete_project", project=project)

    def set_member(self, project: str, user: str, role: MemberRole | None) -> None:
        """Give a user a role in a project. None removes the user from the project."""
        if role:
            self._database.run("save_member", name=user, project=project, role=role)
        else:
            self._database.run("delete_member", name=user, project=project)

    def set_unix_account(self, user: str, account: str | None) -> None:
        if account:
            self._database.run("save_unix_account", user_name=user, account=account)
        else:
            self._database.run("delete_unix_account", user_name=user)

    def save_limit(self, limit: Limit) -> None:
        self._database.run("save_limit", name=limit.name, count=limit.count, per=limit.per)

    def delete_limit(self, name: str) -> None:
        self._database.run("delete_limit", name=name)

    def log_admin_event(self, event: AdminEvent) -> None:
        self._database.run(
            "insert_admin_event",
            at=event.at,
            who=event.user,
            event=event.event,
            message=event.message,
        )
