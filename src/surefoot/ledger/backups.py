"""Write backups of the ledger, and prepare a backup for use after a restore.

A backup is always a SQLite ledger in one file, even if it was taken from PostgreSQL.
"""

import json
import os
import time
from contextlib import closing

import msgspec
from msgspec.structs import asdict

from surefoot.core.jobs import control
from surefoot.core.model.state import State
from surefoot.core.nodes import lifecycle
from surefoot.core.pools import launches
from surefoot.errors import BadInput
from surefoot.ledger.drivers.sqlite import SqliteDatabase
from surefoot.ledger.load_state import load_state
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.save_state import save_state
from surefoot.ledger.tables.settings import SettingWrites
from surefoot.ledger.writer import LedgerWriter
from surefoot.protocol.link import KeeperExited
from surefoot.protocol.projects import AdminEvent
from surefoot.protocol.states import Action, Reason
from surefoot.spec.user_names import SOCKET_USER


class Restored(msgspec.Struct):
    """A summary of a restore: what the ledger holds, and what was paused or left running."""

    totals: dict[str, int] = {}
    paused_batches: list[int] = []
    paused_schedules: list[tuple[str, str]] = []
    """Each entry is a project name and a schedule name."""
    nodes_left_alone: list[str] = []
    """The name prefixes of the nodes that were launched by the original server's pools."""
    server_options: dict[str, str] = {}
    """The options of `server run` that were in effect when the backup was taken."""


def write_backup(
    snapshot: LedgerReader, path: str, place: bytes, server_options: dict[str, str]
) -> None:
    """Copy a snapshot of the ledger to a new SQLite file at `path`.

    `place` identifies the host and the home that the backup comes from.
    """
    with closing(SqliteDatabase(path)) as copy:
        with copy.transaction():
            for table, columns in copy.tables():
                copy.load(table, columns, snapshot.dump(table, columns))
            settings = SettingWrites(copy)
            settings.save("backed_up_at", b"%f" % time.time())
            settings.save("backed_up_from", place)
            settings.save("backed_up_options", json.dumps(server_options).encode())
        copy.become_one_file()


def make_ready(path: str, place: bytes, copied_at: float | None = None) -> Restored:
    """Prepare the backup at `path` for use in the home that `place` identifies.

    What the nodes did after the backup is unknown, so they count as lost from the time of the
    backup. Any unfinished job may have run since then, so unfinished batches are paused until a
    user resumes them. `copied_at` is the time of the copy, for a ledger that was copied as a plain
    file and so does not record that time.
    """
    if not os.path.getsize(path):
        raise BadInput("it is empty.")
    with closing(SqliteDatabase(path)) as database:
        if problems := database.damage():
            raise BadInput(f"it is damaged. {problems[0]}")
        with database.transaction():
            ledger = LedgerWriter(database)
            taken = ledger.settings.get("backed_up_at")
            taken_at = copied_at or (float(taken) if taken else time.time())
            state, restored = load_state(ledger, 0, taken_at), Restored()
            if not copied_at and (options := ledger.settings.get("backed_up_options")):
                restored.server_options = json.loads(options)
            gone = KeeperExited(Reason.RESTORED, "the ledger was restored from a backup", False)
            for node in list(state.nodes.values()):
                lifecycle.on_node_ended(state, node, gone)
            state.wall = max(state.wall, time.time())
            # Take a new id, because the original ledger may still be in use and own files that this
            # copy knows nothing about.
            ledger.settings.save("id", os.urandom(8).hex().encode())
            if copied_at or ledger.settings.get("backed_up_from") != place:
                restored.nodes_left_alone = _disown_allocations(ledger, state)
                restored.paused_schedules = _pause_schedules(ledger, state)
            for batch in state.batches.values():
                targets = [control.Target(step, range(step.saved.total)) for step in batch.steps]
                control.carry_out(
                    state, control.ControlRequest(Action.PAUSE, targets, "", {}), lambda *_: []
                )
                state.record(batch, Action.PAUSE, gone.evidence)
            save_state(ledger, state)
            ledger.projects.log_admin_event(
                AdminEvent(state.wall, SOCKET_USER, "restore", "from a backup")
            )
            restored.totals = asdict(ledger.audit.totals())
            restored.paused_batches = list(state.batches)
        database.become_one_file()
    return restored


def _disown_allocations(ledger: LedgerWriter, state: State) -> list[str]:
    """Detach each pool from its allocations by giving it a new tag. Return the old prefixes.

    A pool stops every unknown allocation that has the pool's tag, but the original server may still
    be using those allocations. The pools also get other ports, because an agent of the original
    that reached this server would be refused, and would stop its jobs.
    """
    prefixes = [pool.prefix for pool in state.pools.values() if pool.launched]
    for pool in state.pools.values():
        for launch in list(pool.launches.values()):
            launches.forget(state, launch)
        state.record_pool(
            pool, "restored", f"nodes named {pool.prefix}N stay with the original server"
        )
        pool.tag = os.urandom(3).hex()
        ledger.pools.save_tag(pool)
    for port in ledger.settings.pool_ports():
        # If the kernel chose the new port, it could choose the original's port again.
        ledger.settings.save(port.name, b"%d" % (int(port.value) - 1))
    return prefixes


def _pause_schedules(ledger: LedgerWriter, state: State) -> list[tuple[str, str]]:
    """Pause the active schedules, and return the project and the name of each.

    The original server may still run the same schedules, and two batches would then write the same
    files.
    """
    active = [each for each in state.schedules.values() if each.progress.next_at is not None]
    for schedule in active:
        schedule.progress.next_at = None
        ledger.schedules.save_progress(schedule)
    return [(schedule.project, schedule.name) for schedule in active]
