"""Wait for a batch, and publish its outputs meanwhile if that is this client's task."""

import os
import time
from collections.abc import Callable

from surefoot.client.api import Client
from surefoot.protocol.views import Notes, Status

GRACE_SECONDS = 10.0


class BatchWaiter:
    """Polls a batch until it has ended and this client has nothing left to publish."""

    def __init__(self, client: Client, status: Status) -> None:
        self._client = client = client.following(status)
        self._address = status.address
        self._publisher = None
        if os.path.exists(client.home.destinations_file(status.id, status.submitted_at)):
            from surefoot.client.publish import Publisher

            self._publisher = Publisher(client, status)

    def is_over(self, status: Status) -> bool:
        return self._publisher.publish_new(status) if self._publisher else not status.is_live

    def leaves_outputs_unpublished(self, status: Status) -> bool:
        """Return whether the batch has outputs that only the client that submitted it can publish.

        The result is False if this is that client, or if the batch has not ended.
        """
        if self._publisher or status.is_live:
            return False
        from surefoot.client.files import FileClient

        return bool(FileClient(self._client.unfiltered()).unpublished(status.id, "").jobs)

    def notes(self, status: Status) -> list[Notes]:
        """List the notes about files that only this computer can see."""
        notes = self._publisher.notes() if self._publisher else []
        if status.counts.omitted and not status.is_live:
            from surefoot.client.outdated_outputs import outdated_outputs

            notes += outdated_outputs(self._client, self._address)
        return notes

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
