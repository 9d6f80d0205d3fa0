"""The public object that follows and controls a submitted batch."""

import warnings
from collections.abc import Sequence
from typing import Any

from surefoot.client import notebook
from surefoot.client.api import Client
from surefoot.client.calls import require_cloudpickle
from surefoot.client.objects.files import File, new_file
from surefoot.client.objects.names import plain_name
from surefoot.client.objects.stored_files import Stored
from surefoot.client.progress import progress_display
from surefoot.client.retry import run_again
from surefoot.client.selection import Selection
from surefoot.client.wait import BatchWaiter
from surefoot.errors import BadInput, SurefootError
from surefoot.protocol.selection import SelectionQuery
from surefoot.protocol.states import Action
from surefoot.protocol.views import JobView, Status, Why
from surefoot.spec import paths

_POLL_SECONDS = 2.0
_PROGRESS_SECONDS = 0.5


class Handle:
    """A submitted batch, which you can inspect, wait for, cancel or run again.

    `Handle(12)` refers to a batch that was submitted elsewhere. In the methods, `part` selects a
    group, a step or a job, such as "align/7".

    Example:
        handle = surefoot.Handle(12)
        if handle.wait().state != "succeeded":
            print(handle.why().message)
    """

    def __init__(self, id: int) -> None:
        self.id = id
        self._client = Client()
        self._first_status: Status | None = None

    def _identity(self) -> Status:
        """Return the status that identifies this handle's batch.

        The handle stays tied to the first batch that it finds with its number.
        """
        if self._first_status is None:
            self._first_status = self._client.wait(str(self.id), 0)
        return self._first_status

    def _follow(self) -> Client:
        return self._client.following(self._identity())

    def __repr__(self) -> str:
        return f"surefoot.Handle({self.id})"

    def _repr_html_(self) -> str:
        try:
            return notebook.status_table(self.status())
        except SurefootError as error:
            return notebook.paragraph(f"{self!r}: {error}")

    def status(self) -> Status:
        """Return the batch's state, and how many of its jobs are in each state.

        Example:
            print(handle.status().counts.running)
        """
        return self._follow().status(str(self.id))

    def wait(self, timeout: float | None = None, *, progress: bool | None = None) -> Status:
        """Wait until every job has ended and the outputs are published, and return the status.

        Raise TimeoutError if that takes more than `timeout` seconds. A notebook shows a progress
        bar, unless `progress` is False. Elsewhere, True shows one on stderr.

        Example:
            assert handle.wait(progress=True).state == "succeeded"
        """
        waiter = BatchWaiter(self._follow(), self._follow().wait(str(self.id), 0))
        with progress_display(progress) as show:
            every = _PROGRESS_SECONDS if show else _POLL_SECONDS
            last = waiter.wait(every, timeout, show or (lambda _: None))
        if last.is_live:
            raise TimeoutError(f"batch {self.id} has not ended after {timeout} seconds")
        status = self.status()
        status.notes += waiter.notes(status)
        return status

    def jobs(self, step: str | None = None, *, state: str | None = None) -> list[JobView]:
        """List the jobs of the batch or of one step, perhaps only those in one state.

        Example:
            failed = [job.id for job in handle.jobs("align", state="failed")]
        """
        return list(self._follow().jobs(self._address(step), state))

    def file(self, job: str, name: str) -> File:
        """Return a file or directory that a job makes, so that you can read or download it.

        `name` is the name that was given to `Job.file`, or the path of a step's output.

        Example:
            print(surefoot.Handle(12).file("fit/3", "score").read_text())
        """

        def choose(outputs: Sequence[str]) -> str | None:
            if any(paths.is_within(name, each.rstrip("/")) for each in outputs):
                return name
            chosen = (each for each in outputs if paths.is_chosen(f"/{each}"))
            names = {each.split("/", 2)[2].rstrip("/"): each for each in chosen}
            return names.get(plain_name(name))

        return new_file(Stored(self._follow(), self._address(job), name, choose))

    def result(self, part: str, timeout: float | None = None) -> Any:
        """Wait for one function call, and return its value or raise its exception.

        `part` is a job such as "fit/3", or a step that has only one job.

        Example:
            print(surefoot.Handle(12).result("pick"))
        """
        return self._values(part, timeout, is_single=True)[0]

    def results(self, part: str, timeout: float | None = None) -> list[Any]:
        """Wait for the function calls of a step or a group, and return their values in order.

        Example:
            losses = [fit["loss"] for fit in surefoot.Handle(12).results("fit")]
        """
        return self._values(part, timeout, is_single=False)

    def _values(self, part: str, timeout: float | None, is_single: bool) -> list[Any]:
        require_cloudpickle("A call's result")
        from surefoot.client.calls.results import calls_at, values_of

        address = self._address(part)
        wanted = calls_at(self._follow(), address)
        if is_single and (count := sum(map(len, wanted.values()))) > 1:
            raise BadInput(
                f'{address} has {count:,} jobs. Name one, such as "{next(iter(wanted))}/1", or use '
                "results()."
            )
        return values_of(self._follow(), self.id, wanted, timeout)

    def why(self, part: str | None = None) -> Why:
        """Explain the state of the batch, or of a group, step or job such as "align/7".

        Example:
            print(handle.why("align/7").message)
        """
        return self._follow().why(self._address(part))

    def cancel(self, part: str | None = None) -> Status:
        """Stop the running jobs, and cancel those that have not started.

        Example:
            handle.cancel("align")
        """
        return self._follow().control(Action.CANCEL, self._address(part)).status

    def omit(self, part: str | None = None) -> Status:
        """Stop jobs that are not needed. They do not make the batch fail.

        Example:
            handle.omit("fit/3")
        """
        return self._follow().control(Action.OMIT, self._address(part)).status

    def resume(self, part: str | None = None) -> Status:
        """Let paused jobs start.

        Example:
            batch.submit(paused=True).resume()
        """
        return self._follow().control(Action.RESUME, self._address(part)).status

    def retry(
        self, part: str | None = None, *, state: str | None = None, running: bool = False
    ) -> Status:
        """Run again the jobs that did not succeed, or only those in one state, such as "failed".

        With `running`, kill the running jobs instead, and queue them again.

        Example:
            handle.retry(state="failed")
            handle.wait()
        """
        if state is None and not running:
            return self._run_again(Action.RETRY, part)
        action = Action.REQUEUE if running else Action.RETRY
        query = SelectionQuery(addresses=self._address(part), state=state)
        selection = Selection(self._follow(), query)
        for batch in selection.preview(action).batches:
            for warning in selection.act(action, batch).warnings:
                warnings.warn(warning, stacklevel=2)
        return self._follow().wait(self._address(part), 0)

    def redo(self, part: str | None = None) -> Status:
        """Run jobs again although they succeeded, and replace their results in the cache.

        Example:
            handle.redo("render/7")
        """
        return self._run_again(Action.REDO, part)

    def move(self, project: str) -> Status:
        """Move the batch to another project, with its outputs, cache entries and costs.

        Example:
            handle.move("default")
        """
        for warning in self._follow().move(str(self.id), project).warnings:
            warnings.warn(warning, stacklevel=2)
        return self.status()

    def _run_again(self, action: Action, part: str | None) -> Status:
        result = run_again(self._follow(), action, self._address(part))
        for warning in result.warnings:
            warnings.warn(warning, stacklevel=3)
        return result.status

    def _address(self, part: str | None) -> str:
        return f"{self.id}/{part}" if part else str(self.id)
