"""Lend a workstation to the farm only in its hours and while it is idle, and give it back.

The agent decides this alone and signals the keeper directly, so that the machine's user never waits
for a server.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping

from surefoot.node.agent.keeper_handle import KeeperHandle
from surefoot.node.bootstrap.scripts import run_script
from surefoot.node.config import own_environment
from surefoot.protocol.link import OffDuty
from surefoot.protocol.states import Reason
from surefoot.spec.hours import Hours
from surefoot.spec.text import from_bytes, printable, shortened

_log = logging.getLogger(__name__)
_CHECK_SECONDS = 1.0
_COMMAND_TIMEOUT_SECONDS = 3.0
_NOT_IDLE_CODE = 1
_NOT_FOUND_CODE = 127


class Workstation:
    """Watches the clock and the idle command. If both are given, both must allow work."""

    def __init__(self, hours: Hours | None, idle_command: str | None) -> None:
        self.off_duty: OffDuty | None = None
        """Why the machine takes no work now, or None if it does."""
        self._hours = hours
        self._idle_command = idle_command
        self._variables: Mapping[str, str] = own_environment()
        self._next_start = (0, 0.0)
        """A minute, and when the hours next begin after that minute."""

    async def check(self) -> None:
        """Bring `off_duty` up to date."""
        before, self.off_duty = self.off_duty, self._outside_hours() or await self._not_idle()
        if self.off_duty and not (before and before.reason is self.off_duty.reason):
            is_fault = self.off_duty.reason is Reason.IDLE_CHECK_FAILED
            level = logging.WARNING if is_fault else logging.INFO
            _log.log(level, "this node takes no work: %s", self.off_duty.evidence)
        elif before and not self.off_duty:
            _log.info("this node takes work again")

    async def watch(self, nodes_directory: str, tell_server: Callable[[], None]) -> None:
        """Keep checking, and evict the jobs whenever the machine is off duty."""
        while True:
            tell_server()
            try:
                self._tell_keepers(nodes_directory)
            except OSError as error:
                _log.error("cannot find the keepers in %s: %s", nodes_directory, error.strerror)
            await asyncio.sleep(_CHECK_SECONDS)
            await self.check()

    def _tell_keepers(self, nodes_directory: str) -> None:
        for keeper in KeeperHandle.existing(nodes_directory):
            if self.off_duty:
                # This is repeated, in case an order to start a job was already on its way.
                keeper.evict_jobs()
            else:
                keeper.confirm_on_duty()

    def _outside_hours(self) -> OffDuty | None:
        if self._hours is None:
            return None
        time.tzset()  # A laptop's time zone can change while the agent runs.
        now = time.time()
        if self._hours.include(now):
            return None
        if self._next_start[0] != (minute := int(now // 60)):
            self._next_start = minute, self._hours.next_start(now)
        until = self._next_start[1]
        shown = time.strftime("%a %H:%M %Z", time.localtime(until))
        return OffDuty(Reason.OUTSIDE_HOURS, f"it is outside its hours until {shown}", until)

    async def _not_idle(self) -> OffDuty | None:
        if self._idle_command is None:
            return None
        result = await run_script(self._idle_command, _COMMAND_TIMEOUT_SECONDS, self._variables)
        if result.succeeded:
            return None
        lines = from_bytes(result.output).strip().splitlines()
        said = f" ({shortened(printable(lines[-1]), 200)})" if lines else ""
        if result.exit_code == _NOT_IDLE_CODE:
            return OffDuty(Reason.NOT_IDLE, f"it is in use{said}")
        if result.exit_code == _NOT_FOUND_CODE:
            said += ". The command runs in /, so give its full path"
        return OffDuty(Reason.IDLE_CHECK_FAILED, f"its idle command {result.verdict}{said}")
