"""Tell apart nodes that have the same name.

A node's name is its host's name by default. So the server's own node, the nodes of a `local` pool
and several agents on one host all share a name, and each restart adds another node with that name.
Every list of namesakes here has the newest node first.
"""

import re
from collections.abc import Iterable, Sequence

from surefoot.core.model.entities import Node
from surefoot.errors import BadInput
from surefoot.spec.text import counted, quoted

_IDS_SHOWN = 10


def was_launched(node: Node) -> bool:
    """Return whether a pool launched the node, even if the record of the launch is gone.

    A pool numbers its nodes. Any other node's id ends with eight random hexadecimal digits.
    """
    return bool(re.fullmatch(rf"{re.escape(node.pool)}-\w+-[0-9]{{1,7}}", node.id))


def have_same_agent(one: Node, other: Node) -> bool:
    """Return whether two nodes are two runs of one agent, or of one server's own node."""
    if one.name != other.name or was_launched(one) or was_launched(other):
        return False
    if one.traits.is_local or other.traits.is_local:
        return one.traits.is_local and other.traits.is_local
    if one.traits.agent_directory and other.traits.agent_directory:
        return one.traits.agent_directory == other.traits.agent_directory
    # An earlier release did not report the agent's directory. Agents that use the server's store
    # have the same work directory, but one agent does not keep two nodes connected.
    are_connected = None not in (one.contact.connection_id, other.contact.connection_id)
    return (one.pool, one.work_directory) == (other.pool, other.work_directory) and (
        not are_connected
    )


def last_run_of(node: Node, namesakes: Iterable[Node]) -> Node | None:
    """Return the newest of the namesakes that has the same agent as `node`."""
    return next((each for each in namesakes if have_same_agent(node, each)), None)


def deciding_drains(namesakes: Sequence[Node]) -> set[str]:
    """Return the ids of the nodes whose records say whether an agent starts drained.

    Without the newest record, a drain would be forgotten, or an older drain would come back.
    """
    last_runs = (last_run_of(node, namesakes) for node in namesakes if node.saved.draining)
    return {node.id for node in last_runs if node}


def meant_by(name: str, namesakes: Sequence[Node], must_be_sure: bool) -> Node:
    """Choose the node that a user means by a name.

    A live node comes before an ended node, and a machine's lasting node before a pool's. If that
    leaves several agents, the newest node is chosen, unless `must_be_sure` is true.
    """
    live = [node for node in namesakes if node.saved.ended_at is None]
    likely = live or namesakes
    newest, *others = [node for node in likely if not was_launched(node)] or likely
    if must_be_sure and live and not all(have_same_agent(newest, each) for each in others):
        ids = ", ".join(node.id for node in live[:_IDS_SHOWN])
        raise BadInput(
            f"{counted(len(live), 'node')} have the name {quoted(name)}, so nothing was changed. "
            f"Give a node's id instead: {ids}{', ...' if live[_IDS_SHOWN:] else '.'}"
        )
    return newest
