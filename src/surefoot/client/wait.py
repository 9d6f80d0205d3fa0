"""Wait for a batch. If it is this client's to publish, that is part of the waiting."""

import os
import time
from collections.abc import Callable

from surefoot.client.api import Client
from surefoot.protocol.views import Notes, Status

GRACE_SECONDS = 10.0


class BatchWaiter:
    def __init__(self, client: Client, status: Status) -> None:
        self._client = client = client.following(status)
        self._address = status.address
        self._publisher = None
        if os.path.exists(client.home.duty(status.id, status.submitted_at)):
            from surefoot.client.publish import Publisher

            self._publisher = Publisher(client, status)

    def is_over(self, status: Status) -> bool:
        return self._publisher.keep_up(status) if self._publisher else not status.is_live

    def leaves_outputs_unpublished(self, status: Status) -> bool:
        """Say whether they are for the client that submitted the batch, and this is another."""
        if self._publisher or status.is_live:
            return False
        from surefoot.client.files import FileClient

        return bool(FileClient(self._client.unnarrowed()).owed(status.id, "").jobs)

    def notes(self) -> list[Notes]:
        return self._publisher.notes() if self._publisher else []

    def wait(self, every: float, timeout: float | None, show: Callable[[Status], None]) -> Status:
        deadline = None if timeout is None else time.monotonic() + timeout
        seconds = 0.0
        while True:
            timeout_seconds = None if deadline is None else seconds + GRACE_SECONDS
            status = self._client.wait(self._address, seconds, timeout_seconds)
            show(status)
            seconds = (
                every if deadline is None else max(0.0, min(every, deadline - time.monotonic()))
            )
            if self.is_over(status) or (status.is_live and not seconds):
                return status
