"""The workflow files that admins have registered."""

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables


class WorkflowRow(Row):
    """A registered workflow."""

    name: str
    project: str
    registration: bytes
    """The encoded `Registration`, which has the file's path and the admin's environment."""
    registered_by: str
    registered_at: float


class WorkflowReads(Tables):
    """Looks up registered workflows."""

    def get(self, name: str) -> WorkflowRow | None:
        return self._database.first(WorkflowRow, "workflow", name=name)

    def all(self) -> list[WorkflowRow]:
        return self._database.all(WorkflowRow, "workflows")


class WorkflowWrites(WorkflowReads):
    """Registers and deletes workflows."""

    def save(self, workflow: WorkflowRow) -> None:
        self._database.write("save_workflow", [workflow])

    def delete(self, name: str) -> None:
        self._database.run("delete_workflow", name=name)

    def delete_all(self, project: str) -> None:
        self._database.run("delete_workflows", project=project)
