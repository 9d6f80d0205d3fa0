"""Stay with a submitted batch: print its output, and cancel it on Ctrl-C or SIGTERM.

A closed terminal or pipe ends only this process. The batch goes on.
"""

import signal
import sys
from types import FrameType
from typing import NoReturn

from surefoot.cli import display, following
from surefoot.cli.main import INTERRUPTED
from surefoot.cli.progress import Progress
from surefoot.client.api import Client
from surefoot.spec.units import format_bytes
from surefoot.wire.states import Action
from surefoot.wire.views import Status


class Interrupts:
    """Turns Ctrl-C and SIGTERM into KeyboardInterrupt, but not while a submission is in doubt."""

    def __init__(self) -> None:
        self._pending = False
        self._deferring = True
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def _on_signal(self, _number: int, _frame: FrameType | None) -> None:
        if not self._deferring or self._pending:
            self._pending = False
            raise KeyboardInterrupt
        self._pending = True

    def allow(self) -> None:
        self._deferring = False
        if self._pending:
            self._on_signal(signal.SIGINT, None)


def attach(
    client: Client, status: Status, interrupts: Interrupts, keep_order: bool, as_json: bool
) -> NoReturn:
    address, progress = status.address, Progress()
    try:
        interrupts.allow()
        progress.update(status)
        if as_json:
            status = following.wait_for(client, address, progress)
        else:
            status = _print_output(client, address, progress, keep_order)
    except KeyboardInterrupt:
        client.steer(Action.CANCEL, address)
        progress.make_room()
        display.note(f"cancelling batch {address}. Ctrl-C again leaves without waiting.")
        status = following.wait_for(client, address, progress)
        following.conclude(client, status, as_json, INTERRUPTED)
    except BrokenPipeError:
        if progress.is_shown:
            progress.make_room()
            display.note(f"batch {address} goes on. To stop it: surefoot cancel {address}")
        raise
    finally:
        progress.make_room()
    following.conclude(client, status, as_json)


def _print_output(client: Client, address: str, progress: Progress, keep_order: bool) -> Status:
    seconds = following.poll_seconds(progress)
    for page in client.outputs(address, "item" if keep_order else "ended", seconds):
        for output in page.outputs:
            following.copy_log(client, output, "stdout", sys.stdout, progress)
            following.copy_log(client, output, "stderr", sys.stderr, progress)
            if output.dropped_bytes:
                progress.make_room()
                dropped = format_bytes(output.dropped_bytes)
                display.note(f"{output.job} printed more than --max-log: {dropped} was dropped.")
        progress.update(page.status)
    return page.status
