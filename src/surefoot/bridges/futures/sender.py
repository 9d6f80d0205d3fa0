"""Send an executor's calls to the server, in the order in which they were made."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from surefoot.bridges.futures.call_futures import CallFuture
from surefoot.bridges.futures.follower import Follower
from surefoot.bridges.open_batches import NewStep, OpenBatch
from surefoot.client.calls.pages import PlacedCall, pages_of, uploads_of
from surefoot.client.calls.pieces import LargePiece
from surefoot.errors import JobFailed, NotStored
from surefoot.protocol import codec
from surefoot.protocol.calls import AddedCalls, CallNews
from surefoot.spec.batch import StepSpec
from surefoot.spec.calls import CALLS_PER_PAGE, CallPage
from surefoot.transport.transfers import Transfers

T = TypeVar("T")
_CALLS_PER_REQUEST, _BYTES_PER_REQUEST = 1024, 8 << 20
_LONE_CALL_SECONDS = 0.02
"""How long the request for a lone call waits for its result, which saves a second request."""


class Kind(NamedTuple):
    """What the calls of one step have in common."""

    function: str
    origin: tuple[str, int]
    options: int
    """The index of the step's template."""


class Sender:
    """Sends calls and cancellations from a thread, which runs only while there are some to send.

    Calls that are made while one request is on its way go together in the next.
    """

    def __init__(self, batch: OpenBatch, follower: Follower, templates: list[StepSpec]) -> None:
        self._batch = batch
        self._follower = follower
        self._templates = templates
        self._lock = threading.Lock()
        self._unsent: deque[tuple[Kind, CallFuture[Any]]] = deque()
        self._cancelled: list[CallFuture[Any]] = []
        self._cancels_batch = False
        self._names: dict[Kind, str] = {}
        self._totals: dict[str, int] = {}
        self.idle = threading.Event()
        self.idle.set()

    def add(self, kind: Kind, future: CallFuture[Any]) -> None:
        self._follower.expect(future)
        with self._lock:
            self._unsent.append((kind, future))
            self._wake()

    def cancel(self, future: CallFuture[Any]) -> None:
        with self._lock:
            self._cancelled.append(future)
            self._wake()

    def cancel_batch(self) -> None:
        with self._lock:
            self._cancels_batch = True
            self._wake()

    def _wake(self) -> None:
        if self.idle.is_set():
            self.idle.clear()
            # The thread is not a daemon, so the program exits only after its calls are sent.
            threading.Thread(target=self._run, name="surefoot-sender", daemon=False).start()

    def _run(self) -> None:
        while True:
            with self._lock:
                cancelled, self._cancelled = self._cancelled, []
                cancels_batch, self._cancels_batch = self._cancels_batch, False
                if not (cancelled or cancels_batch or self._unsent):
                    self.idle.set()
                    return
            self._send_cancellations(cancelled, cancels_batch)
            if taken := self._take():
                self._send(taken)

    def _send_cancellations(self, futures: list[CallFuture[Any]], cancels_batch: bool) -> None:
        places = (future.place for future in futures if future.place)
        try:
            if cancels_batch:
                self._batch.cancel()
            self._batch.cancel_jobs([f"{self._batch.id}/{step}/{at + 1}" for step, at in places])
        except Exception as error:
            self._follower.fail_all(error)
        for future in futures:
            future.begin()
            self._follower.forget(future)

    def _take(self) -> list[tuple[Kind, CallFuture[Any]]]:
        """Take the calls for one request. A request that creates a step has no other calls."""
        taken: list[tuple[Kind, CallFuture[Any]]] = []
        size, most = 0, _CALLS_PER_REQUEST
        while self._unsent and len(taken) < most and size < _BYTES_PER_REQUEST:
            kind, future = self._unsent[0]
            first = taken[0][0] if taken else kind
            if kind != first and not (kind in self._names and first in self._names):
                break
            self._unsent.popleft()
            if future.call is None or future.cancelled() or future.inherit_failure():
                self._follower.forget(future)
                continue
            taken.append((kind, future))
            most = most if kind in self._names else CALLS_PER_PAGE
            pieces = (future.call.function, *future.call.arguments)
            size += sum(len(piece) for piece in pieces if not isinstance(piece, LargePiece))
            size += 32 * len(future.takes)
        return taken

    def _send(self, taken: list[tuple[Kind, CallFuture[Any]]]) -> None:
        kind = taken[0][0]
        new_name = None if kind in self._names else self._batch.new_name(kind.function)
        by_step: dict[str, list[PlacedCall]] = {}
        futures = []
        for each, future in taken:
            call, needs = future.call, [argument.place for argument in future.takes]
            # An argument may have been cancelled since its own call was taken.
            if None in needs and not future.inherit_failure():
                future.fail(JobFailed("one of the call's arguments could not be submitted."))
            if call is None or future.done():
                self._follower.forget(future)
                continue
            calls = by_step.setdefault(name := new_name or self._names[each], [])
            future.place = name, self._totals.get(name, 0) + len(calls)
            calls.append(PlacedCall(call, [need for need in needs if need]))
            futures.append(future)
        if not futures:
            return
        pages = [
            (name, page)
            for name, calls in by_step.items()
            for page in pages_of(self._totals.get(name, 0), calls)
        ]
        uploads = uploads_of(call.pickled for calls in by_step.values() for call in calls)
        self._follower.watch(futures)
        new_kind = kind if new_name else None
        try:
            news = self._with_uploads(uploads, lambda: self._post(pages, new_kind))
        except Exception as error:
            # The server may have saved the calls all the same, so the next free positions of
            # these steps are unknown. Later calls get new steps.
            self._names = {each: name for each, name in self._names.items() if name not in by_step}
            for future in futures:
                self._follower.forget(future)
                future.place = None
                future.fail(error)
            return
        if new_name:
            self._names[kind] = new_name
        self._totals |= {name: page.positions.stop for name, page in pages}
        for future in futures:
            future.call = None
        self._follower.on_sent(self._totals, news)

    def _with_uploads(self, uploads: dict[str, bytes], post: Callable[[], T]) -> T:
        transfers = Transfers(self._batch.client.connection)
        transfers.send(uploads)
        try:
            return post()
        except NotStored:  # `gc` has just removed an object that the store had before.
            transfers.send(uploads, replaces=True)
            return post()

    def _post(self, pages: list[tuple[str, CallPage]], new_kind: Kind | None) -> CallNews | None:
        if new_kind is None:
            path, body = f"/v1/calls/{self._batch.id}", codec.encode(AddedCalls(pages))
            wait = _LONE_CALL_SECONDS if self._follower.expects_one else 0
            news = self._batch.client.connection.post(path, CallNews, [body], wait=wait)
            return news if wait else None
        ((name, page),), template = pages, self._templates[new_kind.options]
        assert template.call
        call = replace(template.call, function=new_kind.function, count=len(page.calls))
        self._batch.add([NewStep(replace(template, name=name, call=call), [], {}, [], page)])
        return None
