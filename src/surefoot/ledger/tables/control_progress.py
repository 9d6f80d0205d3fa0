"""How far each control request that takes several rounds has got."""

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables


class ProgressRow(Row):
    """The first job that a request has not reached, and how many jobs it has changed so far."""

    step: int
    position: int
    changed: int


class ControlProgressWrites(Tables):
    """Saves a request's progress together with each slice of its work."""

    def get(self, batch: int, request: str) -> ProgressRow | None:
        return self._database.first(ProgressRow, "control_progress", batch=batch, request=request)

    def save(self, batch: int, request: str, progress: ProgressRow) -> None:
        self._database.run(
            "save_control_progress",
            batch=batch,
            request=request,
            step=progress.step,
            position=progress.position,
            changed=progress.changed,
        )

    def delete(self, batch: int, request: str) -> None:
        self._database.run("delete_control_progress", batch=batch, request=request)
