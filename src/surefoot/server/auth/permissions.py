"""Decide which projects and batches a caller may see and control.

Anything that the caller may not see is treated as if it did not exist. There are three levels:

- To *see* a project is to read its batches, logs and files.
- To *control* a project is to cancel, pause, retry or change the jobs that others have submitted.
- To *work in* a project is to run one's own code there, which gives access to its secrets.

An operator sees and controls every project, but works only in their own, as a user does. The values
of jobs' environment variables are only for those who *belong to* the project.
"""

from collections.abc import Iterable, Mapping, Sequence

from starlette.requests import Request

from surefoot.errors import BadInput, Forbidden, NotFound
from surefoot.ledger.addresses import Scope, find_batch, resolve
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.batches import BatchRow
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.states import Role
from surefoot.server.auth.tokens import caller_for
from surefoot.server.caller import ANONYMOUS, Caller
from surefoot.server.http.bodies import where_of
from surefoot.server.http.endpoint import OPERATORS, caller_of
from surefoot.spec.text import quoted

_DEFAULT = "default"


class Permissions:
    """One caller's access to projects, batches and stored objects."""

    def __init__(self, ledger: LedgerReader, caller: Caller) -> None:
        self.user, self.is_admin = caller.user, caller.role == Role.ADMIN
        self.sees_all = caller.role in OPERATORS
        """Whether the caller sees and controls every project, and not only `projects`."""
        self._ledger = ledger
        is_anonymous_user = caller.role == Role.USER and self.user == ANONYMOUS
        self.personal = _DEFAULT if self.is_admin or is_anonymous_user else f"~{self.user}"
        rows = [] if self.is_admin else ledger.projects.memberships(self.user)
        self._joined = {row.project: row.role for row in rows}
        self._member_of = [project for project, role in self._joined.items() if role == "member"]
        self.projects = [*dict.fromkeys((self.personal, *self._joined))]

    def sees(self, project: str) -> bool:
        return self.sees_all or project in self.projects

    def belongs_to(self, project: str) -> bool:
        """Return whether the caller is the project's member or viewer, or is an admin."""
        return self.is_admin or project in self.projects

    def controls(self, project: str) -> bool:
        return self.sees_all or self.works_in(project)

    def works_in(self, project: str) -> bool:
        return self.is_admin or project == self.personal or project in self._member_of

    def must_control(self, project: str) -> None:
        if not self.controls(project):
            raise Forbidden(
                f"{self.user} is not a member of project {quoted(project)}, and so cannot run or "
                "control jobs in it. Next: surefoot project list"
            )

    def must_work_in(self, project: str) -> None:
        self.must_control(project)
        if not self.works_in(project):
            raise Forbidden(
                f"{self.user} is not a member of project {quoted(project)}. An operator may steer "
                "its batches, but cannot run jobs in it or change its secrets and schedules. Next: "
                "surefoot project list"
            )

    def must_see_environment(self, project: str, shown_by: str) -> None:
        """Raise `Forbidden` for an operator outside the project. `shown_by` names the command."""
        if not self.belongs_to(project):
            raise Forbidden(
                f"{shown_by} shows jobs' environment variables, which may hold passwords, so it is "
                f"only for the people of project {quoted(project)}."
            )

    def must_steer(self, project: str, settings: Mapping[str, str]) -> None:
        """Raise `Forbidden` unless the caller may act on the project's jobs with these settings."""
        self.must_control(project)
        if "secrets" in settings:
            self.must_work_in(project)

    def must_submit(self, project: str) -> None:
        """Raise `Forbidden` unless the caller may submit to `project`.

        A member of another project may use their personal project only if an admin allows it.
        Otherwise they could use it to avoid the other project's budget and ceiling.
        """
        self.must_work_in(project)
        needs_approval = (
            project == self.personal and self._member_of and project not in self._joined
        )
        if needs_approval and not self._ledger.projects.is_set_up(project):
            raise Forbidden(
                f"{self.user} is a member of {', '.join(self._member_of)}, and so cannot run jobs "
                f"in the personal project {project} until an admin allows it. Next, for an admin: "
                f"surefoot project set '{project}'"
            )

    def default_project(self) -> str:
        """Choose the project for a submission that names none.

        A member of several projects must choose, because a guess could spend one project's share on
        another project's work.
        """
        joined = self._member_of
        if len(joined) > 1:
            raise BadInput(
                "you are a member of several projects. Choose one with --project: "
                f"{', '.join(joined)}."
            )
        return joined[0] if joined else self.personal

    def batch(self, number: int | None) -> BatchRow:
        """Return a batch that the caller may see.

        None means `last`. For anyone but an admin, that is the caller's own latest batch, so that
        an operator's `cancel last` cannot hit a batch that someone else has just submitted.
        """
        if self.is_admin:
            return find_batch(self._ledger, number)
        batches = self._ledger.batches
        row = batches.last_of(self.user) if number is None else batches.get(number)
        if row is None or not self.sees(row.project):
            what = f"there is no batch {number}" if number else "you have submitted no batch"
            raise NotFound(f"{what}." if self.sees_all else f"{what} in your projects.")
        return row

    def numbered(self, address: str) -> str:
        """Check that the caller may see an address's batch, and replace `last` with its number."""
        batch = self.batch(parse_address(address).batch)
        return "/".join((str(batch.id), *address.split("/")[1:]))

    def recent_batches(self, limit: int) -> list[BatchRow]:
        if self.sees_all:
            return self._ledger.batches.recent(limit)
        found = (self._ledger.batches.recent(limit, project) for project in self.projects)
        rows = sorted((row for each in found for row in each), key=lambda row: row.id)
        return [
            row for at, row in enumerate(rows) if row.ended_at is None or len(rows) - at <= limit
        ]

    def unreadable(self, digests: Iterable[str]) -> list[str]:
        projects: Sequence[str | None] = [None] if self.sees_all else self.projects
        is_readable = self._ledger.objects.is_readable
        return [d for d in digests if not any(is_readable(d, project) for project in projects)]


def permissions_of(request: Request, ledger: LedgerReader) -> Permissions:
    return Permissions(ledger, caller_of(request))


def authenticate_again(request: Request, ledger: LedgerReader) -> None:
    """Check the caller's token after a wait, during which it may have ended or changed its role."""
    if token := caller_of(request).token:
        request.scope["caller"] = caller_for(ledger.tokens.get(token))


def scope_of(request: Request, ledger: LedgerReader, address: str | None = None) -> Scope:
    """Resolve the request's address, and check that the caller may see the batch.

    Every route that takes an address uses this function.
    """
    text = address or request.path_params["address"]
    permissions = permissions_of(request, ledger)
    if not permissions.is_admin:
        text = permissions.numbered(text)
    return resolve(ledger, text, where_of(request))
