"""Whose drain a new node inherits, which node a name means, and what a pool does about a drain."""

from types import SimpleNamespace

import pytest

from surefoot.core.explain import waiting
from surefoot.core.explain.nodes import why_node
from surefoot.core.explain.replacement import when_drained
from surefoot.core.nodes import lifecycle, namesakes
from surefoot.core.pools import admin
from surefoot.errors import BadInput
from surefoot.protocol import link
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import Reason
from surefoot.server.nodes.inbound import InboundMessages

OWN = link.Traits(is_local=True)
OLD_AGENT = link.Traits()
FIRST_AGENT, SECOND_AGENT = (link.Traits(agent_directory=path) for path in ("/one", "/two"))


def start(sim, traits, id_=None, pool="local"):
    """Join from the host ash. All its nodes use the server's store, and so one work directory."""
    sim.wall += 1
    sim.advance(0.01)
    id_ = id_ or f"ash-{int(sim.wall):08x}"
    hello = link.Hello(id_, "ash", pool, Resources(2000, 1 << 30), "/store/work", traits)
    connection = SimpleNamespace(caller=SimpleNamespace(node=None, launch=None))
    sim.transact(lambda tx: InboundMessages(None, None).on_hello(tx, connection, hello))
    sim.report(id_, link.AttemptInventory(connection.connection_id, []))
    return sim.state.nodes[id_]


def start_in_pool(sim, traits=OLD_AGENT):
    sim.pool(scale={"min": 1})
    return start(sim, traits, sim.launched()[-1], "p")


def drain(sim, node, draining=True):
    sim.commit(lambda state: lifecycle.set_draining(state, node, draining, "olga"))
    return node


def stop(sim, *nodes):
    exited = link.KeeperExited(Reason.SHUT_DOWN, "it exited", True)
    for node in nodes:
        sim.commit(lambda state, node=node: lifecycle.on_node_ended(state, node, exited))


def meant(sim, must_be_sure=True):
    current = [sim.state.nodes.get(node.id, node) for node in sim.reader.nodes.named("ash")]
    return namesakes.meant_by("ash", current, must_be_sure).id


def test_the_own_node_stays_drained_though_newer_nodes_share_its_name(sim):
    own = drain(sim, start(sim, OWN))
    others = start_in_pool(sim), start(sim, OLD_AGENT), start(sim, FIRST_AGENT)
    assert not any(node.saved.draining for node in others)
    stop(sim, own, *others)
    sim.restart()
    assert start(sim, OWN).saved.drained_by.who == "olga"


def test_nothing_inherits_the_drain_of_a_pools_node(sim):
    stop(sim, drain(sim, start_in_pool(sim)))
    assert not start(sim, OWN).saved.draining
    assert not start(sim, OLD_AGENT, pool="p").saved.draining


def test_two_agents_on_one_host_each_keep_their_own_drain(sim):
    stop(sim, drain(sim, start(sim, FIRST_AGENT)))
    second = start(sim, SECOND_AGENT)
    assert not second.saved.draining
    stop(sim, second)
    assert start(sim, FIRST_AGENT).saved.draining


def test_a_drain_from_an_earlier_release_passes_only_to_an_agent_that_may_be_the_same(sim):
    old = drain(sim, start(sim, OLD_AGENT))
    beside = start(sim, SECOND_AGENT)
    assert not beside.saved.draining
    stop(sim, old, beside)
    assert not start(sim, OLD_AGENT, pool="other").saved.draining
    assert start(sim, FIRST_AGENT).saved.draining


def test_gc_keeps_only_the_record_that_decides_an_agents_drain(sim):
    stop(sim, drain(sim, start(sim, OWN)))
    stop(sim, resumed := drain(sim, start(sim, OWN), False))
    stop(sim, drained := drain(sim, start(sim, FIRST_AGENT)))
    stop(sim, start(sim, SECOND_AGENT), drain(sim, start_in_pool(sim)))
    assert sim.reader.nodes.names_of_drained() == ["ash"]
    assert namesakes.deciding_drains(sim.reader.nodes.named("ash")) == {resumed.id, drained.id}


def test_a_name_means_the_lasting_live_node_and_a_change_never_guesses(sim):
    own = start(sim, OWN)
    stop(sim, start(sim, FIRST_AGENT))
    start_in_pool(sim)
    assert meant(sim) == own.id
    agent = start(sim, SECOND_AGENT)
    with pytest.raises(BadInput, match=f"3 nodes have the name .* {agent.id}, p-t-1, {own.id}"):
        meant(sim)
    assert meant(sim, must_be_sure=False) == agent.id


@pytest.mark.parametrize(
    ("scale", "jobs", "words", "launched"),
    [
        ({"min": 1}, 0, "will be replaced, to keep the pool's min of 1", 2),
        ({"min": 1, "max": 1}, 0, "max is 1, so a node must stop first", 1),
        ({}, 1, "will be replaced if jobs need another node", 1),
    ],
)
def test_what_is_said_of_a_drain_is_what_the_pool_then_does(sim, scale, jobs, words, launched):
    sim.pool(scale=scale)
    if jobs:
        sim.submit(jobs)
    node = sim.state.nodes[sim.boot()[0]]
    for attempt in sim.assigned():
        sim.start(attempt)
    assert words in when_drained(sim.state, node)
    drain(sim, node)
    assert any(words in line for line in why_node(sim.state, node).evidence)
    assert len(sim.launched()) == launched
    if launched > 1:
        assert "already starting 1 new node" in when_drained(sim.state, node)


def test_no_replacement_is_promised_by_a_pool_that_cannot_launch(sim):
    sim.pool(scale={"min": 1})
    node, pool = sim.state.nodes[sim.boot()[0]], sim.state.pools["p"]
    pool.engine_error = "no sbatch"
    assert "not be replaced while the pool cannot use" in when_drained(sim.state, node)
    pool.failures = 99
    assert "not be replaced while the pool is paused" in when_drained(sim.state, node)
    sim.pool(scale={"max": 0})
    assert "not be replaced, because the pool's max is 0" in when_drained(sim.state, node)
    sim.commit(lambda state: admin.delete(state, pool, False))
    assert "not be replaced, because the pool is being deleted" in when_drained(sim.state, node)
    assert when_drained(sim.state, start(sim, OWN)) is None


def test_a_job_that_only_a_drained_node_could_run_says_so_and_not_that_a_pool_is_small(sim):
    sim.pool(cpus=1)
    node = drain(sim, start(sim, FIRST_AGENT, pool="default"))
    sim.submit(1, cpus="2")
    why = waiting.why_step(sim.state, sim.state.batches[1].steps[0], "1/main")
    assert why.message.endswith(f"node {node.id} would be suitable, but it is draining.")
    assert why.hint == f"surefoot node resume {node.id}"
