"""The routes of `gc`, `audit` and `backup`."""

import os
from functools import partial
from tempfile import TemporaryDirectory
from typing import IO

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import Unavailable
from surefoot.home import Home
from surefoot.ledger.backups import write_backup
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.maintenance import Collect, Collected
from surefoot.protocol.views import Audit
from surefoot.server.auth.admin_log import administer
from surefoot.server.auth.secrets import Vault
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.home_lock import place_of
from surefoot.server.http.bodies import as_json, body_of, streamed
from surefoot.server.http.endpoint import ADMINS, Endpoint
from surefoot.server.maintenance.audit import Rewrite, audit
from surefoot.server.maintenance.gc_loop import GarbageCollector
from surefoot.server.read_view import ReadView
from surefoot.server.remembered_flags import options_outside_the_ledger
from surefoot.spec.config import Config
from surefoot.spec.text import counted
from surefoot.storage.store import Store


class MaintenanceApi:
    """The admin routes that audit, repair, collect garbage and back up the ledger."""

    def __init__(
        self,
        home: Home,
        config: Config,
        view: ReadView,
        commits: CommitQueue,
        store: Store,
        vault: Vault,
        garbage_collector: GarbageCollector,
        rewrite: Rewrite,
    ) -> None:
        self._home = home
        self._config = config
        self._view = view
        self._commits = commits
        self._store = store
        self._vault = vault
        self._garbage_collector = garbage_collector
        self._rewrite = rewrite

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(route, handler, summary, reply, body=body, roles=ADMINS)
            for route, handler, summary, reply, body in (
                (
                    "GET /v1/audit",
                    self._audit,
                    "Check the ledger and the store for problems.",
                    Audit,
                    None,
                ),
                (
                    "POST /v1/repair",
                    self._audit,
                    "Audit, and repair derived data.",
                    Audit,
                    None,
                ),
                (
                    "POST /v1/gc",
                    self._collect,
                    "Remove old history and unused files.",
                    Collected,
                    Collect,
                ),
                (
                    "GET /v1/backup",
                    self._backup,
                    "Download the ledger as a SQLite file.",
                    bytes,
                    None,
                ),
            )
        ]

    async def _note(self, request: Request, event: str, message: str) -> None:
        await administer(self._commits, request, event, lambda _: message, str)

    async def _audit(self, request: Request) -> Response:
        rewrite = self._rewrite if request.method == "POST" else None
        async with self._garbage_collector.lock:
            done = await audit(self._view, self._store, self._vault, rewrite)
        if done.repaired:
            await self._note(request, "audit --repair", counted(len(done.repaired), "problem"))
        return as_json(done)

    async def _collect(self, request: Request) -> Response:
        done = await self._garbage_collector.collect(await body_of(request, Collect))
        if not done.dry_run:
            what = counted(done.batches, "batch"), counted(done.files, "file")
            await self._note(request, "gc", " and ".join(what))
        return as_json(done)

    async def _backup(self, request: Request) -> Response:
        await self._note(request, "backup", "of the ledger")
        file = await self._view.on_snapshot(partial(_copy, self._home, self._config))
        return streamed(file, "application/octet-stream")


def _copy(home: Home, config: Config, ledger: LedgerReader) -> IO[bytes]:
    try:
        with TemporaryDirectory(dir=home.path, prefix="backup-") as folder:
            path = os.path.join(folder, "ledger.db")
            write_backup(ledger, path, place_of(home), options_outside_the_ledger(config))
            return open(path, "rb")
    except OSError as error:
        raise Unavailable(
            f"the server cannot write the backup to a temporary file: {error.strerror}."
        ) from None
