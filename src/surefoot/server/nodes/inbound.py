"""Pass each message from a node to the code that handles it. All of this runs in a round."""

from functools import partial

from msgspec.structs import replace

from surefoot.core.model.nodes import Node
from surefoot.core.model.state import State
from surefoot.core.nodes import disk_space, lifecycle
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.load_state import load_lost_attempts, node_from
from surefoot.protocol import link
from surefoot.protocol.states import NoteKind, Reason
from surefoot.server.auth.secrets import Vault
from surefoot.server.batches.logs import save_output
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.files import checkpoints, results
from surefoot.server.files.node_requests import NodeRequests
from surefoot.server.nodes.connection import NodeConnection
from surefoot.spec.text import printable


class InboundMessages:
    """Applies agents' messages to the core's state and to the ledger."""

    def __init__(self, commits: CommitLoop, requests: NodeRequests, vault: Vault) -> None:
        self._commits = commits
        self._requests = requests
        self._vault = vault

    def on_hello(self, connection: NodeConnection, hello: link.Hello, state: State) -> None:
        database, caller = self._commits.database, connection.caller
        # Trust the identity in the node's credential, not the identity in its message.
        if caller.node:
            traits = replace(hello.traits, is_local=False)
            hello = replace(hello, node=caller.node, pool=caller.pool, traits=traits)
        namesake = None
        if hello.node not in state.nodes:
            self._commits.save()
            row = database.one("node", id=hello.node)
            if row and row["id"] == hello.node:
                if not lifecycle.may_return(
                    ended := node_from(row), was_launched=bool(caller.launch)
                ):
                    connection.reply = link.NodeRemoved(database.epoch)
                    return
                lifecycle.on_return(state, ended, load_lost_attempts(database, state, ended))
            elif row := database.one("node", id=hello.name):
                namesake = node_from(row)
        connection.reply = welcome = lifecycle.on_hello(state, hello)
        connection.node, connection.token = state.nodes[hello.node], welcome.token
        connection.acknowledged, welcome.epoch = welcome.position, database.epoch
        if namesake:
            lifecycle.inherit_drain(state, connection.node, namesake)

    def dispatch(
        self, connection: NodeConnection, node: Node, message: link.FromAgent, state: State
    ) -> bool:
        """Handle one message. Return False if it must wait for disk space."""
        commits, reader = self._commits, self._commits.reader
        match message:
            case link.Report():
                return self._on_report(node, message, state)
            case link.Finished():
                self._before_end(node, message.ended)
                mask = partial(self._masked, node, message.ended.attempt)
                message.left_behind = [*map(mask, message.left_behind)]
                connection.unsent.append(results.on_finished(reader, state, node, message))
            case link.Storing():
                lifecycle.on_storing(node, message.attempt)
            case link.StagingAborted():
                commits.save()
                results.on_unstaged(reader, state, node, message)
            case link.NoRoom():
                disk_space.on_no_room(state, node, message)
            case link.FreeSpace():
                node.free_bytes = message.free_bytes
            case link.Saved():
                connection.unsent.append(checkpoints.on_saved(reader, state, node, message))
            case link.Published():
                self._requests.on_published(connection, message, state)
            case link.LookupResult():
                if (peek := connection.peeks.pop(message.question, None)) and not peek.done():
                    peek.set_result(message)
                self._requests.on_found(connection, message, state)
            case link.Cached():
                node.cached.update(message.added)
                node.cached.difference_update(message.dropped)
            case link.Impaired():
                node.impaired_by = message.cause and printable(message.cause)
            case link.Health():
                lifecycle.on_health(state, node, message)
            case link.Beat():
                connection.needs_heartbeat_reply = True
            case link.Leaving():
                lifecycle.on_leaving(state, node)
            case link.KeeperExited():
                lifecycle.on_gone(state, node, message)
                connection.reply = link.NodeRemoved(commits.database.epoch)
        return True

    def _on_report(self, node: Node, report: link.Report, state: State) -> bool:
        for event in report.events:
            if isinstance(event, link.Ended) and (event.evidence or event.left_in_scratch):
                self._before_end(node, event)
        if not save_output(self._commits, node, report):
            return False
        _save_traces(self._commits.database, node, report)
        lifecycle.on_report(state, node, report)
        return True

    def _before_end(self, node: Node, ended: link.Ended) -> None:
        """Mask the secrets in an attempt's evidence, and save its notes for the summary."""
        attempt = node.attempts.get(ended.attempt)
        if attempt is None:
            return
        mask = partial(self._masked, node, attempt.id)
        ended.evidence = ended.evidence and mask(ended.evidence)
        job = attempt.job
        add_notes = partial(results.add_notes, self._commits.database, job.step, job.position)
        if ended.cut_short and ended.reason is Reason.SUCCEEDED:
            add_notes(NoteKind.CUT_SHORT, [mask(path) for path in ended.cut_short])
        if ended.left_in_scratch:
            places = [f"{node.name}:{mask(path)}" for path in ended.left_in_scratch]
            add_notes(NoteKind.LEFT_IN_SCRATCH, places)

    def _masked(self, node: Node, attempt_id: int, text: str) -> str:
        """Hide the values of the attempt's secrets in `text`.

        The keeper masks logs, but the names of files and processes do not arrive in logs.
        """
        if attempt := node.attempts.get(attempt_id):
            step = attempt.job.step
            project = step.batch.account.project.name
            return self._vault.masked(self._commits.database, project, step.settings.secrets, text)
        return text


def _save_traces(database: Database, node: Node, report: link.Report) -> None:
    """Save attempts' resource usage traces. They affect no decision, so they bypass the core."""
    rows = [
        {"step": held.job.step.id, "position": held.job.position, "id": held.id, "trace": e.trace}
        for e in report.events
        if isinstance(e, link.Traced) and (held := node.attempts.get(e.attempt))
    ]
    if rows and report.start == node.spool_offset:
        database.write("save_trace", rows)
