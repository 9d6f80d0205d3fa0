"""The cache and publishing rules, with no ledger, no node and no file."""

import pytest

from surefoot.core.files import cache, publishing
from surefoot.core.files.cache import CacheQuery, EarlierResult, Hit, OwnHistory
from surefoot.core.files.cache_key import CacheKeyParts
from surefoot.core.files.publishing import PublishedOutput, Replacement
from surefoot.core.model.entities import Node
from surefoot.protocol.capabilities import ALL_CAPABILITIES
from surefoot.protocol.link import Traits
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import Miss, NodeState, NoteKind
from surefoot.spec.batch import Context, Publish
from surefoot.spec.files import File
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.produced_files import ProducedFiles


def parts(**inputs):
    return CacheKeyParts("cat", None, {}, inputs, [("o", False, "")], None, {}, None)


def query(**changes):
    return CacheQuery(parts(a="1"), "key", ["o"], True, True)._replace(**changes)


@pytest.mark.parametrize("switch", ["step_uses_cache", "batch_uses_cache"])
def test_with_the_cache_off_a_job_still_takes_its_own_result_but_no_other(switch):
    off = query(**{switch: False})
    assert cache.decide(off, None, entry=7).kind is Miss.NO_CACHE
    assert cache.decide(off, OwnHistory(5, "key", None, []), entry=7) == Hit(5)
    assert cache.decide(off, OwnHistory(5, "old key", None, []), entry=7).kind is Miss.NO_CACHE


def test_a_job_that_was_told_to_run_again_takes_no_result():
    assert cache.decide(query(), None, entry=7) == Hit(7)
    redone = OwnHistory(5, "key", Miss.REDO, ["by redo"])
    assert cache.decide(query(), redone, entry=7) == (Miss.REDO, ["by redo"])


def test_a_miss_names_what_changed_and_a_dry_run_does_not_guess():
    earlier = EarlierResult("lab", parts(a="0", b="2"), "cat")
    assert 'input "a" changed' in cache.explain_miss(query(), earlier).evidence
    waiting = query(parts=parts(a="0"), unmade=["b"])
    assert cache.decide(waiting, None, entry=7) is None
    assert cache.explain_miss(waiting, earlier) == (Miss.NEW, [])


def test_a_remote_caller_is_not_told_of_another_projects_result():
    theirs = [EarlierResult("theirs", parts(), "secret command")]
    assert cache.result_to_compare(theirs, "mine", SubmitterMode.REMOTE) is None
    assert cache.result_to_compare(theirs, "mine", SubmitterMode.LOCAL) == theirs[0]


def node(name, **traits):
    made = Node(name, name, "p", Resources(1000), 0.0)
    made.saved.state = NodeState.READY
    made.traits = Traits(**{"capabilities": ALL_CAPABILITIES} | traits)
    return made


@pytest.mark.parametrize(
    ("to", "is_remote", "publisher"),
    [
        (None, False, "own"),
        (None, True, "sharing"),
        ("/elsewhere", True, None),
        ("s3://bucket/out", False, "own"),
        ("s3://bucket/out", True, "new"),
    ],
)
def test_the_publisher_is_a_node_that_may_write_there(to, is_remote, publisher):
    nodes = [node("old", capabilities=()), node("new"), node("sharing", shared=("/nfs",))]
    context = Context(directory="/nfs/p", environment={}, publish=Publish(to), is_foreign=is_remote)
    chosen = publishing.choose_publisher(
        [*nodes, node("own", is_local=True)], [], context, publishing.Owner()
    )
    assert (chosen and chosen.id) == publisher


@pytest.mark.parametrize(
    ("account", "state", "is_connected", "publisher"),
    [
        ("ada", NodeState.READY, True, "acting"),
        ("ada", NodeState.READY, False, None),
        ("ada", NodeState.UNREACHABLE, False, None),
        ("ada", NodeState.DRAINING, True, "own"),
        (None, NodeState.READY, True, "own"),
    ],
)
def test_outputs_go_to_a_node_that_acts_as_their_submitter_even_if_it_must_reconnect(
    account, state, is_connected, publisher
):
    connected = [node("sharing", shared=("/nfs",)), node("own", is_local=True)]
    acting = node("acting", shared=("/nfs",), runs_as_submitter=True)
    acting.saved.state = state
    known = [*connected, acting]
    context = Context(directory="/nfs/p", environment={})
    chosen = publishing.choose_publisher(
        known if is_connected else connected, known, context, publishing.Owner(account)
    )
    assert (chosen and chosen.id) == publisher


@pytest.mark.parametrize(
    ("last_batch", "overwritten", "kind"),
    [(4, ["d/", "d/f"], NoteKind.REPLACED), (6, [], NoteKind.REPLACED_NEWER)],
)
def test_only_what_an_older_batch_published_there_may_be_overwritten(last_batch, overwritten, kind):
    # The earlier batch ran one directory up, where the same place was declared as sub/d/.
    files = [File("sub/d/"), File("sub/d/f", "1" * 64), File("sub/other", "2" * 64)]
    replacement = Replacement(5, 50, ["d/"], {"d/": PublishedOutput("sub/d", 40, last_batch)})
    found = replacement.files_to_overwrite({40: ProducedFiles(files)})
    assert [file.path for file in found] == overwritten
    assert list(replacement.notes([("d/f", "kept")])) == [kind]
