"""Tell the server when this node fails its pool's health check or runs out of scratch space."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf

from surefoot.node.bootstrap.scripts import run_script
from surefoot.protocol import link
from surefoot.protocol.states import Reason
from surefoot.spec.pools import PoolSpec
from surefoot.spec.units import format_bytes

_SCRATCH_SECONDS = 1.0
_AVOIDED_AFTER_FILLING_SECONDS = 60.0
_BALLAST_BYTES = 8 << 20
Send = Callable[[link.FromAgent], None]


def scratch_shortage(directory: str, least_bytes: int) -> str | None:
    try:
        space = os.statvfs(directory)
    except OSError as error:
        return f"its scratch space {directory} cannot be used: {error.strerror}"
    if (free := space.f_bavail * space.f_frsize) < least_bytes:
        least = format_bytes(least_bytes)
        return (
            f"its scratch space {directory} has {format_bytes(free)} free, but the pool requires "
            f"{least}"
        )
    if space.f_files and not space.f_favail:
        return f"its scratch space {directory} has no inodes left"
    return None


class HealthMonitor:
    """Runs the pool's health check, watches the scratch space, and reports faults."""

    def __init__(self, pool: PoolSpec, directory: str, variables: Mapping[str, str]) -> None:
        self._pool = pool
        self._directory = directory
        self._variables = variables
        self._faults: dict[Reason, link.Health] = {}
        self._filled_at = -inf
        self._send: Send = lambda _: None
        # The ballast file reserves some space. It is deleted when the disk fills, so that the
        # keeper can still record how its jobs ended.
        self._ballast = os.path.join(directory, "ballast")
        with suppress(OSError), open(self._ballast, "wb") as file:
            size = min(_BALLAST_BYTES, pool.min_free_scratch_bytes // 4)
            os.posix_fallocate(file.fileno(), 0, size)

    def on_linked(self, send: Send) -> Send:
        """Report the node's health on a new link, and return a wrapper to use in place of `send`.

        The wrapper reports a full disk before it reports a job failure that the full disk caused.
        """

        def send_after_health(message: link.FromAgent) -> None:
            reasons = _reasons_in(message)
            if Reason.DISK_FULL in reasons:
                self._filled_at = time.monotonic()
            if reasons - {Reason.SUCCEEDED}:
                self._check_scratch()
            send(message)

        self._send = send
        self._send_report()
        return send_after_health

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._check())
            while True:
                self._check_scratch()
                await asyncio.sleep(_SCRATCH_SECONDS)

    async def _check(self) -> None:
        while check := self._pool.check:
            await asyncio.sleep(check.every_seconds)
            result = await run_script(check.run, check.timeout_seconds, self._variables)
            fault = None if result.succeeded else f"its health check {result.verdict}"
            self._set_fault(Reason.CHECK_FAILED, fault, result.output)

    def _check_scratch(self) -> None:
        # A node that ran short needs twice as much space to recover, so that it does not keep going
        # in and out of quarantine.
        least = self._pool.min_free_scratch_bytes
        if Reason.SCRATCH_FULL in self._faults:
            least *= 2
        fault = scratch_shortage(self._directory, least)
        if not fault and time.monotonic() - self._filled_at < _AVOIDED_AFTER_FILLING_SECONDS:
            # The keeper has freed the job's space, but the retry should run on another node.
            fault = f"a job has filled its scratch space {self._directory}"
        if fault:
            with suppress(OSError):
                os.unlink(self._ballast)
        self._set_fault(Reason.SCRATCH_FULL, fault)

    def _set_fault(self, reason: Reason, fault: str | None, output: bytes = b"") -> None:
        """Record or clear a fault, and tell the server.

        A fault is reported every time it is found, because an admin may have resumed the node.
        """
        if fault:
            self._faults[reason] = link.Health(reason, fault, output)
        if fault or self._faults.pop(reason, None):
            self._send_report()

    def _send_report(self) -> None:
        self._send(next(iter(self._faults.values()), link.Health(None)))


def _reasons_in(message: link.FromAgent) -> set[Reason]:
    """Return the reason for each attempt whose end this message reports."""
    if isinstance(message, link.Finished):
        return {message.ended.reason}
    if isinstance(message, link.Report):
        return {event.reason for event in message.events if isinstance(event, link.Ended)}
    return set()
