"""Select batches and jobs across batches, to list them or to act on them."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from surefoot.client.api import Client
from surefoot.errors import Forbidden
from surefoot.protocol import codec
from surefoot.protocol.addresses import parse_address, parse_where
from surefoot.protocol.selection import (
    ActionPreview,
    BatchPreview,
    SelectedBatches,
    SelectedJob,
    SelectionQuery,
)
from surefoot.protocol.states import Action
from surefoot.protocol.views import Steered


def query_for(addresses: Sequence[str], where: Sequence[str] = ()) -> SelectionQuery:
    """Start a query. A malformed address or condition is reported without starting a server."""
    for address in addresses:
        parse_address(address)
    for condition in where:
        parse_where(condition)
    return SelectionQuery(codec.encode(where).decode(), ",".join(addresses) or None)


class Selection:
    """The batches and jobs that one query matches. The server does the searching."""

    def __init__(self, client: Client, query: SelectionQuery) -> None:
        self._client = client
        self._query = asdict(query)

    def batches(self, limit: int) -> SelectedBatches:
        return self._client.connection.get(
            "/v1/selection/batches", SelectedBatches, None, **self._query, limit=limit
        )

    def jobs(self) -> Iterator[SelectedJob]:
        return self._client.connection.lines("/v1/selection/jobs", SelectedJob, **self._query)

    def preview(self, action: Action) -> ActionPreview:
        """Find the jobs that `action` would change. The batches are in the order to act on them."""
        preview = self._client.connection.get(
            f"/v1/selection/{action}", ActionPreview, None, **self._query
        )
        if preview.left_out and not preview.batches:
            raise Forbidden(f"{preview.left_out} Nothing was changed.")
        preview.batches = preview.in_order_for(action)
        return preview

    def act(self, action: Action, batch: BatchPreview) -> Steered:
        """Apply `action` to the jobs of one batch's preview that still match."""

        def send() -> Steered:
            path = f"/v1/selection/{action}/{batch.id}"
            return self._client.connection.post(path, Steered, [codec.encode(batch)])

        if action is not Action.RETRY:
            return send()
        # Imported late because it is slow to load, and `cancel` must be fast.
        from surefoot.client.retry import retry_and_check_inputs

        return retry_and_check_inputs(self._client, str(batch.id), send)
