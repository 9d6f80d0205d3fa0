"""Run joblib's tasks as the calls of an `Executor`, with one call for each bundle of tasks.

joblib calls such a bundle a batch. Nothing that is sent to a node may refer to this module, because
a node's Python need not have Surefoot.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial
from math import ceil
from typing import Any

from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from surefoot.bridges.futures.call_futures import CallFuture
from surefoot.bridges.futures.executors import Executor
from surefoot.client.calls.pickled import name_of
from surefoot.client.slots import count_slots, demand_of
from surefoot.errors import BadInput, JobFailed, SurefootError

_JOBLIBS_OWN_KEYS = {"context", "max_nbytes", "mmap_mode", "prefer", "require", "temp_folder"}
_Settings = Mapping[str, Any]


class SurefootBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """The backend that `parallel_config` makes, or the copy of it that serves one `Parallel`."""

    default_n_jobs = -1  # Whoever chooses this backend wants work to leave this process.
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.parallel: Any = None
        self._lock = threading.RLock()
        self._is_stopped = False
        self._unfinished: set[Future[Any]] = set()
        self._shared: list[object] | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        if n_jobs == 0:
            raise ValueError("n_jobs must not be 0. Use -1 for all of Surefoot's slots.")
        if self.nesting_level and "SUREFOOT_JOB" in os.environ:
            return 1  # Tasks that waited for other tasks could take every slot, and never end.
        # Told that there is one worker, joblib would run the tasks in this process.
        return n_jobs if n_jobs > 0 else max(self._workers(n_jobs), 2)

    def _workers(self, n_jobs: int) -> int:
        return n_jobs if n_jobs > 0 else max(count_slots(self.backend_kwargs) + 1 + n_jobs, 1)

    def configure(self, n_jobs: int, parallel: Any, verbose: int = 0, **options: Any) -> int:
        if self.parallel is not parallel:
            # One `parallel_config` may serve several loops at once, and joblib does not say which
            # of them it aborts.
            given = {key: value for key, value in options.items() if key not in _JOBLIBS_OWN_KEYS}
            own = SurefootBackend(
                nesting_level=self.nesting_level,
                inner_max_num_threads=self.inner_max_num_threads,
                **(self.backend_kwargs | given),
            )
            own.parallel = parallel
            raise FallbackToBackend(own)
        if (count := self.effective_n_jobs(n_jobs)) == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        self._settings = self._with_defaults(None if n_jobs == -1 else self._workers(n_jobs))
        return count

    def _with_defaults(self, max_workers: int | None) -> _Settings:
        given: dict[str, Any] = self.backend_kwargs
        if limit := given.keys() & {"max_workers", "max_parallel"}:
            raise BadInput(f"{min(limit)} is not a setting of the joblib backend. Use n_jobs.")
        env = {"LOKY_MAX_CPU_COUNT": str(self._cpus())}  # This is what a nested n_jobs=-1 means.
        if threads := self.inner_max_num_threads:
            env |= dict.fromkeys(self.MAX_NUM_THREADS_VARS, str(threads))
        # Stating `cpus` limits the threads of BLAS, and any initializer makes workers reusable.
        defaults = {"name": "joblib", "cpus": 1, "initializer": tuple, "max_workers": max_workers}
        return defaults | given | {"env": {**env, **given.get("env", {})}}

    def _cpus(self) -> int:
        return ceil(demand_of(self.backend_kwargs).millicpus / 1000)

    def get_nested_backend(self) -> Any:
        if self._cpus() == 1:
            return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None
        return super().get_nested_backend()

    def start_call(self) -> None:
        self._executor = _executor_for(_Key(self._settings))
        self._is_stopped = False
        if threading.current_thread() is threading.main_thread():
            _of_main_thread.add(self)

    def submit(self, func: Any, callback: Callable[[Future[Any]], None]) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._is_stopped:
                return future
            function, args, kwargs = func.items[0]
            shared = self._still_shared([*args, *kwargs.values()])
            try:
                future = self._executor.submit(_runner(name_of(function)), *shared, func)
            except Exception as error:
                # This may be a callback of an earlier future, where nobody would see the error.
                future.set_exception(error)
            self._unfinished.add(future)
        future.add_done_callback(partial(self._on_done, callback))
        return future

    def _still_shared(self, arguments: list[object]) -> list[object]:
        """Return the arguments that every bundle has had so far.

        They are passed before the bundle, so that each has the same pickle in every call, and is
        stored once. Inside the bundle, that would be true only of the buffers of large arrays.
        """
        if self._shared is None:
            self._shared = [each for each in arguments if hasattr(each, "__len__")]
        present = set(map(id, arguments))
        self._shared = [each for each in self._shared if id(each) in present]
        return self._shared

    def _on_done(self, callback: Callable[[Future[Any]], None], future: Future[Any]) -> None:
        """Tell joblib that a task has ended, unless the task's loop was aborted.

        When a `Parallel` is used again, joblib briefly takes an old task's failure for the new
        loop's, and the new loop then returns an empty list. Its lock keeps that loop from starting.
        """
        with self.parallel._lock:
            if future in self._unfinished:
                self._unfinished.discard(future)
                callback(future)

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        try:
            return out.result()
        except SurefootError as error:
            if not isinstance(error, JobFailed):
                _executor_for.cache_clear()  # Its batch may be gone, or full.
            raise

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Cancel this loop's calls, even those that are running. Other loops share the batch."""
        with self._lock:
            self._is_stopped = True
            futures, self._unfinished = self._unfinished.copy(), set()
        calls = [each for each in futures if isinstance(each, CallFuture)]
        calls.sort(key=lambda call: -call.number)
        places = [call.place for call in calls if not call.cancel() and not call.done()]
        batch = self._executor._session.batch
        with suppress(SurefootError):  # It would hide the exception that ended the loop.
            batch.cancel_jobs([f"{batch.id}/{step}/{at + 1}" for step, at in filter(None, places)])

    def stop_call(self) -> None:
        _of_main_thread.discard(self)
        self._shared = None

    def terminate(self) -> None:
        self.reset_batch_stats()


def _runner(name: str) -> Callable[..., Any]:
    """Make a function that is pickled whole, and that gives its name to the step."""

    def run(*arguments):  # type: ignore[no-untyped-def]
        return arguments[-1]()

    run.__name__ = name
    return run


class _Key:
    """Settings, with all that an executor takes from this process when it is made."""

    def __init__(self, settings: _Settings) -> None:
        self.settings = settings
        # Arguments are told apart by identity, because the `repr` of an array leaves parts out.
        initializer = [settings["initializer"], *settings.get("initargs", ())]
        others = sorted(pair for pair in settings.items() if pair[0] != "initargs")
        surroundings = os.getpid(), os.getcwd(), sys.path, sorted(os.environ.items())
        self._text = repr((others, [*map(id, initializer)], surroundings))

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and other._text == self._text


@lru_cache(16)
def _executor_for(key: _Key) -> Executor:
    """Share a batch between loops, since workers are reused only within a batch.

    An executor without calls has no threads, so it needs no shutdown.
    """
    return Executor(**key.settings)


_of_main_thread: set[SurefootBackend] = set()


def _abort_unread_generators() -> None:
    """Python waits for an executor's threads, which would go on to run all the remaining tasks."""
    for backend in list(_of_main_thread):
        backend.abort_everything()


# `atexit` runs its functions only after that wait. A thread may import this during the wait.
with suppress(RuntimeError):
    threading._register_atexit(_abort_unread_generators)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_of_main_thread.clear)
