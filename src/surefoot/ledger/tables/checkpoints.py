"""Jobs' checkpoints, each of which is stored under a project and a cache key."""

from collections.abc import Iterable

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables


class CheckpointRow(Row):
    """A checkpoint's encoded list of files, and the step that last saved it."""

    id: int
    """The id of the first attempt that saved the checkpoint."""
    step: int
    files: bytes


class CheckpointReads(Tables):
    """Looks up checkpoints."""

    def get(self, project: str, key: str) -> CheckpointRow | None:
        return self._database.first(CheckpointRow, "checkpoint", project=project, key=key)


class CheckpointWrites(CheckpointReads):
    """Saves and deletes checkpoints."""

    def save(self, project: str, key: str, new: CheckpointRow, batch: int) -> None:
        """Save a checkpoint. If it replaces an earlier one, it must have that one's id."""
        self._database.run(
            "save_checkpoint",
            id=new.id,
            project=project,
            key=key,
            batch=batch,
            step=new.step,
            files=new.files,
        )

    def keep_for(self, batch: int, project: str, keys: Iterable[str]) -> None:
        """Keep any checkpoints with these keys for as long as `batch` is kept."""
        rows = [{"project": project, "key": key, "batch": batch} for key in keys]
        self._database.write("want_checkpoint", rows)

    def delete(self, project: str, key: str) -> int | None:
        """Delete a checkpoint, and return its id if there was one."""
        if (row := self.get(project, key)) is None:
            return None
        self._database.run("delete_checkpoint", project=project, key=key)
        return row.id
