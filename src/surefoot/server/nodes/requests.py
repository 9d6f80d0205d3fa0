"""Ask nodes for work other than jobs: to publish outputs, and to look up what only they can see."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from msgspec.structs import replace

from surefoot.core.files import lookups
from surefoot.core.files import publishing as rules
from surefoot.core.jobs.missing_accounts import on_lookup_refused
from surefoot.core.model.entities import Node
from surefoot.errors import BadInput
from surefoot.protocol import link
from surefoot.server.auth.secrets import Vault
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.files.publishing import (
    Publishing,
    is_published_by_server,
    next_context,
    next_to_publish,
)
from surefoot.server.nodes.connection import NodeConnection
from surefoot.server.read_view import CommitHealth
from surefoot.server.transaction import Transaction
from surefoot.spec import url_access, urls
from surefoot.spec.files import is_valid_file
from surefoot.spec.modes import PublisherMode, SubmitterMode
from surefoot.spec.text import printable
from surefoot.storage.object_store import ObjectStore

_log = logging.getLogger(__name__)
_QUESTIONS_PER_NODE = 32
_RETRY_SECONDS = 1.0
PublishHere = Callable[[link.PublishOrder], Awaitable[link.Published | None]]
"""Carries out an order to publish in the server's own process, or declines with None."""


class NodeRequests:
    """Assigns publishing and input lookups to connected nodes, and handles the replies."""

    def __init__(
        self,
        commits: CommitQueue,
        health: CommitHealth,
        object_store: ObjectStore,
        vault: Vault,
        publish_here: PublishHere | None,
    ) -> None:
        self._publish_here = publish_here
        self._commits = commits
        self._health = health
        self._vault = vault
        self._object_store = object_store
        self._publishing: dict[int, tuple[NodeConnection | None, Publishing]] = {}
        self._published_at = -rules.GROUPING_SECONDS
        self._own_answers: set[asyncio.Task[None]] = set()

    def on_reloaded(self) -> None:
        self._publishing.clear()
        self._published_at = -rules.GROUPING_SECONDS

    def assign(self, tx: Transaction, linked: Mapping[NodeConnection, Node]) -> None:
        self._publishing = {
            b: e for b, e in self._publishing.items() if e[0] is None or e[0] in linked
        }
        self._assign_publishing(tx, linked)
        if tx.state.pending.lookups:
            self._assign_lookups(tx, linked)

    def _assign_publishing(self, tx: Transaction, linked: Mapping[NodeConnection, Node]) -> None:
        state, ledger = tx.state, tx.ledger
        to_publish = [
            b for b in state.batches.values() if b.unpublished and b.id not in self._publishing
        ]
        state.pending.publishers_wanted.clear()
        seconds_since_last = state.now - self._published_at
        for batch in to_publish:
            if rules.may_wait_for_more(batch, linked.values(), seconds_since_last):
                tx.run_next_round_within(rules.GROUPING_SECONDS)
                continue
            context = next_context(ledger, batch.id)
            _, owner = next_to_publish(ledger, batch)
            node = rules.choose_publisher(linked.values(), state.nodes.values(), context, owner)
            is_for_server = (
                node is None
                and self._publish_here is not None
                and is_published_by_server(ledger, state, batch.id, context, owner)
            )
            if node or is_for_server or context.publisher is PublisherMode.CLIENT:
                connection = next((each for each in linked if linked[each] is node), None)
                publishing = Publishing(ledger, batch, context)
                self._publishing[batch.id] = connection, publishing
                self._published_at = state.now
                self._send(tx, connection, publishing)
            else:
                state.pending.publishers_wanted[batch.id] = rules.constraints_to_publish(
                    context, owner
                )

    def _send(
        self, tx: Transaction, connection: NodeConnection | None, publishing: Publishing
    ) -> None:
        order = publishing.order
        digests = {file.digest for each in order.publications for file in each.files if file.digest}
        if connection:
            try:
                keys = self._vault.url_keys(tx.ledger, publishing.project, publishing.secrets)
            except BadInput as error:
                cause = str(error).rstrip(".")
                failed = [link.PublicationResult(p.id, error=cause) for p in order.publications]
                answer = link.Published(failed, order.batch)
                tx.send(self._commits.post, partial(self._on_own_answer, publishing, answer))
                return
            connection.readable[-order.batch] = digests
            connection.unsent.append(
                replace(order, variables=url_access.overlay(order.variables, keys))
            )
        else:
            tx.send(partial(self._start_own_answer, digests), publishing)

    def _start_own_answer(self, digests: set[str], publishing: Publishing) -> None:
        if publishing.context.publisher is PublisherMode.CLIENT:
            task = asyncio.create_task(self._check_for_client(publishing, digests))
        else:
            task = asyncio.create_task(self._publish_without_node(publishing))
        self._own_answers.add(task)
        task.add_done_callback(self._own_answers.discard)

    async def _publish_without_node(self, publishing: Publishing) -> None:
        assert self._publish_here
        if answer := await self._publish_here(publishing.order):
            self._commits.post(partial(self._on_own_answer, publishing, answer))
        else:
            self._commits.post(partial(self._leave_to_nodes, publishing))

    def _leave_to_nodes(self, publishing: Publishing, tx: Transaction) -> None:
        id_ = publishing.order.batch
        if self._publishing.get(id_) == (None, publishing):
            del self._publishing[id_]
            if batch := tx.state.batches.get(id_):
                batch.needs_node_to_publish = True

    async def _check_for_client(self, publishing: Publishing, digests: set[str]) -> None:
        """Check that the store has the outputs that a client will publish.

        The client publishes at a time of its own choice, so the server only has to make sure that
        the files are available.
        """
        while True:
            try:
                missing = set(await asyncio.to_thread(self._object_store.missing, list(digests)))
                break
            except OSError as error:
                self._health.note_error(f"the store cannot be reached: {error.strerror}.")
                await asyncio.sleep(_RETRY_SECONDS)
        lost = {
            p.id: [f for f in p.files if f.digest in missing and f.digest not in p.dropped]
            for p in publishing.order.publications
        }
        outcomes = [
            link.PublicationResult(id_, damaged=files) for id_, files in lost.items() if files
        ]
        answer = link.Published(outcomes, publishing.order.batch)
        self._commits.post(partial(self._on_own_answer, publishing, answer))

    def _on_own_answer(
        self, publishing: Publishing, answer: link.Published, tx: Transaction
    ) -> None:
        """Apply an answer that the server itself gave, unless its order has been replaced."""
        connection, current = self._publishing.get(answer.batch, (None, None))
        if current is publishing:
            self.on_published(tx, connection, answer)

    def on_published(
        self, tx: Transaction, connection: NodeConnection | None, answer: link.Published
    ) -> None:
        if answer.batch in self._publishing and self._publishing[answer.batch][0] is connection:
            tx.save()
            _, publishing = self._publishing.pop(answer.batch)
            node = _node_that_refused(tx, connection, answer)
            about = publishing.context, publishing.owner
            known, step = tx.state.nodes.values(), publishing.first_step
            if node and rules.on_account_refused(known, step, node, *about):
                tx.run_next_round_within(0)
            else:
                publishing.on_published(tx, answer)
            if connection:
                connection.readable.pop(-answer.batch, None)

    def _assign_lookups(self, tx: Transaction, linked: Mapping[NodeConnection, Node]) -> None:
        state = tx.state
        asked = {key for connection in linked for key in connection.questions.values()}
        free = [
            s
            for s, node in linked.items()
            if node.accepts_jobs and len(s.questions) < _QUESTIONS_PER_NODE
        ]
        refused = []
        for key, question in state.pending.lookups.items():
            if not free:
                break
            if question.not_before > state.now:
                continue
            suiting = (
                each
                for each in free
                if key not in asked and not linked[each].unmet_constraint(question.step.constraints)
            )
            if connection := min(suiting, key=lambda each: len(each.questions), default=None):
                stored = tx.ledger.specs.step(question.step.id)
                names = question.step.settings.secrets if urls.is_url(question.target) else ()
                try:
                    keys = self._vault.url_keys(tx.ledger, stored.project, names)
                except BadInput as error:
                    refused.append((key, link.LookupResult(0, error=str(error).rstrip("."))))
                    continue
                number = state.next_id()
                connection.questions[number] = key
                connection.unsent.append(
                    link.Find(
                        number,
                        question.target,
                        question.is_image,
                        url_access.overlay(question.variables, keys),
                        stored.context.submitter is SubmitterMode.REMOTE,
                        question.step.derived.unix_account,
                    )
                )
                if len(connection.questions) >= _QUESTIONS_PER_NODE:
                    free.remove(connection)
        for key, answer in refused:
            self._answer_lookup(tx, key, answer)
            tx.run_next_round_within(0)

    def on_lookup_result(
        self, tx: Transaction, connection: NodeConnection, found: link.LookupResult
    ) -> None:
        if key := connection.questions.pop(found.lookup_id, None):
            node = _node_that_refused(tx, connection, found)
            question = tx.state.pending.lookups.get(key)
            if node and question and on_lookup_refused(tx.state, question.step, node):
                tx.run_next_round_within(0)
            else:
                self._answer_lookup(tx, key, found)

    def _answer_lookup(
        self, tx: Transaction, key: tuple[int, str], found: link.LookupResult
    ) -> None:
        state = tx.state
        if not (question := state.pending.lookups.pop(key, None)):
            return
        if (
            found.error
            or not all(map(is_valid_file, found.files))
            or (question.is_image and not found.files)
        ):
            error = (
                found.error or "the node that looked it up sent a list of files that is not valid"
            )
            lookups.on_failed(state, question, key[1], printable(error))
        else:
            tx.ledger.declared_files.save_lookup_result(key[0], key[1], found.files)
        for step, waiting in question.waiting.items():
            for positions in waiting:
                state.pending.cache_to_check[step].add(positions)


def _node_that_refused(
    tx: Transaction, connection: NodeConnection | None, answer: link.Published | link.LookupResult
) -> Node | None:
    """Return the node that sent an answer, if the answer is that it refuses the Unix account."""
    return connection.current_node(tx.state) if connection and answer.is_account_refused else None
