"""What a Hail batch's `run` returns, and what it raises."""

import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from surefoot.client.handles import Handle
from surefoot.client.progress import progress_display
from surefoot.errors import JobFailed
from surefoot.protocol.views import Status
from surefoot.spec.text import counted

_POLL_SECONDS = 1.0
_FAILURES_SHOWN = 3
_HAILS_STATES = {"succeeded": "success", "cancelled": "cancelled"}


class BatchFailed(JobFailed, subprocess.CalledProcessError):
    """Scripts for Hail's local backend catch a CalledProcessError, so this is one."""

    def __init__(self, returncode: int, cmd: str, message: str) -> None:
        subprocess.CalledProcessError.__init__(self, returncode, cmd)
        self._message = message

    def __str__(self) -> str:
        return self._message


class Run:
    """A submitted batch, with the commonly used methods of a batch on Hail's service.

    Example:
        run = batch.run(wait=False)
        assert run.wait()["state"] == "success"
    """

    def __init__(
        self, handle: Handle, attributes: dict[str, str], names: Mapping[str, str]
    ) -> None:
        self.handle = handle
        self.id = handle.id
        self.attributes = attributes
        self._names = names
        self._unsuccessful_jobs: set[str] | None = None

    def __repr__(self) -> str:
        return f"<Hail batch on Surefoot, number {self.id}>"

    def status(self) -> dict[str, Any]:
        """Return the state and the counts under the names that Hail's service uses."""
        status = self.handle.status()
        counts = status.counts
        return {
            "id": self.id,
            "attributes": self.attributes,
            "state": "running" if status.is_live else _HAILS_STATES.get(status.state, "failure"),
            "complete": not status.is_live,
            "n_jobs": status.total,
            "n_completed": status.total - counts.unfinished,
            "n_succeeded": counts.succeeded,
            "n_failed": counts.failed,
            "n_cancelled": counts.cancelled + counts.skipped,
        }

    def wait(self, disable_progress_bar: bool = False) -> dict[str, Any]:
        """Wait until the batch has ended, and return its status. A failure raises nothing here."""
        said: set[str] = set()
        with progress_display(False if disable_progress_bar else None) as show:
            while not self._has_ended():
                status = self.handle.status()
                if show:
                    show(status)
                # Hail scripts ask for large machines, and would wait for one in silence.
                for message in {each.message for each in status.obstacles} - said:
                    print(message, file=sys.stderr)
                    said.add(message)
            if show:
                show(self.handle.status())
        return self.status()

    def cancel(self) -> None:
        """Stop the batch's jobs, except those with `always_run`."""
        self.handle.cancel()

    def _has_ended(self) -> bool:
        try:
            self.handle.wait(_POLL_SECONDS, progress=False)
        except TimeoutError:
            return False
        return True

    def _unsuccessful(self) -> set[str]:
        if self._unsuccessful_jobs is None:
            self.wait()
            jobs = self.handle.jobs()
            self._unsuccessful_jobs = {job.id for job in jobs if job.state != "succeeded"}
        return self._unsuccessful_jobs

    def _raise_unless_succeeded(self) -> None:
        status = self.handle.status()
        if status.state == "succeeded":
            return
        failed = self.handle.jobs(state="failed")[:_FAILURES_SHOWN]
        lines = [_summary(status)]
        for job in failed:
            why = self.handle.why(job.id.partition("/")[2])
            name = f"{self._names[job.id]}: " if job.id in self._names else ""
            # The command is mostly the shell code that we put around the job's own commands.
            evidence = [each for each in why.evidence if not each.startswith("the command is ")]
            lines += [name + why.message, *(f"  {each}" for each in evidence)]
        if not failed:
            lines.append(self.handle.why().message)
        lines.append(f"Next: surefoot why {self.id}")
        code = failed[0].result.exit_code if failed and failed[0].result else None
        address = failed[0].id if failed else status.address
        raise BatchFailed(code or 1, address, "\n".join(lines))


def _summary(status: Status) -> str:
    counts = status.counts
    return (
        f"batch {status.id} did not succeed: of {counted(status.total, 'job')}, "
        f"{counts.failed:,} failed and {counts.cancelled + counts.skipped:,} were cancelled or "
        "skipped."
    )
