"""A batch that moves takes its share, its quotas and its cost to the new project."""

import pytest

from surefoot.core.costs import budgets
from surefoot.errors import Forbidden
from surefoot.protocol.projects import Allotment, Budget, ProjectChange
from surefoot.protocol.states import Reason, Role
from surefoot.protocol.views import Move
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches.move import move
from surefoot.server.caller import Caller
from surefoot.server.routes.projects import change_project
from surefoot.spec.notify import Notify
from tests.support.simulation import STUCK_AFTER


def moved(sim, batch, project, user="(owner)", role=Role.ADMIN, request=None, dry_run=False):
    def decide(tx):
        mover = Permissions(tx.ledger, Caller(role, user=user))
        return move(tx, int(batch), Move(project, dry_run), mover, request)

    try:
        return sim.transact(decide)
    except Forbidden as refusal:
        return refusal


def join(sim, project, *users):
    with sim.ledger.transaction() as writer:
        for user in users:
            writer.projects.set_member(project, user, "member")


def test_running_jobs_count_against_the_new_projects_ceiling_and_free_the_old_ones(sim):
    sim.project("old", local=Allotment(ceiling_millicpus=2000))
    sim.project("new", local=Allotment(ceiling_millicpus=1000))
    sim.connect(cpus=8)
    batch = sim.submit(5, "old")
    for attempt in sim.assigned():
        sim.start(attempt)
    stays = sim.submit(5, "old")

    assert "above its ceiling" in moved(sim, batch, "new", dry_run=True).warnings[0]
    assert sim.assigned(stays) == []
    moved(sim, batch, "new", request="once")
    assert (len(sim.assigned(batch)), len(sim.assigned(stays))) == (2, 2)
    sim.finish(sim.assigned(batch)[0])
    assert (len(sim.assigned(batch)), sim.why(f"{batch}/main/5").reason) == (1, Reason.CEILING)

    moved(sim, batch, "old")
    moved(sim, batch, "new", request="once")
    assert sim.status(batch).project == "old"
    assert "moved from project new to project old by (owner)" in sim.why(batch).evidence[-1]


def test_cost_moves_with_a_batch_but_only_an_admin_can_get_around_a_budget_that_way(sim):
    for name, budget in (("old", Budget(50)), ("poor", Budget(50)), ("rich", Budget(500))):
        sim.project(name, budget=budget)
    sim.project("free")
    for name in ("old", "poor", "rich", "free"):
        join(sim, name, "ada")
    sim.connect(cpus=1)
    sim.commit(lambda state: budgets.set_price(state, "local", 36_000))
    batch = sim.submit(1, "old")
    sim.start(attempt := sim.assigned()[0])
    sim.advance(10)
    sim.finish(attempt, seconds=10)
    waits = sim.submit(1, "old")
    assert sim.why(waits).reason is Reason.BUDGET

    assert "budget left" in str(moved(sim, batch, "poor", "ada", Role.USER))
    assert "has no budget" in str(moved(sim, batch, "free", "ada", Role.USER))
    moved(sim, batch, "rich", "ada", Role.USER)
    assert (sim.state.project("rich").spent, len(sim.assigned(waits))) == (100, 1)
    moved(sim, batch, "poor")
    assert sim.state.project("poor").budget_state == "spent"


@pytest.mark.parametrize(
    ("user", "role", "project", "outcome"),
    [
        ("bo", Role.USER, "shared", "shared"),
        ("bo", Role.USER, "only_ada", "bo is not a member"),
        ("bo", Role.USER, "only_bo", "ada submitted steps"),
        ("ada", Role.USER, "only_ada", "bo submitted steps"),
        ("ada", Role.USER, "~ada", "until an admin allows it"),
        ("eve", Role.USER, "shared", "there is no batch"),
        ("opal", Role.OPERATOR, "shared", "shared"),
        ("opal", Role.OPERATOR, "only_bo", "ada submitted steps"),
        ("opal", Role.OPERATOR, "with_opal", "into their own project"),
        ("root", Role.ADMIN, "only_bo", "only_bo"),
        ("root", Role.ADMIN, "misspelt", "there is no project"),
    ],
)
def test_a_move_gives_nobody_but_an_admin_a_way_into_a_project(sim, user, role, project, outcome):
    members = {"lab": "ada bo", "shared": "ada bo eve", "only_ada": "ada", "only_bo": "bo"}
    for name, users in (members | {"with_opal": "ada bo opal"}).items():
        sim.project(name)
        join(sim, name, *users.split())
    batch = sim.submit(1, "lab", "ada")
    sim.submit_steps({"added": {"run": "true"}}, "lab", "bo", into=batch)

    result = moved(sim, batch, project, user, role)

    assert outcome in str(result)
    assert sim.status(batch).project == ("lab" if outcome != project else project)


def test_a_move_is_refused_if_the_key_is_taken_or_the_pool_is_closed_to_the_new_project(sim):
    sim.project("old", local=Allotment(is_kept=True))
    step = {"main": {"run": "true"}}
    keyed = [sim.submit_steps(step, project, key="night") for project in ("old", "new")]
    pinned = sim.submit(1, "old", pool="local")

    assert f"same key as batch {keyed[1]}" in str(moved(sim, keyed[0], "new"))
    assert "reserved for other projects" in str(moved(sim, pinned, "new"))
    assert {sim.status(each).project for each in (keyed[0], pinned)} == {"old"}


def test_a_batch_that_is_still_stuck_after_a_move_is_reported_to_its_new_project(sim):
    sim.transact(lambda tx: change_project(tx, "old", ProjectChange(notify=Notify(("old",)))))
    sim.transact(lambda tx: change_project(tx, "new", ProjectChange(notify=Notify(("new",)))))
    batch = sim.submit(1, "old")
    sim.advance(2 * STUCK_AFTER)

    moved(sim, batch, "new")
    sim.restart()
    sim.advance(2 * STUCK_AFTER)

    sent = [(row.event, row.destination) for row in sim.reader.notifications.unsent(after=0)]
    assert sent == [("stuck", "old"), ("stuck", "new")]
