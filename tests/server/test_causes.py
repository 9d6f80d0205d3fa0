"""How failures are grouped in a status, and what a cause selects, on the real core and ledger."""

import pytest

from surefoot.errors import BadInput
from surefoot.ledger.addresses import resolve
from surefoot.ledger.causes import count_by_cause
from surefoot.ledger.selection import Selector
from surefoot.protocol import link
from surefoot.protocol.causes import parse_cause
from surefoot.protocol.selection import SelectionQuery
from surefoot.protocol.states import STDERR, Action, Reason
from surefoot.server.batches import control_preview
from surefoot.server.batches.causes import add_causes
from surefoot.server.nodes.job_errors import keep_ends_of_output
from tests.server.test_selection import CHAIN, act, found, states

DENIED = "PermissionError: [Errno 13] Permission denied: '{}'"
MISSING = "FileNotFoundError: [Errno 2] No such file or directory: 'ref.fa'"


def fail(sim, *messages):
    """Fail the first of the assigned jobs, one for each message, in one round."""
    events = []
    for attempt, message in zip(sim.assigned(), messages, strict=False):
        # A line can arrive in two chunks.
        start, rest = message.encode()[:5], message.encode()[5:]
        chunks = [
            link.Output(attempt.id, STDERR, 0, start),
            link.Output(attempt.id, STDERR, 5, rest),
        ]
        keep_ends_of_output(attempt.node, chunks)
        events += link.Started(attempt.id, sim.wall), link.Ended(attempt.id, Reason.EXIT_CODE, 1)
    sim.report("ash", *events)


def status_of(sim, address="1", where=(), first=0):
    scope, status = resolve(sim.reader, address, where), sim.status(address)
    add_causes(status, sim.reader, scope, count_by_cause(sim.reader, scope), lambda _: "", first)
    return status


def groups(sim, *arguments):
    return [(each.count, each.error or each.reason) for each in status_of(sim, *arguments).causes]


def preview_of_retry(sim, cause):
    query = SelectionQuery(addresses=cause.address, cause=cause.id)
    selector = Selector(addresses=[cause.address], cause=parse_cause(cause.id))
    selector = control_preview.with_states(Action.RETRY, query, selector)
    (preview,) = control_preview.previews(sim.reader, Action.RETRY, query, selector)
    return preview


def test_each_error_is_a_group_whose_id_selects_just_its_jobs(sim):
    sim.connect(cpus=5)
    sim.submit(5)
    fail(sim, DENIED.format("a"), MISSING, DENIED.format("b"), "")
    sim.restart()
    fail(sim, DENIED.format("c"))

    assert groups(sim) == [(3, DENIED.format("…")), (1, MISSING), (1, Reason.EXIT_CODE)]
    assert groups(sim, "1", ["i=1-2"]) == [(1, DENIED.format("…")), (1, MISSING)]
    denied, missing, silent = status_of(sim).causes
    assert silent.title == "1 job failed: exited with code 1, with no error message recorded"
    assert found(sim, cause=parse_cause(denied.id)) == ["1/main/1", "1/main/3", "1/main/5"]
    assert found(sim, cause=parse_cause(missing.id)) == ["1/main/2"]
    assert found(sim, cause=parse_cause(silent.id)) == ["1/main/4"]
    assert len(found(sim, cause=parse_cause("exit_code-1"))) == 5
    assert found(sim, cause=parse_cause("exit_code-2")) == []


def test_retrying_a_group_reopens_only_its_jobs_and_what_they_held_up(sim):
    sim.connect(cpus=4)
    sim.submit_steps(CHAIN)
    fail(sim, DENIED.format("a"), MISSING, DENIED.format("b"), DENIED.format("c"))
    denied, _, skipped = status_of(sim).causes
    assert (denied.can_retry, skipped.can_retry) == (True, False)
    assert len(found(sim, cause=parse_cause(skipped.id))) == 4
    preview = preview_of_retry(sim, denied)
    sim.steer("retry", "1/a/4")
    fail(sim, MISSING)

    assert act(sim, "retry", preview) == 2
    assert states(sim, "1/a") == ["ready", "failed", "ready", "failed"]
    assert states(sim, "1/b") == ["waiting", "skipped", "waiting", "skipped"]


def test_a_job_that_fails_again_does_not_keep_its_earlier_message(sim):
    sim.connect()
    sim.submit(1)
    fail(sim, MISSING)
    sim.steer("retry", "1")
    fail(sim, "")
    assert groups(sim) == [(1, Reason.EXIT_CODE)]


def test_groups_that_turn_out_to_differ_only_in_a_name_become_one(sim):
    sim.connect(cpus=5)
    sim.submit(5)
    messages = [f"KeyError: sample {name} is unknown" for name in ("ab", "cd", "ef", "gh", "ij")]
    fail(sim, *messages[:2])
    assert len(groups(sim)) == 2
    fail(sim, *messages[2:])
    assert groups(sim) == [(5, "KeyError: sample … is unknown")]


def test_rare_causes_are_counted_and_can_be_listed_and_hide_no_cancelled_jobs(sim):
    sim.connect(cpus=24)
    sim.submit(24)
    sim.disconnect()
    fail(sim, *(f"E{n}Error: no" for n in range(23)))
    sim.steer("cancel", "1")
    sim.finish(*sim.assigned(), Reason.CANCELLED)

    status = status_of(sim)
    assert [each.state for each in status.causes] == ["failed"] * 20 + ["cancelled"]
    assert status.more_causes.in_words() == "3 more jobs failed, with 3 other causes"
    rest = status_of(sim, first=status.more_causes.first_cause)
    assert [each.error for each in rest.causes] == [f"E{n}Error: no" for n in (20, 21, 22)]
    assert rest.more_causes is None


@pytest.mark.parametrize("text", ["KeyError", "exit_code-f", "timeout-1-2", "exit_code-1-", "x-1"])
def test_a_mistyped_cause_is_refused(text):
    with pytest.raises(BadInput, match="is not the id of a cause"):
        parse_cause(text)
