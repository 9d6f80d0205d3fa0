"""The request and the reply for `gc`."""

from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.spec.text import counted
from surefoot.spec.units import MAX_BYTES, MAX_SECONDS, format_bytes


class Collect(msgspec.Struct, forbid_unknown_fields=True):
    """A request to run `gc`. Limits that are left out come from the server's settings."""

    older_than_seconds: Annotated[float, Meta(ge=0, le=MAX_SECONDS)] | None = None
    max_store_bytes: Annotated[int, Meta(ge=0, le=MAX_BYTES)] | None = None
    intermediates: bool = False
    dry_run: bool = False
    missing_links: bool = False
    """True if published symlinks that are missing are known to be deleted, and not moved."""


class Collected(msgspec.Struct, kw_only=True):
    """What `gc` removed or, in a dry run, would remove."""

    dry_run: bool = False
    batches: int = 0
    jobs: int = 0
    nodes: int = 0
    files: int = 0
    file_bytes: int = 0
    log_bytes: int = 0
    directories: int = 0
    directory_bytes: int = 0
    conda_environments: int = 0
    conda_bytes: int = 0
    """The size of those environments, and of the downloaded packages that were removed."""
    ledger_bytes: int = 0
    """The space that the ledger gave back to the file system. A dry run cannot know this."""
    store_bytes_left: int = 0
    warnings: list[str] = []

    def __str__(self) -> str:
        parts = (
            self.batches and f"{counted(self.batches, 'batch')} of {counted(self.jobs, 'job')}",
            self.files and f"{counted(self.files, 'file')} ({format_bytes(self.file_bytes)})",
            self.log_bytes and f"{format_bytes(self.log_bytes)} of logs",
            self.directories
            and f"{counted(self.directories, 'directory')} ({format_bytes(self.directory_bytes)})",
            self.conda_bytes
            and f"{counted(self.conda_environments, 'conda environment')} "
            f"({format_bytes(self.conda_bytes)})",
            self.nodes and counted(self.nodes, "ended node"),
        )
        return ", ".join(each for each in parts if each) or "nothing"
