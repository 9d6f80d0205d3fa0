"""The list of jobs and the table of returns: sorting, filtering, the plot, and selecting jobs."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.browser import go_to, serious_problems
from tests.support.harness import gate, until
from tests.support.visitor import Visitor

pytestmark = pytest.mark.slow
LONG = "x" * 9000 + "END"
CITIES = f"""city,year,loss
New York,2020,0.5
New York,2021,nan
O'Hare,2020,-inf
"Washington, DC",2020,=A1
a=b,2020,1e-400
{LONG},2020,
Oslo,1999,3
Rome,2020,0.25
"""
SWEEP = f"""
    steps:
      prepare: {{run: "true"}}
      fit:
        each: {{sheet: cities.csv}}
        when: year != "1999"
        run: |
          for n in 1 2 3 4 5 6 7; do echo extra$n=$n; done >> "$SUREFOOT_RETURN"
          [ -z {{loss}} ] || echo loss={{loss}} >> "$SUREFOOT_RETURN"
          if [ {{city}} = Rome ]; then echo progress=0.4 >> "$SUREFOOT_RETURN"; {gate()}; fi
          [ {{year}} != 2021 -o -e $WORK/mended ]
"""


def expect_listed(page, numbers):
    expect(page.locator("#table .job a")).to_have_text([f"1/fit/{each}" for each in numbers])


@pytest.mark.one_ledger
def test_a_long_command_a_long_history_and_every_step_can_be_read(sf):
    steps = "".join(f"  s{n}: {{run: 'true', when: '1 == 2'}}\n" for n in range(501))
    sf.flow(
        f"steps:\n  long: {{run: 'false {LONG}', retries: 100, retry_delay: 0}}\n{steps}", code=1
    )
    visitor = Visitor(sf.json("ui")["url"])

    def follow(page, words):
        link = re.search(rf'href="([^"#]*)[^"]*">{words}', page)[1]
        return visitor.ask(link.replace("&amp;", "&")).text

    job = visitor.ask("/ui/b/1/long/1").text
    assert LONG in job
    assert "Events 1 to 200 of" in (earliest := follow(job, "Previous events"))
    assert "Next events" not in follow(earliest, "Next events")
    listed = follow(visitor.ask("/ui/b/1").text, "All 502 steps")
    everything = listed + follow(listed, "Next steps")
    assert LONG in everything and len(set(re.findall(r'id="step-\w+"', everything))) == 502


@pytest.mark.one_ledger
def test_a_sweep_can_be_read_filtered_plotted_and_steered_in_a_browser(sf, browser):
    sf.write("cities.csv", CITIES)
    sf.flow(SWEEP, "--detach")
    sf.until_counts("1", succeeded=6, failed=1, omitted=1, running=1)
    until(lambda: sf.job("1/fit/8").progress)
    page = browser.signed_in(sf, 1)
    expect(page.locator("#progress")).to_contain_text(re.compile(r"1/fit/8\s+40%"))
    expect(page.locator("#failures")).not_to_contain_text("omitted")
    page.locator("#omitted").get_by_role("link", name="1 job of fit").click()
    expect(page.locator("#table tbody tr")).to_have_text([re.compile("condition is false")])

    page.locator("#views").get_by_role("link", name="Returns").click()
    expect(page.get_by_label("Pages of jobs")).to_have_text("8 jobs")
    expect_listed(page, "35814267")
    expect(page.locator("#table")).to_contain_text("extra7")
    expect(page.locator("[id='job-1/fit/8']")).to_contain_text(re.compile(r"40%\s*returns so far"))
    page.locator("#table").get_by_role("link", name="loss").last.press("Enter")
    expect(page.get_by_role("heading", level=2)).to_contain_text("loss, descending")
    expect_listed(page, "18534267")

    long_value = page.locator("[id='job-1/fit/6'] details")
    expect(long_value.get_by_text(LONG)).to_be_hidden()
    long_value.locator("summary").press("Enter")
    expect(long_value.get_by_text(LONG)).to_be_visible()

    page.get_by_label("X axis").select_option("values.city")
    page.get_by_label("Y scale").select_option("log")
    page.get_by_role("button", name="Plot").click()
    expect(page.locator(".y-title")).to_have_text("loss (log scale)")
    expect(page.locator("figcaption")).to_contain_text("loss against city for 3 jobs")
    expect(page.locator("figcaption")).to_contain_text("2 jobs whose loss or city is NaN")
    expect(page.locator("figcaption")).to_contain_text("1 job with no loss or city.")
    expect(page.locator("figcaption")).to_contain_text("1 omitted job.")
    assert serious_problems(page) == []
    page.locator(".points a.hollow use").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("1/fit/8")

    go_to(page, "/ui/jobs/1")
    printed = page.locator("[id='job-1/fit/3'] .values").inner_text()
    for typed, found in (
        ("city=New York", "12"),
        ('city="New York" year = 2021', "2"),
        ("city=O\u2019Hare", "3"),
        ("city=Washington, DC", "4"),
        ("city=a=b, Rome", "58"),
        (printed, "3"),
        ("year=2020 town=Oslo", ""),
    ):
        page.get_by_label("Values").fill(typed)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect_listed(page, found)
    expect(page.locator("#problem")).to_contain_text('has "year=2020" and "town=Oslo".')
    expect(page.locator("#problem")).to_contain_text("The names are: city, year, loss.")

    page.set_viewport_size({"width": 390, "height": 800})
    for tab in ("returns", "jobs"):
        go_to(page, f"/ui/{tab}/1")
        assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def act(action, *jobs):
        for job in jobs:
            page.get_by_label(f"Select {job}").check()
        page.get_by_role("button", name=action, exact=True).click()
        page.get_by_role("button", name=f"{action} {len(jobs)} job").click()

    sf.touch("mended")
    act("Retry", "1/fit/2")
    page.get_by_role("link", name="Back to the list").click()
    act("Cancel", "1/fit/8")
    page.get_by_role("link", name="Back to the list").click()
    act("Redo", "1/prepare/1", "1/fit/5")
    expect(page.locator("#notice")).to_contain_text("2 jobs")
    assert page.url.endswith("/ui/jobs/1")
    sf.until_counts("1", succeeded=7, cancelled=1, omitted=1)
    assert [job.id for job in sf.jobs() if len(job.attempts) == 2] == [
        *("1/prepare/1", "1/fit/2", "1/fit/5")
    ]


def test_the_table_agrees_with_the_command_line_and_is_bounded_at_any_size(sf):
    script = """touch {i}.out; set -- 10 =A1 nan -0.5 9
        printf 'loss=%s\\nnote=\\377\\n' "$(shift $(({i} - 1)); echo $1)" >> "$SUREFOOT_RETURN"
        [ {i} != 5 ]"""
    visitor = Visitor(sf.json("ui")["url"])

    def ask(path, **query):
        return visitor.ask(f"/ui/{path}?{urlencode(query)}").text

    def numbers(path, **query):
        return [int(each) for each in re.findall(r'id="job-\d+/main/(\d+)"', ask(path, **query))]

    for batch in (1, 2):  # The second batch takes its returns from the cache.
        sf("run", "--range", "1-5", "--output", "{i}.out", "--shell", script, code=1)
        expected = sf("jobs", batch, "--csv", "--sort", "-returns.loss").out
        assert ask(f"returns-csv/{batch}", sort="-returns.loss") == expected
        assert numbers(f"returns/{batch}") == [4, 5, 1, 2, 3]
        assert numbers(f"returns/{batch}", state="succeeded", where="i=1,4-5") == [4, 1]
        assert f'href="/ui/returns/{batch}"' in ask(f"b/{batch}")

    sf.detach("--range", "1-900000000", "--chunk", 3, "--gpus", 99, "--", "true")
    sf("omit", "3/main", "--where", "i=4-9")
    assert 'href="/ui/returns/3"' not in (overview := ask("b/3"))
    assert "2 jobs of main</a>: omitted by a user" in overview
    assert numbers("jobs/3", sort="-seconds", cursor=100)[:2] == [301, 304]
    assert "Jobs 101 to 200 of 300,000,000" in ask("jobs/3", cursor=100)
    assert "Filter the jobs by state or by value" in ask("jobs/3", sort="first")
    assert numbers("jobs/3", sort="-first", where="i=1-18000")[0] == 17998
    assert numbers("jobs/3", where="first=7 last=9 step=1 range=7-9x1") == [7]

    sf("run", "--shell", 'for n in $(seq 45); do echo r$n=$n; done >> "$SUREFOOT_RETURN"')
    assert "See all their returns" in ask("jobs/4")
    assert ">r45</a>" not in (first := ask("returns/4")) and "Next columns" in first
    assert "against job for 1 job" in first
    assert ">r45</a>" in ask("returns/4", first_column=40)
    assert "The plot cannot be drawn" in ask("returns/4", x="values.none")
    assert "No job has returned a value yet" in ask("returns/3")
