"""The routes that list the destinations of notifications, and send a test message."""

from starlette.requests import Request
from starlette.responses import Response

from surefoot.protocol.notifications import DestinationView, TestMessage, TestResult
from surefoot.server.batches.destinations import check_destinations
from surefoot.server.http.bodies import as_json, body_of
from surefoot.server.http.endpoint import ADMINS, Endpoint, caller_of
from surefoot.server.notifications.notifier import Notifier
from surefoot.spec.notify import Notify, is_address, parse_destination


class NotificationApi:
    """The routes of `surefoot notify`."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "GET /v1/destinations",
                self._list,
                "List the destinations that the server may notify.",
                list[DestinationView],
            ),
            Endpoint(
                "POST /v1/destinations/test",
                self._test,
                "Send a test message to a destination, and wait for the outcome.",
                TestResult,
                body=TestMessage,
                roles=ADMINS,
            ),
        ]

    async def _list(self, _request: Request) -> Response:
        names = self._notifier.config.allowed()
        return as_json([DestinationView(name, is_address(name)) for name in names])

    async def _test(self, request: Request) -> Response:
        destination = parse_destination((await body_of(request, TestMessage)).to)
        check_destinations(self._notifier.config, Notify((destination,)))
        failure = await self._notifier.send_test(destination, caller_of(request).user)
        return as_json(TestResult(destination, failure.cause if failure else None))
