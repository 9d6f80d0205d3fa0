"""The public Python API: describe a batch with the keys of a workflow file, and follow it."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Unpack

from surefoot.client.api import Client
from surefoot.client.retry import run_again
from surefoot.client.submission import Draft, SubmitOptions, project_directory, root_and_name
from surefoot.client.wait import BatchWaiter
from surefoot.errors import BadInput
from surefoot.protocol.states import Action
from surefoot.protocol.views import JobView, Status, Why
from surefoot.spec.located_tree import LocatedValue, Place, Problems, from_python
from surefoot.spec.text import quoted
from surefoot.spec.word_lists import joined_with_commas
from surefoot.spec.workflow.overrides import RunChoices
from surefoot.spec.workflow.reader import read_workflow
from surefoot.spec.workflow.schema import BatchKeys, Conditions, StepKeys, Value
from surefoot.spec.yaml_file import load_yaml

_POLL_SECONDS = 2.0


def _caller() -> Place:
    frame = sys._getframe(2)
    return Place(frame.f_code.co_filename, frame.f_lineno)


class Handle:
    """A submitted batch, which you can inspect, wait for, cancel or run again.

    `Handle(12)` refers to a batch that was submitted elsewhere. In the methods, `part` selects a
    group, a step or a job, such as "align/7".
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

    def status(self) -> Status:
        return self._follow().status(str(self.id))

    def wait(self, timeout: float | None = None) -> Status:
        """Wait until every job has ended and the outputs are published, and return the status.

        Raise TimeoutError if that takes more than `timeout` seconds.
        """
        waiter = BatchWaiter(self._follow(), self._follow().wait(str(self.id), 0))
        if waiter.wait(_POLL_SECONDS, timeout, lambda _: None).is_live:
            raise TimeoutError(f"batch {self.id} has not ended after {timeout} seconds")
        status = self.status()
        status.notes += waiter.notes(status)
        return status

    def jobs(self, step: str | None = None, *, state: str | None = None) -> list[JobView]:
        return list(self._follow().jobs(self._address(step), state))

    def why(self, part: str | None = None) -> Why:
        """Explain the state of the batch, or of a group, step or job such as "align/7"."""
        return self._follow().why(self._address(part))

    def cancel(self, part: str | None = None) -> Status:
        return self._follow().control(Action.CANCEL, self._address(part)).status

    def omit(self, part: str | None = None) -> Status:
        """Stop jobs that are not needed. They do not make the batch fail."""
        return self._follow().control(Action.OMIT, self._address(part)).status

    def resume(self, part: str | None = None) -> Status:
        return self._follow().control(Action.RESUME, self._address(part)).status

    def retry(self, part: str | None = None) -> Status:
        return self._run_again(Action.RETRY, part)

    def redo(self, part: str | None = None) -> Status:
        return self._run_again(Action.REDO, part)

    def _run_again(self, action: Action, part: str | None) -> Status:
        result = run_again(self._follow(), action, self._address(part))
        for warning in result.warnings:
            warnings.warn(warning, stacklevel=3)
        return result.status

    def _address(self, part: str | None) -> str:
        return f"{self.id}/{part}" if part else str(self.id)


class Batch:
    """A workflow that you build in Python and then submit.

    Its paths are relative to `directory`, which is the current directory by default.
    """

    def __init__(
        self, name: str, *, directory: str | os.PathLike[str] = ".", **keys: Unpack[BatchKeys]
    ) -> None:
        self._place = _caller()
        try:
            self._root = self._folder = project_directory(os.fspath(directory))
        except BadInput as error:
            raise BadInput(f"{self._place}: {error}") from None
        self._keys = from_python({"name": name, **keys}, self._place).mapping()
        self._steps: dict[str, LocatedValue] = {}

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, directory: str | os.PathLike[str] | None = None
    ) -> "Batch":
        """Read a workflow file into a batch, to which you can add more steps.

        Its paths are relative to `directory`, which is the file's own directory by default.
        """
        document = load_yaml(os.fspath(path))
        root, name = root_and_name(os.fspath(path))
        batch = cls(name, directory=root if directory is None else directory)
        batch._place, batch._folder = document.place, root
        batch._keys |= document.mapping()
        batch._steps = batch._keys["steps"].mapping() if "steps" in batch._keys else {}
        return batch

    def step(self, name: str, **keys: Unpack[StepKeys]) -> None:
        """Add a step. `submit` checks the steps, and reports all their problems together."""
        self._add(name, keys, _caller())

    def use(
        self,
        name: str,
        module: str | os.PathLike[str],
        params: Mapping[str, Value | Sequence[Value]] | None = None,
        **keys: Unpack[Conditions],
    ) -> None:
        """Add the steps of another workflow file, as the group `name`."""
        self._add(name, {"use": module, "with": params, **keys}, _caller())

    def _add(self, name: str, keys: Mapping[str, object], place: Place) -> None:
        if name in self._steps:
            raise BadInput(
                f"{place}: a step named {quoted(name)} was already added at "
                f"{self._steps[name].place}."
            )
        self._steps[name] = from_python(keys, place)

    def submit(
        self,
        steps: Sequence[str] = (),
        *,
        params: Mapping[str, Value | os.PathLike[str] | Sequence[Value]] | None = None,
        project: str | None = None,
        key: str | None = None,
        after: Sequence[Handle | int] | Handle | int = (),
        into: Handle | int | None = None,
        cache: bool = True,
        webhook: str | None = None,
        profile: Sequence[str] | str = (),
        paused: bool = False,
    ) -> Handle:
        """Submit the named steps and the steps they need, or all steps if none is named.

        If this raises `BadInput`, nothing was submitted.
        """
        given = {
            name: each.value
            if isinstance(each.value, str)
            else joined_with_commas(one.text() for one in each.listed())
            for name, each in from_python(params or {}, _caller()).mapping().items()
        }
        document = LocatedValue(
            self._keys | {"steps": LocatedValue(dict(self._steps), self._place)}, self._place
        )
        problems = Problems()
        choices = RunChoices(self._folder, [profile] if isinstance(profile, str) else profile)
        workflow = read_workflow(document, self._root, "workflow", given, {}, problems, choices)
        earlier = after if isinstance(after, Sequence) else [after]
        client = Client()
        for batch in (*earlier, into):
            if isinstance(batch, Handle):
                client = client.following(batch._identity())
        options = SubmitOptions(
            steps=[steps] if isinstance(steps, str) else steps,
            project=project,
            key=key,
            after=list(_ids(earlier)),
            into=next(_ids([] if into is None else [into]), None),
            use_cache=cache,
            webhook=webhook,
            paused=paused,
        )
        draft = Draft(client, workflow, options, problems)
        for warning in draft.warnings():
            warnings.warn(warning, stacklevel=2)
        status = draft.submit().status
        handle = Handle(status.id)
        handle._first_status = status
        return handle


def _ids(batches: Sequence[Handle | int]) -> Iterator[str]:
    return (str(each.id if isinstance(each, Handle) else each) for each in batches)
