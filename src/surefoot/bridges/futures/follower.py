"""Wait for news of an executor's calls, and pass it on to their futures."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from surefoot.bridges.futures.call_futures import CallFuture, Unfetched
from surefoot.bridges.open_batches import OpenBatch
from surefoot.client.calls import outcomes
from surefoot.client.calls.results import warn_of_obstacles
from surefoot.errors import JobFailed, NotFound
from surefoot.protocol.calls import AwaitedStep, CallNews, Unsuccessful
from surefoot.protocol.states import JobState
from surefoot.spec.calls import Piece
from surefoot.spec.edges import EVERY, runs_of

_POLL_SECONDS = 1.0
_OBSTACLES_EVERY_SECONDS = 2.0
# With many calls in flight, each request should bring the news of many.
_REST_SECONDS_PER_CALL, _LONGEST_REST_SECONDS = 2e-5, 0.02


class _Step:
    """The futures of one step that wait for news."""

    def __init__(self) -> None:
        self.futures: dict[int, CallFuture[Any]] = {}
        self.running: set[int] = set()
        self._frontier = 0
        """No call at this position or after it has ended."""
        self._before_frontier: set[int] = set()

    def awaited(self) -> AwaitedStep:
        # The last range has no end, so that it covers the calls that are sent during the wait.
        runs = [(run.start, run.stop) for run in runs_of(self._before_frontier)]
        return AwaitedStep([*runs, (self._frontier, EVERY.stop)], list(self.running))

    def take_ended(self, position: int) -> CallFuture[Any] | None:
        self._before_frontier.update(range(self._frontier, position))
        self._before_frontier.discard(position)
        self._frontier = max(self._frontier, position + 1)
        self.running.discard(position)
        return self.futures.pop(position, None)


class Follower:
    """Follows calls from a thread, which runs only while some future is not done."""

    def __init__(self, batch: OpenBatch) -> None:
        self._batch = batch
        self._changed = threading.Condition()
        self._expected: set[CallFuture[Any]] = set()
        self._steps: defaultdict[str, _Step] = defaultdict(_Step)
        self._totals: Mapping[str, int] = {}
        self._replies: list[CallNews] = []
        self._step_count = 0
        self._warned: set[str] = set()
        # Unlike `Thread.join`, waiting on an event can be resumed after Ctrl-C.
        self.idle = threading.Event()
        self.idle.set()

    @property
    def expects_one(self) -> bool:
        return len(self._expected) == 1

    def expected(self) -> list[CallFuture[Any]]:
        with self._changed:
            return sorted(self._expected, key=lambda future: -future.number)

    def expect(self, future: CallFuture[Any]) -> None:
        with self._changed:
            self._expected.add(future)
            if self.idle.is_set():
                self.idle.clear()
                # The thread is not a daemon, so the program exits only after its futures are done.
                threading.Thread(target=self._run, name="surefoot-follower", daemon=False).start()

    def watch(self, futures: Iterable[CallFuture[Any]]) -> None:
        """Call this before the calls are sent, because their news may come before the reply."""
        with self._changed:
            for future in futures:
                assert future.place
                name, position = future.place
                self._steps[name].futures[position] = future

    def on_sent(self, totals: Mapping[str, int], news: CallNews | None) -> None:
        """`news` came with the reply. It is applied in this follower's thread, like all news."""
        with self._changed:
            self._totals = dict(totals)
            self._replies += [news] if news else []
            self._changed.notify()

    def forget(self, future: CallFuture[Any]) -> None:
        with self._changed:
            self._expected.discard(future)
            if future.place:
                self._steps[future.place[0]].futures.pop(future.place[1], None)
            self._changed.notify()

    def fail_all(self, error: Exception) -> None:
        """Fail the futures whose calls the server has had."""
        with self._changed:
            sent = [future for future in self._expected if future.call is None]
        for future in sent:
            future.fail(error)
            self.forget(future)

    def _run(self) -> None:
        look_at = time.monotonic() + _POLL_SECONDS
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._expected or self._has_sent_calls())
                replies, self._replies = self._replies, []
                if not self._expected:
                    self.idle.set()
                    return
                totals, waiting = self._totals, len(self._expected)
                awaited = {name: step.awaited() for name, step in self._steps.items()}
            try:
                for news in replies or [self._ask(awaited, totals)]:
                    self._apply(news)
                if self._expected and time.monotonic() >= look_at:
                    look_at = time.monotonic() + _OBSTACLES_EVERY_SECONDS
                    warn_of_obstacles(self._batch.client, str(self._batch.id), self._warned)
            except Exception as error:
                self.fail_all(error)
            if waiting > 10:
                time.sleep(min(waiting * _REST_SECONDS_PER_CALL, _LONGEST_REST_SECONDS))

    def _has_sent_calls(self) -> bool:
        return any(
            step.futures and next(iter(step.futures)) < self._totals.get(name, 0)
            for name, step in self._steps.items()
        )

    def _ask(self, awaited: dict[str, AwaitedStep], totals: Mapping[str, int]) -> CallNews:
        batch = self._batch
        assert batch.id
        # A new step ends the wait, because this request says nothing about that step's calls.
        count = max(self._step_count, len(totals))
        news = outcomes.ask_for_news(batch.client, batch.id, awaited, _POLL_SECONDS, count)
        self._step_count = news.step_count
        for name, total in totals.items():
            if name not in news.steps or news.steps[name].total < total:
                raise NotFound(
                    f"batch {batch.id} no longer has all the calls of the step {name}: the ledger "
                    "was restored from a backup that is older than those calls."
                )
        return news

    def _apply(self, news: CallNews) -> None:
        started, succeeded, unsuccessful = [], [], []
        with self._changed:
            for name, of_step in news.steps.items():
                step = self._steps[name]
                step.running.update(of_step.started)
                started += [step.futures[at] for at in of_step.started if at in step.futures]
                for position, value in of_step.values:
                    if future := step.take_ended(position):
                        succeeded.append((future, value))
                for each in of_step.unsuccessful:
                    if future := step.take_ended(each.position):
                        unsuccessful.append((future, each))
        for future in started:
            future.begin()
        for future, value in succeeded:
            self._succeed(future, value)
        # A call comes after its arguments, whose exceptions it may inherit.
        for future, each in sorted(unsuccessful, key=lambda pair: pair[0].number):
            self._fail(future, each)
        with self._changed:
            self._expected.difference_update(future for future, _ in (*succeeded, *unsuccessful))

    def _address(self, future: CallFuture[Any]) -> str:
        assert future.place
        return f"{self._batch.id}/{future.place[0]}/{future.place[1] + 1}"

    def _succeed(self, future: CallFuture[Any], piece: Piece) -> None:
        fetch = partial(outcomes.value_of, self._batch.client, self._address(future), piece)
        try:
            may_wait = future.is_an_argument and not isinstance(piece, bytes)
            value = Unfetched(fetch) if may_wait else fetch()
        except Exception as error:
            future.fail(error)
        else:
            future.succeed(value)

    def _fail(self, future: CallFuture[Any], ended: Unsuccessful) -> None:
        address = self._address(future)
        if future.takes and ended.state is not JobState.FAILED and future.inherit_failure():
            return
        is_for_an_argument = future.takes and ended.state is JobState.SKIPPED
        if ended.state is not JobState.FAILED and not is_for_an_argument:
            future.has_ended = True
            future.cancel()
            future.fail(CancelledError(f"{address} was {ended.state}."))
            return
        try:
            future.fail(outcomes.failure_of(self._batch.client, address, ended.raised))
        except Exception as error:
            future.fail(JobFailed(f"{address} failed, and the cause cannot be read: {error}"))
