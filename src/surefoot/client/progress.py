"""Show a batch's progress while Python waits for it, in a notebook or on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from surefoot.client import notebook
from surefoot.protocol.views import Status

_BAR_CHARACTERS = 20


@contextmanager
def progress_display(is_wanted: bool | None) -> Iterator[Callable[[Status], None] | None]:
    """Yield a function that shows a status, if any is wanted. By default only a notebook is."""
    if is_wanted is not False and _is_in_notebook():
        yield _NotebookBar().show
    elif is_wanted:
        bar = _TextBar()
        try:
            yield bar.show
        finally:
            bar.end()
    else:
        yield None


def _is_in_notebook() -> bool:
    """IPython in a terminal has no kernel, and cannot update what it has displayed."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def _done(status: Status) -> int:
    return status.total - status.counts.unfinished


def _in_words(status: Status) -> str:
    counts = status.counts
    numbers = {"running": counts.running, "cached": status.cached, "failed": counts.failed}
    numbers |= {"skipped": counts.skipped, "cancelled": counts.cancelled}
    parts = [f"{number:,} {name}" for name, number in numbers.items() if number]
    done = f"batch {status.address} {status.shown_state}: {_done(status):,}/{status.total:,}"
    return ", ".join((done, *parts))


class _NotebookBar:
    def __init__(self) -> None:
        self._display: Any = None
        self._shown = ""

    def show(self, status: Status) -> None:
        text = _in_words(status)
        html = notebook.progress_bar(_done(status), status.total, text)
        html += "".join(notebook.paragraph(each.message) for each in status.obstacles)
        data = {"text/html": html, "text/plain": text}
        if not self._display:
            display = import_module("IPython.display").display
            self._display = display(data, raw=True, display_id=True)
        elif html != self._shown:
            self._display.update(data, raw=True)
        self._shown = html


class _TextBar:
    """One line that is redrawn on a terminal. A file gets a line for each tenth of the jobs."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._shown: object = None

    def show(self, status: Status) -> None:
        share = _done(status) / max(status.total, 1)
        line = f"[{'#' * int(share * _BAR_CHARACTERS):-<{_BAR_CHARACTERS}}] {_in_words(status)}"
        news = line if self._is_terminal else (int(share * 10), status.state)
        if news != self._shown:
            self._shown = news
            sys.stderr.write(f"\r{line}\x1b[K" if self._is_terminal else f"{line}\n")
            sys.stderr.flush()

    def end(self) -> None:
        if self._is_terminal and self._shown:
            print(file=sys.stderr)
