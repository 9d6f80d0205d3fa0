"""The routes for projects, named limits, and the log of admin actions."""

from collections.abc import Iterator

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.costs import budgets
from surefoot.core.model.state import State
from surefoot.core.model.tenancy import Limit, Project
from surefoot.core.tenancy import admin
from surefoot.errors import NotFound
from surefoot.ledger.projects import save_project
from surefoot.protocol.projects import (
    AdminEvent,
    LimitChange,
    LimitView,
    ProjectChange,
    ProjectView,
)
from surefoot.protocol.queries import ListQuery
from surefoot.server.auth.admin_log import administer
from surefoot.server.auth.permissions import permissions_of
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.http.bodies import as_json, body_of, query_of
from surefoot.server.http.endpoint import ADMINS, Endpoint
from surefoot.server.routes.schedules import delete_schedule
from surefoot.spec.money import format_money
from surefoot.spec.settings import parse_name
from surefoot.spec.text import counted, quoted


class ProjectApi:
    """The routes that list and change projects and named limits, and read the admin log."""

    def __init__(self, commits: CommitLoop) -> None:
        self._commits = commits

    def endpoints(self) -> list[Endpoint]:
        changes = (
            (
                "projects/{project}",
                self._set_project,
                "Make or change a project.",
                ProjectView,
                ProjectChange,
            ),
            (
                "projects/{project}/delete",
                self._delete_project,
                "Drop its terms and members.",
                ProjectView,
                None,
            ),
            ("limits/{limit}", self._set_limit, "Make or change a limit.", LimitView, LimitChange),
            ("limits/{limit}/delete", self._delete_limit, "Delete a limit.", LimitView, None),
        )
        return [
            Endpoint("GET /v1/projects", self._projects, "List your projects.", list[ProjectView]),
            Endpoint("GET /v1/limits", self._limits, "List named limits.", list[LimitView]),
            Endpoint(
                "GET /v1/administration",
                self._events,
                "What admins have done.",
                list[AdminEvent],
                ListQuery,
                roles=ADMINS,
            ),
            *(
                Endpoint(f"POST /v1/{path}", handler, summary, reply, body=body, roles=ADMINS)
                for path, handler, summary, reply, body in changes
            ),
        ]

    def _view(self, project: Project) -> ProjectView:
        members = self._commits.database.all("members", project=project.name)
        return ProjectView(
            name=project.name,
            weight=project.weight,
            pools=project.allotments,
            members={row["name"]: row["role"] for row in members},
            millicpus={pool: held for pool, held in project.millicpus_in.items() if held},
            budget=project.budget,
            budget_state=project.budget_state,
            spent_millionths=project.spent if project.budget else None,
        )

    async def _projects(self, request: Request) -> Response:
        state, permissions = self._commits.state, permissions_of(request, self._commits.reader)
        names = {*permissions.projects}
        if permissions.is_admin:
            names.update(row["name"] for row in self._commits.database.all("projects"))
            names.update(batch.account.project.name for batch in state.batches.values())
        return as_json([self._view(state.projects.get(n) or Project(n)) for n in sorted(names)])

    async def _set_project(self, request: Request) -> Response:
        name, change = _project_in(request), await body_of(request, ProjectChange)

        def decide(state: State) -> ProjectView:
            database, project = self._commits.database, admin.set_project(state, name, change)
            save_project(database, project, state.wall)
            budgets.review_budgets(state)
            for user, role in change.members.items():
                database.all(
                    "save_member" if role else "delete_member", name=user, project=name, role=role
                )
            return self._view(project)

        said = "; ".join((name, *_in_words(change)))
        return as_json(
            await administer(self._commits, request, "project set", decide, lambda _: said)
        )

    async def _delete_project(self, request: Request) -> Response:
        name = _project_in(request)

        def decide(state: State) -> ProjectView:
            database = self._commits.database
            if not database.one("project", project=name):
                raise NotFound(f"there is no project {quoted(name)}. Next: surefoot project list")
            project = admin.reset_project(state, name)
            for query in ("delete_members", "delete_secrets", "delete_workflows", "delete_project"):
                database.all(query, project=name)
            for schedule in [each for each in state.schedules.values() if each.project == name]:
                delete_schedule(database, state, schedule)
            return self._view(project)

        return as_json(
            await administer(self._commits, request, "project delete", decide, lambda _: name)
        )

    async def _limits(self, _request: Request) -> Response:
        return as_json(
            [_limit_view(each) for _, each in sorted(self._commits.state.limits.items())]
        )

    async def _set_limit(self, request: Request) -> Response:
        name, change = parse_name(request.path_params["limit"]), await body_of(request, LimitChange)

        def decide(state: State) -> LimitView:
            limit = admin.set_limit(state, name, change)
            self._commits.database.all("save_limit", name=name, count=limit.count, per=limit.per)
            return _limit_view(limit)

        def in_words(view: LimitView) -> str:
            return f"{name} to {counted(view.count, view.per)}"

        return as_json(await administer(self._commits, request, "limit set", decide, in_words))

    async def _delete_limit(self, request: Request) -> Response:
        name = request.path_params["limit"]

        def decide(state: State) -> LimitView:
            view = _limit_view(admin.delete_limit(state, name))
            self._commits.database.all("delete_limit", name=name)
            return view

        return as_json(
            await administer(self._commits, request, "limit delete", decide, lambda _: name)
        )

    async def _events(self, request: Request) -> Response:
        rows = self._commits.database.all("admin_events", limit=query_of(request, ListQuery).limit)
        return as_json(
            [AdminEvent(r["at"], r["who"], r["event"], r["message"]) for r in rows[::-1]]
        )


def _project_in(request: Request) -> str:
    name: str = request.path_params["project"]
    parse_name(name.removeprefix("~"))
    return name


def _in_words(change: ProjectChange) -> Iterator[str]:
    if change.weight:
        yield f"weight {change.weight}"
    if budget := change.budget:
        yield f"budget {format_money(budget.millionths)} ({budget.period})"
    elif budget is None:
        yield "no budget"
    yield from (f"{pool}: {terms or 'no terms'}" for pool, terms in change.pools.items())
    yield from (f"{user}: {role or 'removed'}" for user, role in change.members.items())


def _limit_view(limit: Limit) -> LimitView:
    return LimitView(limit.name, limit.count, limit.per, limit.used)
