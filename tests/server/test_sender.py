import asyncio
from types import SimpleNamespace

from surefoot.errors import Unavailable
from surefoot.server.automation.sender import Failure, Sender


class FailingSender(Sender):
    """Has one message on its tenth try. Its first read and its first commit both fail."""

    def __init__(self):
        super().__init__(commits=self)
        self.log = []
        self.is_recorded = asyncio.Event()

    def _fail_once(self, what):
        if what not in self.log:
            self.log.append(what)
            raise Unavailable(what)

    async def request(self, change):
        self._fail_once("commit refused")
        change(None)

    def _pending(self):
        self._fail_once("read refused")
        return {1: SimpleNamespace(tries=9)}

    def _turn(self, message):
        return asyncio.Lock()

    def _count_try(self, message, tx):
        self.log.append("committed")

    async def _send(self, message):
        self.log.append("sent")
        return Failure("it is down")

    def _record(self, message, outcome, tx):
        self.log.append(outcome.in_words("chat"))
        self.is_recorded.set()


def test_a_sender_outlasts_a_ledger_outage_sends_only_after_a_commit_and_stops_at_ten_tries():
    async def run():
        sender = FailingSender()
        task = asyncio.create_task(sender.run())
        await sender.is_recorded.wait()
        task.cancel()
        return sender

    sender = asyncio.run(run())
    assert sender.log == [
        "read refused",
        "commit refused",
        "committed",
        "sent",
        "chat: it is down; giving up",
    ]
    assert not sender.is_busy
