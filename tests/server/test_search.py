"""Searching for batches by their number, their address or their text."""

import pytest
from msgspec.structs import replace

from surefoot.core.search import BatchText, Match, folded, match, possible_address
from surefoot.protocol.overviews import SearchQuery
from surefoot.protocol.states import Role
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches import search
from surefoot.server.caller import OWNER, Caller


def submit(sim, name, step="main", run="true", **options):
    return int(sim.submit_steps({step: {"run": run}}, keys={"name": name}, **options))


def permissions(sim, user=None):
    return Permissions(sim.reader, Caller(Role.USER, user=user) if user else OWNER)


def pages(sim, text, user=None, **filters):
    query, caller = SearchQuery(text=text, **filters), permissions(sim, user)
    addressed = search.addressed_by(text, sim.reader, caller).batch
    while True:
        hits, before = search.find_page(
            query, search.filter_of(query, caller), addressed, sim.reader
        )
        yield [hit.batch for hit in hits]
        if before is None:
            return
        query = replace(query, before=before)


def found(sim, text, **options):
    return [batch for page in pages(sim, text, **options) for batch in page]


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("zurich", "Zürich"),
        ("ZÜRICH", "zurich"),
        ("Zu\u0308rich", "Zürich"),
        ("straße", "STRASSE"),
        ("lodz", "Łódź"),
        ("istanbul", "İSTANBUL"),
        ("οδος", "ΟΔΌΣ"),
        ("ёлка", "Елка"),
        ("ｶﾞｽ", "ガス"),
        ("שלום", "שָׁלוֹם"),
        ("new  york ", "New\u00a0York"),
    ],
)
def test_case_accents_and_width_make_no_difference(typed, name):
    assert match(folded(typed), BatchText(folded(name))) is Match.WHOLE_NAME


@pytest.mark.parametrize(("typed", "name"), [("カス", "ガス"), ("하", "한"), ("कम", "काम")])
def test_marks_that_make_another_word_are_kept(typed, name):
    assert match(folded(typed), BatchText(folded(name))) is None


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        (" #5 ", "5"),
        ("12/align/7", "12/align/7"),
        ("https://batch.example.org:8443/ui/b/12/align/7?stream=stderr#log", "12/align/7"),
        ("/ui/jobs/12/tumor", "12/tumor"),
        ("/ui/workflows/5", "/ui/workflows/5"),
    ],
)
def test_an_address_is_taken_from_a_number_or_a_link(typed, address):
    assert possible_address(typed) == address


def test_the_best_match_comes_first_however_old_and_every_page_follows_on(sim):
    sim.checking = False
    best = [
        submit(sim, "Zürich"),
        submit(sim, "zurich-west"),
        submit(sim, "rain in ZU\u0308RICH"),
        submit(sim, "Oberzürich"),
        submit(sim, "weather", step="zurich"),
    ]
    weak = [
        submit(sim, f"other {n}", run=f"fetch --city=Zürich {n}", user="ada" if n < 25 else "bob")
        for n in range(55)
    ]
    submit(sim, "unrelated")
    assert [*map(len, pages(sim, "zurich"))] == [25, 25, 10]
    assert found(sim, "ZÜRICH") == best + weak[::-1]
    assert found(sim, "zurich", owner="bob") == weak[:24:-1]
    assert found(sim, "zurich RAIN") == [3]
    assert found(sim, "true weather zurich zur e") == [5]
    assert found(sim, "true weather zurich zur x") == []
    assert found(sim, "") == list(range(61, 0, -1))
    assert found(sim, "5")[:3] == [5, 11, 60]  # Batch 11 is "other 5", and batch 60 is "other 54".
    assert found(sim, "55") == [55] and found(sim, "#5") == [5]
    assert found(sim, "last") == [61]


def test_wildcards_are_text_and_added_steps_are_found(sim):
    for name in ("100%_done!", "100 xdone", "東京タワー"):
        submit(sim, name)
    assert [found(sim, text) for text in ("%", "_", "0%_", "!", "\\", "京")] == (
        [[1], [1], [1], [1], [], [3]]
    )
    submit(sim, "ignored", step="polish", run="buff straße", into=2)
    assert [found(sim, text) for text in ("polish xdone", "strasse true", "ignored")] == (
        [[2], [2], []]
    )


def test_nothing_is_found_in_a_project_that_the_user_may_not_see(sim):
    submit(sim, "mine", step="tumor", project="~ada")
    submit(sim, "mine too", step="align", project="~bob", user="bob")
    assert [found(sim, text, user="ada") for text in ("mine", "2", "2/align/1", "last")] == (
        [[1], [], [], [1]]
    )
    assert found(sim, "mine", user="ada", project="~bob") == []
    assert found(sim, "#1", owner="bob") == []

    def addressed(text):
        return search.addressed_by(text, sim.reader, permissions(sim, "ada"))

    assert addressed("last/tumor/1").scope.address == "1/tumor/1"
    assert addressed("2/align").problem == "there is no batch 2 in your projects."
    assert "has no step" in addressed("1/tumour").problem
    assert addressed("2").problem is None


def test_newer_weak_matches_follow_a_page_that_ends_among_older_good_ones(sim):
    sim.checking = False
    good = [submit(sim, f"rain {n}", run=f"true {n}") for n in range(26)]
    weak = submit(sim, "other", run="fetch rain")
    assert found(sim, "rain") == [*good[::-1], weak]
