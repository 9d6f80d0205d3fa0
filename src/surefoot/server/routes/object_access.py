"""The rules that every route for stored objects shares: who may read or add which object."""

import re
from functools import partial

from starlette.requests import Request

from surefoot.errors import Forbidden, NotFound
from surefoot.ledger.tables.objects import Holder
from surefoot.protocol.queries import ObjectQuery
from surefoot.server.auth.permissions import permissions_of
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import query_of
from surefoot.server.http.endpoint import RetryLater, caller_of
from surefoot.server.nodes.connections import NodeConnections
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.files import DIGEST
from surefoot.spec.text import quoted


def keep_uploads(project: str, digests: list[str], began: int, tx: Transaction) -> bool:
    """Keep uploaded objects for a day, or until a submission refers to them.

    Return False if `gc` may have deleted any of them since the upload began.
    """
    if is_stored := tx.ledger.objects.clear_tombstones(digests, began) is None:
        tx.ledger.objects.add_references(Holder("upload", tx.state.next_id(), project), digests)
    return is_stored


class ObjectAccess:
    """Checks a caller's access to objects, and grants access to the objects that a user uploads."""

    def __init__(self, view: ReadView, commits: CommitQueue, links: NodeConnections) -> None:
        self._view = view
        self._commits = commits
        self._links = links

    def allow(self, request: Request, digest: str | None = None) -> ObjectQuery:
        """Check a node's access, and return the request's query.

        A node may upload for an attempt that it holds, and download what its orders told it to use.
        """
        query, node = query_of(request, ObjectQuery), caller_of(request).node
        is_allowed = node is None or self._links.allows(node, query.attempt, digest)
        if is_allowed is None:
            raise RetryLater(f"node {node} is not connected to the server.")
        if not is_allowed:
            if digest:
                raise Forbidden(f"no attempt on node {node} needs the object {digest}.")
            raise Forbidden(f"attempt {query.attempt} is not assigned to node {node}.")
        return query

    def hidden(self, request: Request, digests: list[str]) -> list[str]:
        """Return the digests that the caller may not read.

        To a user, the store appears to hold only what their projects have uploaded or made.
        """
        is_node = caller_of(request).node is not None
        return [] if is_node else permissions_of(request, self._view.ledger).unreadable(digests)

    async def record_upload(self, request: Request, digests: list[str], began: int) -> None:
        if caller_of(request).node is None:
            project = permissions_of(request, self._view.ledger).personal
            if not await self._commits.request(partial(keep_uploads, project, digests, began)):
                raise RetryLater("gc was deleting the same file, so it must be uploaded again.")


def digest_in(request: Request) -> str:
    digest: str = request.path_params["digest"]
    if not re.fullmatch(DIGEST, digest):
        raise NotFound(f"the store has no object {quoted(digest)}.")
    return digest
