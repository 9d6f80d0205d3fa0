"""A `concurrent.futures.Executor` whose calls are the jobs of one batch."""

import concurrent.futures
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, Unpack

from surefoot.client.calls import require_cloudpickle
from surefoot.client.calls.options import Reuse, check_count
from surefoot.errors import BadInput
from surefoot.spec.workflow.schema import Defaults

if TYPE_CHECKING:
    from surefoot.bridges.futures.session import Session

P = ParamSpec("P")
T = TypeVar("T")


class _Calls(concurrent.futures.Executor):
    """Submits calls with one set of options."""

    _session: "Session"
    _options: int

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Call `fn` in a job. A future among the arguments is replaced by its result.

        Example:
            first = pool.submit(pow, 2, 10)
            assert pool.submit(sum, [first, first]).result() == 2048
        """
        session = self._session
        return session.submit(self._options, session.pickled(self._options, fn), args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Call `fn` for each item, with a job for every `chunksize` calls.

        With `buffersize`, only that many jobs are submitted ahead of the results that you read.

        Example:
            assert list(pool.map(pow, [2, 3], [5, 2])) == [32, 9]
        """
        for name, size in (("chunksize", chunksize), ("buffersize", buffersize)):
            if size is not None and size < 1:
                raise ValueError(f"{name} must be at least 1, and not {size}.")
        deadline = None if timeout is None else time.monotonic() + timeout
        session, options = self._session, self._options
        function, calls = session.pickled(options, fn), zip(*iterables, strict=False)
        is_chunked = chunksize > 1
        chunks = iter(lambda: list(islice(calls, chunksize)), []) if is_chunked else calls
        jobs = (session.submit(options, function, each, {}, is_chunked) for each in chunks)
        futures: deque[Future[Any]] = deque()
        try:
            futures.extend(islice(jobs, buffersize))
        except BaseException:
            _cancel(futures)  # Nobody could read the results of the earlier items.
            raise
        return _in_order(futures, jobs, is_chunked, deadline)

    def options(self, *, python: str | None = None, **settings: Unpack[Defaults]) -> "_Calls":
        """Return an executor for calls with other settings. It shares this one's batch.

        Example:
            future = pool.options(gpus=1, memory="8G", retries=2).submit(score, text)
        """
        calls = _Calls()
        calls._session = self._session
        calls._options = self._session.options(self._options, {"python": python, **settings})
        return calls


class Executor(_Calls):
    """Runs Python function calls as Surefoot jobs, in place of a `ProcessPoolExecutor`.

    The first argument is the batch's name or, as for a process pool, `max_workers`. With an
    `initializer` or `max_tasks_per_child`, a worker process runs many calls. Otherwise each call
    has a process of its own. `mp_context` is accepted, and has no effect.

    `settings` takes the keys of a workflow's `defaults`, but `cache` is false by default. `python`
    is the interpreter to run on the nodes.

    Example:
        with surefoot.Executor(max_workers=8, initializer=load_model) as pool:
            vectors = list(pool.map(embed, texts))
    """

    def __init__(
        self,
        name: str | int | None = "futures",
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_workers: int | None = None,
        max_tasks_per_child: int | None = None,
        project: str | None = None,
        python: str | None = None,
        **settings: Unpack[Defaults],
    ) -> None:
        require_cloudpickle("Executor")
        from surefoot.bridges.futures.session import Session

        if not isinstance(name, str):
            if name is not None and max_workers is not None:
                raise TypeError("max_workers was given twice: as the first argument, and by name.")
            max_workers = max_workers if name is None else name
            name = "futures"
        check_count("max_workers", max_workers)
        reuse = Reuse.of(initializer, initargs, max_tasks_per_child)
        keys: dict[str, Any] = {"cache": False, "python": python, **settings}
        if max_workers and keys.setdefault("max_parallel", max_workers) != max_workers:
            raise BadInput("max_workers is another name for max_parallel. Pass only one of them.")
        self._session = Session(name, project, keys, reuse)
        self._options = 0

    @property
    def batch(self) -> int | None:
        """The batch's number, once its first calls have been submitted.

        Example:
            print(surefoot.Handle(pool.batch).status().counts)
        """
        return self._session.batch.id

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Leaving a `with` block does this too.

        Example:
            pool.shutdown(cancel_futures=True)
        """
        self._session.shut_down(wait, cancel_futures)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> Literal[False]:
        """Wait for the calls to end. Ctrl-C cancels the batch, as it does for `surefoot run`."""
        if isinstance(error, KeyboardInterrupt):
            self._session.abandon()
            return False
        try:
            self.shutdown()
        except KeyboardInterrupt:
            self._session.abandon()
            raise
        return False


def _in_order(
    futures: deque[Future[Any]],
    more: Iterator[Future[Any]],
    is_chunked: bool,
    deadline: float | None,
) -> Iterator[Any]:
    try:
        while futures:
            value = futures[0].result(None if deadline is None else deadline - time.monotonic())
            futures.popleft()
            futures.extend(islice(more, 1))
            if is_chunked:
                yield from value
            else:
                yield value
    finally:
        _cancel(futures)


def _cancel(futures: deque[Future[Any]]) -> None:
    for future in reversed(futures):
        future.cancel()
