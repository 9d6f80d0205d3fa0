"""What the preview of a redo says, and that the redo then does exactly that."""

import re

import pytest

from surefoot.core.explain.redo import numbers_in_words
from surefoot.web.dashboard.controls.redo import typed_numbers
from tests.support.harness import NOTE, gate
from tests.support.visitor import Visitor, hidden_fields, words_of

FILM = f"""
    steps:
      seed: {{outputs: [{{path: seed, temp: true}}], run: '{NOTE}; echo 7 > seed'}}
      render:
        each: {{range: 1-12, chunk: 4}}
        inputs: [scene, seed]
        outputs: ["f/{{i}}"]
        run: '{NOTE}; for f in {{outputs}}; do echo $RANDOM$RANDOM > $f; done'
      grade:
        each: {{range: 1-12, chunk: 2}}
        inputs: ["f/{{i}}"]
        outputs: ["g/{{i}}"]
        run: '{NOTE}; cp {{inputs}} g/'
      film: {{inputs: ["g/*"], outputs: [film], run: '{NOTE}; cat {{inputs}} > film'}}
"""


def test_numbers_are_listed_in_order_with_their_neighbours_joined():
    runs = [range(35, 36), range(10, 5, -1), range(1, 6), range(21, 30, 2), range(21, 30, 2)]
    assert numbers_in_words(runs) == "1-10, 21-29x2, 35"


def test_numbers_can_be_pasted_from_notes():
    assert typed_numbers(" 10\u201320; 35  40,\n50 - 60, -5 -2,") == "10-20,35,40,50-60,-5,-2"


@pytest.mark.slow
def test_the_page_and_the_command_name_the_whole_chunk_and_the_jobs_that_then_run(sf):
    sf.write("scene", "old")
    sf.flow(FILM)
    sf.write("scene", "new")
    sf.flow(FILM)
    sf.ran()
    visitor = Visitor(sf.json("ui")["url"])
    page = words_of(visitor.ask("/ui/redo/1/render?selected=6"))
    printed = sf("redo", "1/render/6", "--dry-run")
    for said in (
        "the whole chunk runs again: frames 5-8.",
        "checks 3 dependent jobs again",
        f"replace the published files in {sf.work}/",
        "read their declared inputs as they were at submission",
        "can no longer be viewed or downloaded once the redo starts",
        "jobs of seed run again first",
        "2 is newer, and has published",
        "also replace 8 other outputs",
    ):
        assert said in page and said in printed.out + printed.err
    assert re.search("a redo does not use the changes.* scene", page)
    assert not sf.status("1").is_live

    assert "frames 5-8" in sf("redo", "1/render", "--where", "i=6").err
    sf("wait", 1)
    assert sorted(sf.ran()) == ["film/1", "grade/5", "grade/7", "render/5", "seed/1"]

    for selected, problem in (("", "Nothing is selected"), ("x", "not a range"), ("99", "nothing")):
        reply = visitor.ask(f"/ui/redo/1/render?selected={selected}")
        assert problem in reply.text and not hidden_fields(reply)


@pytest.mark.slow
@pytest.mark.one_ledger
def test_redo_runs_only_the_jobs_that_its_page_listed_and_runs_them_once(sf):
    sf.detach("--range", "1-2", "--shell", f"[ {{i}} = 1 ] || {gate()}; {NOTE}")
    sf.until_counts("1", succeeded=1)
    visitor = Visitor(sf.json("ui")["url"])
    asked = visitor.ask("/ui/redo/1")
    assert "Redo 1 job<" in asked.text and "leaves out 1 job" in asked.text
    assert "example.org" not in visitor.ask("/ui/redo/1?back=//example.org").text
    sf.touch()
    sf("wait", 1)
    sf.ran()
    for _ in range(2):
        assert visitor.ask("/ui/redo/1", hidden_fields(asked)).getheader("Location") == "/ui/b/1"
        sf("wait", 1)
    assert sf.ran() == ["main/1"]
