"""The workflow files that admins have registered, and the batches that came from their forms."""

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
    keeps_destination: bool = False
    """True if the form was registered before members' runs got folders of their own."""


class FormRunRow(Row):
    """The form and the values that made a batch."""

    batch: int
    project: str
    workflow: str
    path: bytes
    """The path of the workflow's file."""
    destination: bytes
    """The directory or URL to which the batch publishes its outputs."""
    params: bytes
    """The encoded value of every parameter, by name."""
    warnings: bytes
    """The encoded list of the warnings that planning gave."""


class LastRunRow(Row):
    """The newest batch from a form that publishes to some destination."""

    owner: str
    ended_at: float | None
    params: bytes


class WorkflowReads(Tables):
    """Looks up registered workflows."""

    def get(self, project: str, name: str) -> WorkflowRow | None:
        return self._database.first(WorkflowRow, "workflow", project=project, name=name)

    def named(self, name: str) -> list[WorkflowRow]:
        """List the workflows that have this name, in all projects."""
        return self._database.all(WorkflowRow, "workflows_named", name=name)

    def all(self) -> list[WorkflowRow]:
        return self._database.all(WorkflowRow, "workflows")

    def run_of(self, batch: int) -> FormRunRow | None:
        return self._database.first(FormRunRow, "form_run", batch=batch)

    def last_run_at(self, path: bytes, destination: bytes) -> LastRunRow | None:
        return self._database.first(
            LastRunRow, "last_form_run_at", path=path, destination=destination
        )


class WorkflowWrites(WorkflowReads):
    """Registers and deletes workflows."""

    def save(self, workflow: WorkflowRow) -> None:
        self._database.write("save_workflow", [workflow])

    def save_run(self, run: FormRunRow) -> None:
        self._database.write("insert_form_run", [run])

    def delete(self, project: str, name: str) -> None:
        self._database.run("delete_workflow", project=project, name=name)

    def delete_all(self, project: str) -> None:
        self._database.run("delete_workflows", project=project)
