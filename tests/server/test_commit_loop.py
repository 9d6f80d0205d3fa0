"""What code can and cannot do inside a transaction, and after one."""

import asyncio
from contextlib import closing

import pytest

from surefoot.errors import Unavailable
from surefoot.ledger.connection import open_sqlite
from surefoot.server.commit_loop import CommitLoop
from surefoot.storage.logs import LogStore


@pytest.fixture
def loop(tmp_path):
    with closing(open_sqlite(str(tmp_path / "ledger.db"))) as ledger:
        yield CommitLoop(ledger, LogStore(str(tmp_path)), node_lost_after_seconds=60)


def test_a_message_is_sent_only_once_its_transaction_is_durable(loop, tmp_path):
    seen = []

    def deliver(message):
        with closing(open_sqlite(str(tmp_path / "ledger.db"))) as other:
            seen.append((message, other.reader.settings.get("colour")))

    def decide(tx):
        tx.send(deliver, "done")
        tx.ledger.settings.save("colour", b"blue")

    loop.queue.post(decide)
    assert (loop.round(), seen) == (True, [("done", b"blue")])


def test_a_failed_round_sends_nothing_and_changes_nothing(loop):
    sent = []

    def decide(tx):
        tx.send(sent.append, "done")
        tx.ledger.settings.save("colour", b"blue")
        raise OSError("the disk failed")

    async def ask():
        asyncio.get_running_loop().call_soon(loop.round)
        await loop.queue.request(decide)

    with pytest.raises(Unavailable, match="Nothing was changed"):
        asyncio.run(ask())
    assert loop.round()
    assert (sent, loop.view.ledger.settings.get("colour")) == ([], None)


def test_a_transaction_cannot_be_used_after_its_round(loop):
    kept = []
    loop.queue.post(kept.append)
    assert loop.round()
    with pytest.raises(AttributeError):
        kept[0].ledger.settings.save("colour", b"blue")
    with pytest.raises(AttributeError):
        kept[0].state.next_id()


def test_the_view_has_no_way_to_write(loop):
    assert not hasattr(loop.view.ledger.settings, "save")
