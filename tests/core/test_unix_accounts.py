"""Which jobs go to nodes that run jobs as their submitters, and under which account."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from surefoot.core.files.publishing import Owner, choose_publisher, has_publisher_for, is_stranded
from surefoot.core.nodes import lifecycle
from surefoot.errors import BadInput, Forbidden
from surefoot.node.agent.command_builder import Places, StepTemplate
from surefoot.protocol import link
from surefoot.protocol.capabilities import ALL_CAPABILITIES
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import NodeState, Reason
from surefoot.server.caller import OWNER
from surefoot.server.nodes.connection import NodeConnection
from surefoot.server.nodes.outbound import start_orders
from surefoot.server.routes.users import change_account
from surefoot.spec.batch import Context
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.unix_accounts import parse_unix_account

FARM = Places("ash", "/w", keeper_folder="/k", runs_as_submitter=True)


def join(sim, name, as_submitter=True, cpus=1):
    traits = link.Traits(
        shared=("/home",),
        runtimes=("podman",),
        capabilities=ALL_CAPABILITIES,
        runs_as_submitter=as_submitter,
    )
    hello = link.Hello(name, name, "farm", Resources(1000 * cpus, 8 << 30), traits=traits)
    welcome = sim.commit(lambda state: lifecycle.on_hello(state, hello))
    sim.report(name, link.AttemptInventory(welcome.connection_id, []))


def give(sim, user, account):
    sim.transact(lambda tx: change_account(tx, user, account))


def orders_for(sim, attempts, connection=None):
    connection = connection or NodeConnection(Mock(), OWNER)
    tx = SimpleNamespace(ledger=sim.reader, state=sim.state)
    return start_orders(tx, Mock(), connection, attempts)


@pytest.mark.parametrize("name", ["root", "0", "", "-ada", "../ada", "ada\n", "a b", "é"])
def test_root_and_what_is_no_accounts_name_are_refused(name):
    with pytest.raises(BadInput):
        parse_unix_account(name)


def test_a_job_without_an_account_waits_until_an_admin_gives_one(sim):
    batch = sim.submit()
    join(sim, "ash")
    why = sim.why(batch)
    assert not sim.assigned() and "ada has no Unix account" in why.message
    assert why.hint == "surefoot user set ada --account UNIX_NAME"

    give(sim, "ada", "lovelace")
    (attempt,) = sim.assigned()
    assert orders_for(sim, [attempt])[0].unix_account == "lovelace"
    sim.restart()
    assert sim.state.batches[int(batch)].steps[0].constraints.unix_account == "lovelace"


def test_a_submission_is_refused_only_if_no_other_node_could_run_it(sim):
    join(sim, "ash", cpus=2)
    with pytest.raises(Forbidden, match="user set ada --account"):
        sim.submit()
    with pytest.raises(Forbidden, match=r"a token without a user.*token create"):
        sim.submit(user="anonymous")
    join(sim, "birch", as_submitter=False)
    with pytest.raises(Forbidden):
        sim.submit(cpus=2)
    sim.submit(2)
    assert {attempt.node.id for attempt in sim.assigned()} == {"birch"}


def test_a_pool_launches_nothing_for_a_user_without_an_account(sim):
    sim.submit()
    sim.pool(node={"run_as_submitter": True})
    assert sim.launched() == []
    give(sim, "ada", "ada")
    assert len(sim.launched()) == 1


def test_a_changed_account_applies_to_the_jobs_that_wait_on_a_node(sim):
    give(sim, "ada", "old")
    join(sim, "ash")
    sim.submit(20)
    sim.finish(sim.assigned()[0], seconds=0.01)
    running, *waiting = sim.assigned()
    sim.start(running)
    connection = NodeConnection(Mock(), OWNER)
    orders_for(sim, waiting, connection)

    give(sim, "ada", "new")
    assert waiting and sim.stops == [(attempt.id, None) for attempt in waiting]
    sim.release(waiting[0])
    assert orders_for(sim, sim.assigned()[-1:], connection)[0].unix_account == "new"

    give(sim, "ada", None)
    for attempt in sim.assigned()[1:]:
        sim.release(attempt)
    assert sim.assigned() == [running]


def test_a_step_added_to_another_users_batch_has_its_own_account_and_scratch(sim):
    give(sim, "ada", "lovelace")
    give(sim, "bob", "babbage")
    join(sim, "ash", cpus=2)
    batch = sim.submit(project="lab")
    sim.submit_steps({"added": {"run": "id"}}, "lab", "bob", into=batch)
    steps = orders_for(sim, sim.assigned())[::2]
    plans = [StepTemplate(FARM, step).keeper_plan() for step in steps]
    assert [step.unix_account for step in steps] == ["lovelace", "babbage"]
    assert [plan.environment[b"SUREFOOT_USER"] for plan in plans] == [b"ada", b"bob"]
    assert plans[0].fallback != plans[1].fallback


def test_a_fellow_member_cannot_put_a_variable_into_another_accounts_jobs(sim):
    give(sim, "ada", "ada")
    batch = sim.submit()
    with pytest.raises(Forbidden, match="only ada may give secrets"):
        sim.steer("set", batch, who="bob", secrets="BASH_ENV")
    assert "BASH_ENV" in str(sim.steer("set", batch, who="ada", secrets="BASH_ENV"))


def test_a_node_that_refuses_an_account_costs_no_retry_and_is_not_quarantined(sim):
    give(sim, "ada", "ada")
    join(sim, "ash", cpus=4)
    batch = sim.submit(4)
    join(sim, "birch", cpus=4)
    for attempt in sim.assigned():
        sim.finish(attempt, Reason.BAD_ACCOUNT)
    assert [attempt.node.id for attempt in sim.assigned()] == ["birch"] * 4
    for attempt in sim.assigned():
        sim.finish(attempt)
    assert sim.status(batch).counts.succeeded == 4
    assert sim.state.nodes["ash"].accepts_jobs


def test_outputs_are_published_by_a_node_that_is_known_to_have_the_account(sim):
    give(sim, "ada", "ada")
    join(sim, "ash")
    sim.submit()
    orders_for(sim, sim.assigned())
    sim.finish(*sim.assigned())
    join(sim, "birch")
    nodes = [sim.state.nodes["birch"], sim.state.nodes["ash"]]
    context = Context(directory="/home/ada", environment={})
    assert choose_publisher(nodes, nodes, context, Owner("ada")).id == "ash"


def test_outputs_are_not_stranded_while_a_node_that_shares_them_may_return(sim):
    join(sim, "ash")
    ash, context = sim.state.nodes["ash"], Context(directory="/home/ada", environment={})
    assert not is_stranded([ash], context, Owner("ada"))
    assert is_stranded([ash], context, Owner(None)) and is_stranded([], context, Owner("ada"))
    silent = SimpleNamespace(saved=SimpleNamespace(state=NodeState.UNREACHABLE), shares=ash.shares)
    assert not is_stranded([silent], context, Owner("ada"))


def test_the_client_publishes_if_only_a_plain_node_shares_an_accounts_destination(sim):
    join(sim, "plain", as_submitter=False)
    asked = sim.state.nodes.values(), "/home/ada", SubmitterMode.REMOTE
    assert has_publisher_for(*asked, "ada")
    join(sim, "ash")
    assert has_publisher_for(*asked, "ada")
    sim.state.nodes["ash"].traits = replace(sim.state.nodes["ash"].traits, shared=())
    assert has_publisher_for(*asked, None) and not has_publisher_for(*asked, "ada")


def test_the_client_of_a_user_with_no_account_publishes_unless_a_plain_node_can(sim):
    join(sim, "ash")
    asked = sim.state.nodes.values(), "/home/ada", SubmitterMode.REMOTE
    assert not has_publisher_for(*asked, None)
    join(sim, "plain", as_submitter=False)
    assert has_publisher_for(*asked, None)


def test_a_job_fails_once_every_node_has_refused_its_account(sim):
    give(sim, "ada", "ada")
    join(sim, "ash")
    join(sim, "birch")
    batch = sim.submit()
    for _ in range(2):
        sim.finish(*sim.assigned(), Reason.BAD_ACCOUNT)
    assert sim.job(f"{batch}/main/1").reason is Reason.BAD_ACCOUNT
    assert "submitter's Unix account" in sim.why(f"{batch}/main/1").message


def test_a_job_whose_last_good_node_has_gone_says_how_to_try_the_others_again(sim):
    give(sim, "ada", "ada")
    join(sim, "ash")
    batch = sim.submit()
    join(sim, "birch")
    sim.finish(*sim.assigned(), Reason.BAD_ACCOUNT)
    sim.keeper_dies("birch")
    assert not sim.assigned()
    assert sim.why(batch).hint == "surefoot user set ada --account ada"
    give(sim, "ada", "ada")
    assert sim.assigned()


def test_a_tes_task_is_kept_off_such_a_node_but_an_image_is_not(sim):
    give(sim, "ada", "ada")
    join(sim, "ash")
    step, node = sim.state.batches[int(sim.submit())].steps[0], sim.state.nodes["ash"]
    with_image = step.constraints._replace(runtimes=("podman",), capabilities=("conda",))
    assert node.unmet_constraint(with_image) is None
    assert "no TES tasks" in node.unmet_constraint(with_image._replace(is_tes_task=True))


def test_the_agent_refuses_a_job_from_a_server_that_names_no_account(sim):
    give(sim, "ada", "ada")
    join(sim, "ash")
    sim.submit()
    step, start = orders_for(sim, sim.assigned())
    assert StepTemplate(FARM, step).job(start).unix_account == "ada"
    order = StepTemplate(FARM, replace(step, unix_account=None)).job(start)
    assert order.argv == [] and "the server named none" in order.refusal
