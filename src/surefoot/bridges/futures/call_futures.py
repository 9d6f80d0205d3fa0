"""The future of one call, with what the executor must know about that call."""

from collections.abc import Callable
from concurrent.futures import Future
from itertools import count
from typing import Any, NamedTuple, TypeVar

from surefoot.client.calls.pickled import PickledCall

T = TypeVar("T")
_numbers = count()


class Unfetched(NamedTuple):
    """A large value that is still in the store, because perhaps only other calls need it."""

    fetch: Callable[[], Any]


class CallFuture(Future[T]):
    """A standard future that can also be an argument of a later call."""

    def __init__(
        self, owner: object, call: PickledCall, on_cancel: Callable[["CallFuture[T]"], None]
    ) -> None:
        super().__init__()
        self.owner = owner
        self.number = next(_numbers)
        self.call: PickledCall | None = call
        """The pickles, until the server has them."""
        self.takes: list[CallFuture[Any]] = call.values
        self.place: tuple[str, int] | None = None
        """The step and the position of its job, once the call is being sent."""
        self.is_an_argument = False
        self.has_ended = False
        """True if there is no job left to cancel."""
        self._on_cancel = on_cancel
        self._is_notified = False

    def cancel(self) -> bool:
        is_new = not self.cancelled()
        if not super().cancel():
            return False
        if is_new and not self.has_ended:
            self._on_cancel(self)
        return True

    def result(self, timeout: float | None = None) -> T:
        try:
            value = super().result(timeout)
            if isinstance(value, Unfetched):
                value = self._result = value.fetch()
            return value
        finally:
            del self  # An exception's traceback would otherwise form a cycle with this future.

    def begin(self) -> bool:
        """Mark the future as running. If it was cancelled, tell its waiters and return False."""
        with self._condition:
            if self._is_notified:
                return self.running()
            self._is_notified = True
            return self.set_running_or_notify_cancel()

    def succeed(self, value: Any) -> None:
        self.takes = []
        if self.begin():
            self.set_result(value)

    def fail(self, error: BaseException) -> None:
        self.takes, self.call = [], None
        if self.begin():
            self.set_exception(error)

    def inherit_failure(self) -> bool:
        """End this future in the same way as an argument that has failed, if there is one."""
        for argument in self.takes:
            if argument.cancelled():
                self.cancel()
                self.begin()
                return True
            if argument.done() and (error := argument.exception()):
                self.fail(error)
                return True
        return False
