"""A `concurrent.futures.Executor` whose calls are the jobs of one batch."""

import concurrent.futures
import os
import pickle
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from itertools import islice
from types import TracebackType
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, Unpack

from msgspec.structs import replace

from surefoot.bridges.open_batches import OpenBatch, format_why
from surefoot.client.files import FileClient
from surefoot.client.submission import current_directory, process_context
from surefoot.errors import BadInput, JobFailed, SurefootError, Unavailable
from surefoot.protocol.states import JobState
from surefoot.protocol.views import JobView
from surefoot.spec.batch import Publish
from surefoot.spec.located_tree import Place, Problems, from_python
from surefoot.spec.placeholders import PlaceholderParser
from surefoot.spec.text import suggestion
from surefoot.spec.workflow.reader import read_workflow
from surefoot.spec.workflow.schema import Defaults

try:
    import cloudpickle

    from surefoot.bridges.futures import serialize
except ImportError:
    _HAS_EXTRA = False
else:
    _HAS_EXTRA = True

P = ParamSpec("P")
T = TypeVar("T")
_GATHER_SECONDS = 0.01


class _Job(NamedTuple):
    future: Future[Any]
    calls: bytes
    is_chunk: bool


class Executor(concurrent.futures.Executor):
    """Runs Python function calls as Surefoot jobs, through the `concurrent.futures` interface.

    `settings` takes the same keys as a workflow's `defaults`. `python` is the interpreter to run on
    the nodes.
    """

    def __init__(
        self,
        name: str = "futures",
        *,
        project: str | None = None,
        python: str | None = None,
        **settings: Unpack[Defaults],
    ) -> None:
        if not _HAS_EXTRA:
            raise Unavailable(
                "Executor needs the optional package cloudpickle. To install it: pip install "
                "'.[futures]'"
            )
        keys: dict[str, Any] = dict(settings)
        advice = "To limit how many calls run at once, pass max_parallel."
        if "max_workers" in keys:
            raise BadInput(f"an Executor has no max_workers. {advice}")
        if not isinstance(name, str):
            raise BadInput(
                f"an Executor's first argument is the batch's name, and not {name!r}. {advice}"
            )
        if unknown := keys.keys() - Defaults.__annotations__.keys():
            hint = suggestion(min(unknown), Defaults.__annotations__)
            raise BadInput(f"{min(unknown)} is not a setting of an Executor. {hint}")
        of_batch = {key: keys.pop(key, None) for key in ("max_parallel", "max_failures")}
        has_own_python = keys.get("image") or keys.get("conda")
        program = python or ("python3" if has_own_python else sys.executable)
        keys["run"] = [PlaceholderParser(["i"]).literal(program)]
        written = from_python({**of_batch, "steps": {"calls": keys}}, Place("Executor"))
        directory, problems = current_directory(), Problems()
        workflow = read_workflow(written, directory, name, {}, {}, problems)
        problems.raise_any()
        # Results are fetched and never published, so use a destination that no other batch has.
        nowhere = Publish(f"/nonexistent/futures-{os.urandom(8).hex()}")
        context = replace(process_context(directory), publish=nowhere, client_publishes=True)
        self._batch = OpenBatch(name, context, project, workflow.groups.get(""))
        self._template = workflow.steps[0].spec
        search = [os.path.join(directory, each) for each in sys.path]
        self._pickled_paths = pickle.dumps((directory, search))
        self._lock = threading.Lock()
        self._unsent: defaultdict[tuple[str, bytes, object], list[_Job]] = defaultdict(list)
        self._sent: dict[str, _Job] = {}
        # Unlike `Thread.join`, waiting on an event can be resumed after Ctrl-C.
        self._idle = threading.Event()
        self._idle.set()
        self._warned: set[str] = set()
        self._is_shut = self._is_abandoned = False

    @property
    def batch(self) -> int | None:
        """The batch's number, once its first calls have been submitted."""
        return self._batch.id

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        job = _Job(Future(), cloudpickle.dumps([(args, kwargs)]), is_chunk=False)
        self._enqueue(fn, [job], None)
        return job.future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Call `fn` for each item, as one step with a job for every `chunksize` calls."""
        if chunksize < 1:
            raise ValueError(f"chunksize must be at least 1, and not {chunksize}.")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls = ((args, dict[str, Any]()) for args in zip(*iterables, strict=False))
        chunks = iter(lambda: list(islice(calls, chunksize)), [])
        jobs = [_Job(Future(), cloudpickle.dumps(chunk), is_chunk=True) for chunk in chunks]
        self._enqueue(fn, jobs, object())
        return _in_order([job.future for job in reversed(jobs)], deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut = True
            jobs = [*self._sent.values(), *(job for each in self._unsent.values() for job in each)]
        if cancel_futures:
            for job in jobs:
                job.future.cancel()
        if wait:
            self._idle.wait()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> Literal[False]:
        """Wait for the calls to end. Ctrl-C cancels the batch, as it does for `surefoot run`."""
        try:
            self._is_abandoned = isinstance(error, KeyboardInterrupt)
            self.shutdown(cancel_futures=self._is_abandoned)
        except KeyboardInterrupt:
            self._is_abandoned = True
            self.shutdown(cancel_futures=True)
            raise
        return False

    def _enqueue(self, fn: Callable[..., Any], jobs: list[_Job], step: object) -> None:
        kind = getattr(fn, "__name__", type(fn).__name__).strip("<>")
        function = self._pickled_paths + cloudpickle.dumps(fn)
        with self._lock:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if jobs:
                self._unsent[kind, function, step] += jobs
            if jobs and self._idle.is_set():
                self._idle.clear()
                # The thread is not a daemon, so the program exits only after its futures are done.
                threading.Thread(target=self._serve, name="surefoot", daemon=False).start()

    def _serve(self) -> None:
        time.sleep(_GATHER_SECONDS)  # Let calls from a loop gather, so that they form few steps.
        while True:
            try:
                self._send()
                self._follow()
            except Exception as error:
                with self._lock:
                    lost, self._sent = self._sent, {}
                for job in lost.values():
                    _fail(job.future, error)
            with self._lock:
                if not self._unsent and not self._sent:
                    self._idle.set()
                    return
            time.sleep(self._batch.rest_seconds)

    def _send(self) -> None:
        with self._lock:
            groups = {key: list(jobs) for key, jobs in self._unsent.items()}
        shipment, named = serialize.Shipment(self._batch, self._template), dict[str, _Job]()
        for (kind, function, _), jobs in groups.items():
            name = shipment.add(kind, function, [job.calls for job in jobs])
            named |= {f"{name}/{n}": job._replace(calls=b"") for n, job in enumerate(jobs, 1)}
        try:
            if named:
                shipment.send()
        except (SurefootError, OSError) as error:
            for job in named.values():
                _fail(job.future, error)
            named = {}
        with self._lock:
            self._sent |= {f"{self._batch.id}/{name}": job for name, job in named.items()}
            for key, jobs in groups.items():
                if rest := self._unsent.pop(key)[len(jobs) :]:
                    self._unsent[key] = rest

    def _follow(self) -> None:
        self._cancel_unwanted()
        for view in self._batch.changed_jobs():
            job = self._sent.get(view.id)
            if job and view.state is not JobState.RUNNING:
                self._end(job, view)
                with self._lock:
                    del self._sent[view.id]
            elif job and not job.future.running() and not _begin(job.future):
                self._forget([view.id])
        for obstacle in self._batch.obstacles:
            if obstacle.message not in self._warned:
                self._warned.add(obstacle.message)
                warnings.warn(format_why(obstacle), stacklevel=1)
        if self._batch.id and not self._sent:
            with suppress(BadInput):
                FileClient(self._batch.client).note_published(self._batch.id)

    def _cancel_unwanted(self) -> None:
        if self._is_abandoned:
            self._batch.cancel()
        unwanted = [address for address, job in self._sent.items() if job.future.cancelled()]
        for address in unwanted:
            self._sent[address].future.set_running_or_notify_cancel()
        self._forget(unwanted)

    def _forget(self, addresses: list[str]) -> None:
        with self._lock:
            for address in addresses:
                del self._sent[address]
        self._batch.cancel_jobs(addresses)

    def _end(self, job: _Job, view: JobView) -> None:
        if view.state is JobState.FAILED:
            _fail(job.future, serialize.failure_of(self._batch, view))
        elif view.state is not JobState.SUCCEEDED:
            job.future.cancel()
            _fail(job.future, CancelledError(f"{view.id} was {view.state}."))
        else:
            try:
                data = serialize.results_of(self._batch, view)
            except JobFailed as error:
                _fail(job.future, error)
                return
            try:
                values = pickle.loads(data)
            except Exception as error:
                _fail(job.future, error)
            else:
                if _begin(job.future):
                    job.future.set_result(values if job.is_chunk else values[0])


def _begin(future: Future[Any]) -> bool:
    """Mark a future as running. If it was cancelled, notify its waiters and return False."""
    return future.running() or future.set_running_or_notify_cancel()


def _fail(future: Future[Any], error: BaseException) -> None:
    if _begin(future):
        future.set_exception(error)


def _in_order(backwards: list[Future[list[T]]], deadline: float | None) -> Iterator[T]:
    try:
        while backwards:
            values = backwards[-1].result(None if deadline is None else deadline - time.monotonic())
            backwards.pop()
            yield from values
    finally:
        for future in backwards:
            future.cancel()
