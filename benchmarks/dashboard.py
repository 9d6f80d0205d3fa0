"""What the dashboard costs: for a large batch, for a long log, and to a batch that is running."""

import threading
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.history import JOBS, MILLION, finish
from benchmarks.rig import Figure, Home, in_turn, new_home, ratio
from tests.support.visitor import Visitor


def visitor_of(home: Home) -> Visitor:
    return Visitor(home.json("ui")["url"])


def page_seconds(visitor: Visitor, path: str) -> float:
    began = time.perf_counter()
    reply = visitor.ask(path)
    assert reply.status == 200, reply.text
    return time.perf_counter() - began


def batch_page(rounds: int) -> Iterator[Figure]:
    for fails_every, what in ((None, "finished jobs"), (100, "jobs, 1% failed")):
        with new_home() as small, new_home() as large:
            finish(small, 1000, fails_every=fails_every)
            finish(large, MILLION, fails_every=fails_every)
            pages = [partial(page_seconds, visitor_of(home), "/ui/b/1") for home in (small, large)]
            times = in_turn(10 * rounds, small=pages[0], large=pages[1])
            name = f"the page of a million {what}, against 1,000"
            yield ratio(name, times["large"], times["small"], 3)


def watchers(rounds: int) -> Iterator[Figure]:
    """Each asks as the page's script does. A browser's own work is not on the server's CPUs."""
    waits: list[float] = []

    def watch(visitor: Visitor, done: threading.Event) -> None:
        while not done.wait(waits[-1] if waits else 2):
            reply = visitor.ask("/ui/b/last", **{"Surefoot-Refresh": "1"})
            assert reply.status == 200, reply.text
            waits.append(float(reply.getheader("Surefoot-Refresh")))

    def run(home: Home, dashboards: int) -> float:
        done = threading.Event()
        threads = [
            threading.Thread(target=watch, args=(visitor_of(home), done)) for _ in range(dashboards)
        ]
        for thread in threads:
            thread.start()
        seconds = home.seconds("run", "--range", f"1-{JOBS}", "--", "/bin/true", "{i}")
        done.set()
        for thread in threads:
            thread.join()
        return seconds

    with new_home() as home:
        home.seconds("run", "--", "true")
        times = in_turn(2 * rounds, alone=lambda: run(home, 0), watched=lambda: run(home, 5))
    name = "20,000 jobs with five dashboards open, against none"
    figure = ratio(name, times["watched"], times["alone"], 1.1)
    figure.detail += f"; {len(waits)} pages, every {sum(waits) / len(waits):.1f}s"
    yield figure


def long_log(rounds: int) -> Iterator[Figure]:
    with new_home() as home:
        for size in ("64K", "1G"):
            script = f"head -c {size} < <(yes a line of a log that goes on and on)"
            home.seconds("run", "--json", "--max-log", "2G", "--shell", script)
        page = partial(page_seconds, visitor_of(home))
        times = in_turn(
            10 * rounds, short=lambda: page("/ui/b/1/main/1"), long=lambda: page("/ui/b/2/main/1")
        )
        yield ratio("a job's page with a 1 GB log, against 64 KB", times["long"], times["short"], 2)
