"""What an executor shares with the executors that its `options` returns."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from msgspec.structs import replace

from surefoot.bridges.futures.call_futures import CallFuture
from surefoot.bridges.futures.follower import Follower
from surefoot.bridges.futures.sender import Kind, Sender
from surefoot.bridges.open_batches import OpenBatch
from surefoot.client.calls.options import Reuse, interpreter
from surefoot.client.calls.pickled import (
    PYTHON,
    CallPickler,
    PickledFunction,
    Role,
)
from surefoot.client.planning.planner import plan
from surefoot.client.submission import current_directory, process_context
from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.spec.batch import StepSpec
from surefoot.spec.calls import OPEN_RANGE, CallOptions
from surefoot.spec.items import Range
from surefoot.spec.located_tree import Place, Problems, from_python
from surefoot.spec.text import suggestion
from surefoot.spec.workflow.model import Workflow
from surefoot.spec.workflow.reader import read_workflow
from surefoot.spec.workflow.schema import Defaults

_OF_THE_BATCH = ("max_parallel", "max_failures")


class Session:
    """One batch of calls, with a step for each function and set of options."""

    def __init__(
        self,
        name: str,
        project: str | None,
        keys: Mapping[str, Any],
        reuse: Reuse,
    ) -> None:
        self._directory = current_directory()
        self._call = CallOptions("", PYTHON, 1, reuse.calls_per_process, is_open=True)
        self._lock = threading.Lock()
        self._is_shut = False
        own = {key: value for key, value in keys.items() if key not in _OF_THE_BATCH}
        workflow = self._read(own, {key: keys.get(key) for key in _OF_THE_BATCH})
        self._keys, self._templates = [own], [self._template(workflow, own)]
        self._known: dict[tuple[int, str], int] = {}
        self._pickler = CallPickler(self._role_of, reuse)
        context = process_context(self._directory)
        self.batch = OpenBatch(name, context, project, workflow.groups.get(""))
        self._follower = Follower(self.batch)
        self._sender = Sender(self.batch, self._follower, self._templates)

    def _read(self, keys: Mapping[str, Any], of_batch: Mapping[str, Any]) -> Workflow:
        step = {key: value for key, value in keys.items() if key != "python"}
        if unknown := step.keys() - Defaults.__annotations__.keys():
            hint = suggestion(min(unknown), [*Defaults.__annotations__, "max_workers"])
            raise BadInput(f"{min(unknown)} is not a setting of an Executor. {hint}")
        # The range defines {i}, the number of the call, for `env` and `setup`.
        step |= {"run": ["python"], "each": {"range": "1"}}
        document = {**of_batch, "steps": {"calls": step}}
        written, problems = from_python(document, Place("Executor")), Problems()
        workflow = read_workflow(written, self._directory, "calls", {}, {}, problems)
        problems.raise_any()
        return workflow

    def _template(self, workflow: Workflow, keys: Mapping[str, Any]) -> StepSpec:
        problems = Problems()
        (planned,), _ = plan(workflow, (), problems)
        if planned.spec.conda:
            from surefoot.client.conda.solving import CondaSolver  # Few executors need this.

            solver = CondaSolver(workflow, Home.from_environment(), solve_again=False)
            solver.fill_in([planned], problems, lambda _: None)
            solver.save()
        run = interpreter(planned.spec, keys.get("python"))
        return replace(planned.spec, run=run, sources=(Range(OPEN_RANGE),), call=self._call)

    def options(self, base: int, changes: Mapping[str, Any]) -> int:
        """Return the index of the options that are `base` with some changes."""
        given = {key: value for key, value in changes.items() if value is not None}
        with self._lock:
            if (key := (base, repr(given))) not in self._known:
                keys = self._keys[base] | given
                if "env" in given:
                    keys["env"] = {**self._keys[base].get("env", {}), **given["env"]}
                self._templates.append(self._template(self._read(keys, {}), keys))
                self._keys.append(keys)
                self._known[key] = len(self._keys) - 1
            return self._known[key]

    def _role_of(self, obj: object) -> Role | None:
        if not isinstance(obj, Future):
            return None
        if not isinstance(obj, CallFuture) or obj.owner is not self:
            raise BadInput(
                "a future can be an argument only in the Executor that made it. Pass its result() "
                "instead."
            )
        return Role.VALUE

    def pickled(self, options: int, function: Callable[..., Any]) -> PickledFunction:
        self._refuse_if_shut()
        return self._pickler.function(function, self._templates[options].cache)

    def submit(
        self,
        options: int,
        function: PickledFunction,
        args: Sequence[Any],
        kwargs: Mapping[str, object],
        is_chunk: bool = False,
    ) -> Future[Any]:
        call = self._pickler.call(function, args, kwargs, is_chunk)
        future: CallFuture[Any] = CallFuture(self, call, self._sender.cancel)
        for argument in future.takes:
            argument.is_an_argument = True
        with self._lock:
            self._refuse_if_shut()
            self._sender.add(Kind(function.name, function.origin, options), future)
        return future

    def _refuse_if_shut(self) -> None:
        if self._is_shut:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def shut_down(self, wait: bool, cancel_futures: bool) -> None:
        with self._lock:
            self._is_shut = True
        if cancel_futures:
            for future in self._follower.expected():
                future.cancel()
        if wait:
            self._follower.idle.wait()
            self._sender.idle.wait()

    def abandon(self) -> None:
        """Cancel every call, even those that are running."""
        self.shut_down(wait=False, cancel_futures=True)
        self._sender.cancel_batch()
        self.shut_down(wait=True, cancel_futures=False)
