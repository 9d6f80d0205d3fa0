"""Save and load each project's fair-share weight, allotments and budget."""

from surefoot.core.model.state import State
from surefoot.core.model.tenancy import Project
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.usage import load_spending
from surefoot.protocol import codec
from surefoot.protocol.projects import Allotment, Budget


def save_project(database: Database, project: Project, wall: float) -> None:
    database.all(
        "save_project",
        name=project.name,
        weight=project.weight,
        allotments=codec.encode(project.allotments),
        budget=project.budget and codec.encode(project.budget),
    )
    load_spending(database, project, wall)


def load_projects(database: Database, state: State) -> None:
    for row in database.all("projects"):
        project = state.project(row["name"])
        project.weight = row["weight"]
        project.allotments = codec.decode(row["allotments"], dict[str, Allotment])
        project.budget = row["budget"] and codec.decode(row["budget"], Budget)
        load_spending(database, project, state.wall)
    state.keep_pools()
