"""Decide which projects and batches a caller may see and control.

Anything that the caller may not see is treated as if it did not exist.
"""

from collections.abc import Iterable
from functools import partial

from starlette.requests import Request

from surefoot.errors import BadInput, Forbidden, NotFound
from surefoot.ledger.addresses import Scope, find_batch
from surefoot.ledger.drivers.base import Database, Row
from surefoot.ledger.job_queries import Reader
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.states import Role
from surefoot.server.auth.tokens import ANONYMOUS, Caller
from surefoot.server.http.bodies import where_of
from surefoot.server.http.endpoint import caller_of
from surefoot.spec.text import quoted

_DEFAULT = "default"


class Permissions:
    """One caller's access to projects, batches and stored objects."""

    def __init__(self, database: Database, caller: Caller) -> None:
        self.user, self.is_admin = caller.user, caller.role == Role.ADMIN
        self._database = database
        self.personal = _DEFAULT if self.is_admin or self.user == ANONYMOUS else f"~{self.user}"
        rows = () if self.is_admin else database.all("memberships", name=self.user)
        self._joined = {row["project"]: row["role"] for row in rows}
        self._worked_in = [project for project, role in self._joined.items() if role == "member"]
        self.projects = [*dict.fromkeys((self.personal, *self._joined))]

    def sees(self, project: str) -> bool:
        return self.is_admin or project in self.projects

    def steers(self, project: str) -> bool:
        return self.is_admin or project == self.personal or project in self._worked_in

    def must_steer(self, project: str) -> None:
        if not self.steers(project):
            raise Forbidden(
                f"{self.user} is not a member of project {quoted(project)}, and so cannot run or "
                "steer jobs in it. Next: surefoot project list"
            )

    def must_submit(self, project: str) -> None:
        """Raise `Forbidden` unless the caller may submit to `project`.

        A member of another project may use their personal project only if an admin allows it.
        Otherwise they could use it to avoid the other project's budget and ceiling.
        """
        self.must_steer(project)
        is_aside = project == self.personal and self._worked_in and project not in self._joined
        if is_aside and not self._database.one("project", project=project):
            raise Forbidden(
                f"{self.user} works in {', '.join(self._worked_in)}, and runs nothing in {project} "
                f"until an admin allows it. Next, for an admin: surefoot project set '{project}'"
            )

    def default_project(self) -> str:
        """Choose the project for a submission that names none.

        A member of several projects must choose, because a guess could spend one project's share on
        another project's work.
        """
        joined = self._worked_in
        if len(joined) > 1:
            raise BadInput(f"say which project this is for, with --project: {', '.join(joined)}.")
        return joined[0] if joined else self.personal

    def batch(self, number: int | None) -> Row:
        """Return a batch that the caller may see.

        None means `last`. For a user who is not an admin, that is the user's own latest batch.
        """
        database = self._database
        if self.is_admin:
            return find_batch(database, number)
        row = (
            database.one("last_batch_of", owner=self.user)
            if number is None
            else database.one("batch", id=number)
        )
        if row is None or not self.sees(row["project"]):
            what = f"there is no batch {number}" if number else "you have submitted no batch"
            raise NotFound(f"{what} in your projects.")
        return row

    def recent_batches(self, limit: int) -> list[Row]:
        if self.is_admin:
            return self._database.all("recent_batches", limit=limit)
        found = (
            self._database.all("recent_batches_in", project=p, limit=limit) for p in self.projects
        )
        rows = sorted((row for each in found for row in each), key=lambda row: row["id"])
        return [
            row for at, row in enumerate(rows) if row["ended_at"] is None or len(rows) - at <= limit
        ]

    def unreadable(self, digests: Iterable[str]) -> list[str]:
        spans = [("", chr(0x10FFFF))] if self.is_admin else [(p, p) for p in self.projects]
        ask = partial(self._database.one, "readable")
        return [d for d in digests if not any(ask(digest=d, first=a, last=b) for a, b in spans)]


def permissions_of(request: Request, reader: Reader) -> Permissions:
    return Permissions(reader.database, caller_of(request))


def scope_of(request: Request, reader: Reader, address: str | None = None) -> Scope:
    """Resolve the request's address, and check that the caller may see the batch.

    Every route that takes an address uses this function.
    """
    text = address or request.path_params["address"]
    permissions = permissions_of(request, reader)
    if not permissions.is_admin:
        batch = permissions.batch(parse_address(text).batch)
        text = "/".join((str(batch["id"]), *text.split("/")[1:]))
    return reader.resolve(text, where_of(request))
