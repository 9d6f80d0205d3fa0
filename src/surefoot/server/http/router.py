"""Collect all of the server's routes, and open the listeners that serve them."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import WebSocketRoute
from starlette.types import ASGIApp

import surefoot
from surefoot.protocol.views import ServerStatus
from surefoot.server.auth import tokens
from surefoot.server.auth.browser_sessions import BrowserSessions
from surefoot.server.batches.admission import Admission
from surefoot.server.http import endpoint, listeners
from surefoot.server.http import tls as http_tls
from surefoot.server.http.bodies import as_json
from surefoot.server.http.followed_batches import check_followed_batches
from surefoot.server.http.rate_limit import throttled
from surefoot.server.metrics import Monitor, with_health
from surefoot.server.parts import Frontends, Parts
from surefoot.server.pools.agent_listeners import AgentListeners
from surefoot.server.routes.admin import AdminApi, server_endpoints
from surefoot.server.routes.batches import BatchApi
from surefoot.server.routes.bridge_metadata import DocumentApi
from surefoot.server.routes.files import FileApi
from surefoot.server.routes.maintenance import MaintenanceApi
from surefoot.server.routes.nodes import NodeApi
from surefoot.server.routes.objects import ObjectApi
from surefoot.server.routes.overviews import OverviewApi
from surefoot.server.routes.pools import PoolApi
from surefoot.server.routes.projects import ProjectApi
from surefoot.server.routes.schedules import ScheduleApi
from surefoot.server.routes.secrets import SecretApi
from surefoot.server.routes.usage import UsageApi
from surefoot.server.routes.workflows import WorkflowApi
from surefoot.spec.config import Config
from surefoot.transport.servers import ServerAddress


class Router:
    """Builds the ASGI application, and owns the Unix socket and TCP listeners that serve it."""

    def __init__(self, parts: Parts, frontends: Frontends, tasks: asyncio.TaskGroup) -> None:
        self._parts = parts
        self._tasks = tasks
        self.url: str | None = None
        self.agent_listeners = AgentListeners(
            parts.commits, parts.config, self._open_agent_listener
        )
        self.browsers = BrowserSessions(
            parts.commits,
            lambda each: frontends.pages(self._application, each, parts.config),
            self._answer_at,
        )
        self._application: ASGIApp = self._routes(frontends)
        self._listeners: dict[listeners.Listener, asyncio.Task[None]] = {}

    async def open(self) -> None:
        home, config = self._parts.home, self._parts.config
        if config.listen:
            self.agent_listeners.configured = await self._open_listener(config)
        self._answer_at(listeners.unix_listener(home, self._authenticated(lambda _: tokens.OWNER)))
        self.browsers.reopen()

    async def close(self) -> None:
        for listener in self._listeners:
            listener.should_exit = True
        await asyncio.wait(self._listeners.values())

    def _routes(self, frontends: Frontends) -> ASGIApp:
        home, config, store, commits, links, vault, shutdown, status_service, garbage_collector = (
            self._parts
        )

        async def openapi(_request: Request) -> Response:
            from surefoot.server.http.openapi import describe

            return as_json(describe(listed))

        nodes, admission = NodeApi(commits, links, store), Admission(commits, config.webhook_hosts)
        batches = BatchApi(home, commits, status_service, shutdown, admission)
        listed = [
            *batches.endpoints(),
            *OverviewApi(home, commits, status_service).endpoints(),
            *DocumentApi(commits, status_service).endpoints(),
            *WorkflowApi(home, commits, batches.submit).endpoints(),
            *self.browsers.endpoints(),
            *ScheduleApi(commits, admission).endpoints(),
            *FileApi(
                home, commits, links, store.object_store, admission, bool(config.listen)
            ).endpoints(),
            *ObjectApi(home, commits, links, store).endpoints(),
            *nodes.endpoints(),
            *PoolApi(home, commits, self.agent_listeners).endpoints(),
            *ProjectApi(commits).endpoints(),
            *SecretApi(commits, vault).endpoints(),
            *UsageApi(commits).endpoints(),
            *Monitor(commits).endpoints(),
            *AdminApi(commits, links, not config.tls_cert).endpoints(),
            *MaintenanceApi(home, commits, store, vault, garbage_collector).endpoints(),
            *server_endpoints(self._status, shutdown.end),
            endpoint.Endpoint("GET /v1/openapi.json", openapi, "This document.", dict[str, Any]),
        ]
        application = endpoint.application(listed, WebSocketRoute("/v1/link", nodes.serve_link))
        both = endpoint.with_bridges(application, lambda: frontends.bridges(application, config))
        checked = check_followed_batches(both, commits.database)
        return shutdown.guard(throttled(checked, config.requests_per_second))

    def _status(self) -> ServerStatus:
        state = self._parts.commits.state
        attempts = (each for node in state.nodes.values() for each in node.attempts.values())
        return ServerStatus(
            running=True,
            pid=os.getpid(),
            version=surefoot.__version__,
            home=self._parts.home.path,
            live_batches=len(state.batches),
            running_jobs=sum(each.started_at is not None for each in attempts),
            trouble=self._parts.status_service.trouble(),
            url=self.url,
            ledger=self._parts.commits.database.name,
            exits_when_idle=self._parts.shutdown.exits_when_idle,
        )

    def _authenticated(self, identify: Callable[[str], tokens.Caller]) -> ASGIApp:
        commits, shutdown = self._parts.commits, self._parts.shutdown

        def is_well() -> bool:
            return not (commits.last_error or commits.needs_reload or shutdown.is_ending)

        return with_health(endpoint.identified(self._application, identify), is_well)

    def _answer_at(self, listener: listeners.Listener) -> None:
        self._listeners[listener] = self._tasks.create_task(listener.answer())
        listener.should_exit = self._parts.shutdown.is_ending

    async def _open_listener(self, config: Config) -> ServerAddress:
        assert config.listen
        database, own = self._parts.commits.database, None
        if http_tls.is_own_needed(config):
            own = await self._parts.commits.request(lambda _: http_tls.own_certificate(database))
        guarded = self.browsers.beside(self._authenticated(partial(tokens.authenticate, database)))
        tls = http_tls.tls_context(config, own)
        listener, address = listeners.network_listener(config.listen, guarded, tls)
        self._answer_at(listener)
        self.url = self.url or address.url()
        return address

    async def _open_agent_listener(self, listen: str) -> ServerAddress:
        """Open a listener for the agents of pools.

        With TLS it uses the server's own certificate, because the agents' tokens contain that
        certificate's fingerprint.
        """
        return await self._open_listener(Config(listen=listen))
