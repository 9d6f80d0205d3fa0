"""`why` and `history` name who acted, and a step is charged to the user who submitted it."""

from collections import Counter

import pytest

from surefoot.core.jobs import control
from surefoot.core.nodes import lifecycle
from surefoot.protocol.states import Action, Reason


def step(jobs, **keys):
    return {"run": "true", "each": {"range": f"1-{jobs}"}, **keys}


def actions(sim, address, *where):
    return [(each.action, each.who, each.jobs) for each in sim.why(address, *where).actions]


def commands(sim, address):
    return [(each.event, each.who) for each in sim.history(address) if each.who]


def finish_all(sim):
    while sim.assigned():
        attempt = sim.assigned()[0]
        sim.finish(attempt, attempt.stop.reason if attempt.stop else Reason.SUCCEEDED)


def test_each_job_names_the_user_whose_command_changed_it_although_commands_overlap(sim):
    batch = sim.submit(1_000_000_000)
    sim.steer("cancel", batch, who="bo", where=["i=1-10"])
    sim.steer("cancel", batch, who="cy", where=["i=6-20"])
    sim.steer("skip", batch, who="di", where=["i=19-30"])
    sim.steer("omit", batch, who="ed", where=["i=1,30"])
    sim.restart()

    named = {job: actions(sim, f"{batch}/main/{job}") for job in (1, 10, 11, 20, 21, 30, 31)}
    assert named == {
        1: [("omit", "ed", 1)],
        10: [("cancel", "bo", 1)],
        11: [("cancel", "cy", 1)],
        20: [("cancel", "cy", 1)],
        21: [("skip", "di", 1)],
        30: [("omit", "ed", 1)],
        31: [],
    }
    assert sim.why(f"{batch}/main/10").evidence == ["cancelled by bo at 2023-11-14 22:13:20 UTC"]
    assert actions(sim, batch) == [
        ("omit", "ed", 2),
        ("skip", "di", 9),
        ("cancel", "cy", 10),
        ("cancel", "bo", 9),
    ]
    assert actions(sim, batch, "i=9-11") == [("cancel", "cy", 1), ("cancel", "bo", 2)]
    assert commands(sim, f"{batch}/main/10") == [("submitted", "ada"), ("cancel", "bo")]
    assert [who for _, who in commands(sim, batch)] == ["ada", "bo", "cy", "di", "ed"]


def test_a_cancel_is_not_blamed_for_a_job_that_finished_first_or_that_surefoot_stopped_later(sim):
    sim.connect(cpus=1)
    batch = sim.submit(4, max_failures=1)
    sim.start(first := sim.assigned()[0])
    sim.steer("cancel", batch, who="bo")
    assert actions(sim, f"{batch}/main/1") == [("cancel", "bo", 1)]
    sim.finish(first)
    assert actions(sim, f"{batch}/main/1") == []

    sim.steer("retry", batch, who="cy")
    sim.finish(sim.assigned()[0], Reason.EXIT_CODE, 1)

    why = sim.why(f"{batch}/main/4")
    assert why.reason is Reason.MAX_FAILURES
    assert [(each.action, each.who) for each in why.actions] == [("retry", "cy")]


def test_a_paused_step_names_who_paused_it_unless_surefoot_did(sim):
    batch = sim.submit_steps({"a": step(2), "b": step(3)}, paused=True)
    assert actions(sim, f"{batch}/a/1") == [("pause", "ada", 1)]
    sim.steer("resume", f"{batch}/a", who="bo")
    sim.steer("pause", batch, who="cy")
    assert actions(sim, batch) == [("pause", "cy", 2), ("pause", "ada", 3)]

    sim.steer("resume", batch, who="bo")
    targets = [control.Target(sim.state.batches[int(batch)].steps[0], range(2))]
    restore = control.ControlRequest(Action.PAUSE, targets, None, {})
    sim.commit(lambda state: control.carry_out(state, restore, None))

    assert (sim.why(f"{batch}/a").reason, actions(sim, f"{batch}/a")) == (Reason.PAUSED, [])


def test_a_job_that_waits_for_a_drained_node_names_who_drained_it_after_a_restart(sim):
    sim.connect("large", cpus=8)
    sim.connect("small", cpus=1)
    sim.commit(lambda state: lifecycle.set_draining(state, state.nodes["large"], True, "olga"))
    sim.restart()
    for node in ("large", "small"):
        sim.connect(node)
    batch = sim.submit(cpus=4)

    drain = "node large was drained by olga at 2023-11-14 22:13:20 UTC"
    assert drain in sim.why(f"{batch}/main/1").evidence
    assert [(e.event, e.who) for e in sim.reader.nodes.events("large") if e.who] == [
        ("drained", "olga")
    ]


def test_an_added_step_takes_the_share_and_the_usage_of_the_user_who_added_it(sim):
    batch = sim.submit_steps({"own": step(8)}, "lab", "ada")
    sim.submit_steps({"added": step(8)}, "lab", "bo", into=batch)
    sim.connect(cpus=4)

    assert Counter(each.job.step.name for each in sim.assigned()) == {"own": 2, "added": 2}
    finish_all(sim)
    with sim.ledger.transaction() as writer:
        writer.usage.roll_up(int(batch))
    kept = {key.owner: amounts.count for key, amounts in sim.reader.usage.of_batch(0).items()}
    assert kept == {"ada": 8, "bo": 8}
    assert commands(sim, batch) == [("submitted", "ada"), ("submitted", "bo")]


@pytest.mark.parametrize(
    ("cancelled", "expected"),
    [
        ("/g.a/2", {"": "incomplete", "/g": "incomplete", "/g.a": "incomplete"}),
        ("/g.a", {"": "incomplete", "/g": "incomplete", "/g.a": "cancelled"}),
        ("/g", {"": "incomplete", "/g": "cancelled", "/g.a": "cancelled"}),
        ("", {"": "cancelled", "/g": "cancelled", "/g.a": "cancelled"}),
    ],
)
def test_only_what_was_cancelled_as_a_whole_is_reported_as_cancelled(sim, cancelled, expected):
    sim.connect(cpus=4)
    batch = sim.submit_steps({"first": step(1), "g.done": step(1), "g.a": step(2)})
    for attempt in sim.assigned():
        is_last = (attempt.job.step.name, attempt.job.position) == ("g.a", 1)
        (sim.start if is_last else sim.finish)(attempt)

    sim.steer("cancel", batch + cancelled)
    assert sim.status(batch).state == ("running" if cancelled else "cancelling")
    finish_all(sim)

    assert {part: sim.status(batch + part).shown_state for part in expected} == expected
    assert sim.status(batch).state == ("failed" if cancelled else "cancelled")
    assert sim.status(f"{batch}/first").state == "succeeded"


def test_a_job_names_who_pulled_it_to_the_front_apart_from_who_changed_its_settings(sim):
    batch = sim.submit_steps({"a": step(3), "b": step(3, after_each="a")})
    sim.steer("set", f"{batch}/b", who="bo", retries=1)
    sim.steer("set", f"{batch}/b/2", who="cy", first="true")

    assert actions(sim, f"{batch}/b/2") == [("first", "cy", 1), ("set", "bo", 1)]
    assert sim.why(f"{batch}/a/2").evidence[-1].startswith("pulled to the front by cy at")
    assert commands(sim, f"{batch}/b/2")[1:] == [("set", "bo"), ("set", "cy")]

    sim.steer("set", batch, who="di", first="false")
    assert sim.why(f"{batch}/a/2").evidence[-1].startswith("put back in order by di at")
    assert actions(sim, f"{batch}/a/1") == []


def test_a_job_that_follows_a_cancelled_job_says_so_once(sim):
    batch = sim.submit_steps({"a": step(1), "b": step(1, after="a")})
    sim.steer("cancel", f"{batch}/a")
    assert sim.why(f"{batch}/b/1").evidence[0] == f"{batch}/a/1 is cancelled"
