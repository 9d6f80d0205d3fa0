"""Jobs' checkpoints, each of which is stored under a project and a cache key."""

from collections.abc import Iterable

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables


class CheckpointRow(Row):
    """A checkpoint's encoded list of files, and the step that last saved it."""

    step: int
    files: bytes


class CheckpointReads(Tables):
    """Looks up checkpoints."""

    def get(self, project: str, key: str) -> CheckpointRow | None:
        return self._database.first(CheckpointRow, "checkpoint", project=project, key=key)


class CheckpointWrites(CheckpointReads):
    """Saves and deletes checkpoints."""

    def save(self, project: str, key: str, new: CheckpointRow, batch: int, attempt: int) -> int:
        """Save a checkpoint and return its id, which is that of the first attempt to save it."""
        return self._database.one_value(
            int,
            "save_checkpoint",
            id=attempt,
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
        return self._database.first_value(int, "delete_checkpoint", project=project, key=key)
