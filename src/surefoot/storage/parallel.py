"""Transfer many small files at once, so that each does not wait out the last one's round trips."""

import threading
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import TypeVar

TRANSFERS_AT_ONCE = 8
_Item = TypeVar("_Item")


def for_each(work: Callable[[_Item], object], items: Iterable[_Item], at_once: int) -> None:
    """Call `work` on every item. After an error, start no more calls, and raise that error.

    Unlike an executor's `map`, this takes an item only when a thread is free for it, and its
    threads do not keep the process from exiting.
    """
    rest = iter(items)
    first = list(islice(rest, at_once))
    waiting, lock = chain(first, rest), threading.Lock()
    errors: list[BaseException] = []

    def take() -> list[_Item]:
        with lock:
            return [] if errors else list(islice(waiting, 1))

    def serve() -> None:
        try:
            while taken := take():
                work(*taken)
        except BaseException as error:
            errors.append(error)

    helpers = [threading.Thread(target=serve, daemon=True) for _ in first[1:]]
    for helper in helpers:
        helper.start()
    serve()
    if not errors or isinstance(errors[0], Exception):  # Ctrl-C does not wait for the others.
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
