"""Which buttons a page offers, checked against what the commands really change."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from surefoot.errors import BadInput
from surefoot.ledger.addresses import resolve
from surefoot.ledger.causes import count_by_cause
from surefoot.protocol.states import Action, Reason
from surefoot.protocol.views import Steer
from surefoot.server.batches import control
from surefoot.server.batches.status import StatusService
from surefoot.server.read_view import CommitHealth
from surefoot.server.reports import overview
from surefoot.server.transaction import Transaction

BUTTONS = [action for action in Action if action is not Action.REQUEUE]


class RolledBack(Exception):
    pass


def offered(sim, address):
    scope = resolve(sim.reader, address)
    view = SimpleNamespace(ledger=sim.reader, state=sim.state, health=CommitHealth())
    status = StatusService(view, lambda: None).status(scope, count_by_cause(sim.reader, scope))
    return set(overview.actions(sim.reader, sim.state, scope, status))


def accepted(sim, address):
    """Try every command, and undo it. Return the commands that changed a job."""
    found, live = set(), sim.state
    for action in BUTTONS:
        sim.restart()
        body = Steer({"priority": "7"} if action is Action.SET else {})
        with suppress(RolledBack, BadInput), sim.ledger.transaction() as writer:
            tx = Transaction(sim.state, writer, logs=None)
            if control.apply(tx, action, resolve(writer, address), body, None, "ada")[1]:
                found.add(action)
            raise RolledBack
    sim.state = live
    return found


def check(sim, address, expected, pointless=""):
    """`pointless` lists the commands that are accepted, but change nothing about what runs."""
    assert offered(sim, address) == set(expected.split())
    assert accepted(sim, address) == {*expected.split(), *pointless.split()}


@pytest.fixture
def two_running(sim):
    sim.connect(cpus=2)
    sim.submit(3)
    attempts = sim.assigned()[:2]
    for attempt in attempts:
        sim.start(attempt)
    return attempts


def test_a_batch_offers_what_can_change_it_as_it_runs_pauses_and_ends(sim, two_running):
    check(sim, "1", "pause cancel skip omit set")
    check(sim, "1/main/3", "cancel skip omit")
    sim.steer("pause", "1")
    check(sim, "1", "resume cancel skip omit set")
    sim.steer("resume", "1")
    sim.steer("omit", "1/main/3")
    check(sim, "1/main/3", "redo")
    check(sim, "1", "cancel skip omit set redo", pointless="pause")
    sim.finish(two_running[0])
    sim.finish(two_running[1], Reason.EXIT_CODE, 1)
    check(sim, "1", "retry skip omit redo", pointless="set")
    sim.steer("skip", "1")
    check(sim, "1/main/2", "retry omit")


def test_a_batch_that_is_being_cancelled_offers_only_to_undo_that(sim, two_running):
    sim.steer("cancel", "1")
    assert sim.status("1").state == "cancelling"
    check(sim, "1", "retry omit", pointless="pause skip set")
    check(sim, "1/main/1", "retry", pointless="skip omit")


def test_a_clean_up_step_is_cancelled_only_by_its_own_button(sim):
    sim.submit_steps({"a": {"run": "true"}, "tidy": {"run": "true", "after": "a", "always": True}})
    sim.steer("cancel", "1")
    check(sim, "1", "retry pause skip omit set")
    check(sim, "1/tidy", "cancel pause skip omit set")


def test_a_retry_delay_can_be_cut_short_and_a_job_that_its_workflow_omits_offers_nothing(sim):
    sim.connect()
    sim.submit(retries=1, retry_delay="1h")
    sim.finish(sim.assigned()[0], Reason.EXIT_CODE, 1)
    check(sim, "1/main/1", "retry cancel skip omit", pointless="pause set")
    sim.submit(when="1 > 2")
    check(sim, "2", "", pointless="set")
