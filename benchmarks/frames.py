"""What the contact sheet of a long step costs."""

import subprocess
from collections.abc import Iterator
from functools import partial

from benchmarks.dashboard import page_seconds, visitor_of
from benchmarks.rig import SUREFOOT, Figure, Home, in_turn, new_home, ratio
from surefoot.protocol.frames import FRAMES_PER_PAGE
from tests.support.pictures import png

FEW, MANY = 100, 10_000


def _render(home: Home, frames: int) -> None:
    """Run a job for each frame. The bytes after the picture give each file its own digest."""
    (home.path / "frame.png").write_bytes(png(16, 9))
    files = ("--input", "frame.png", "--output", "f/{i}.png")
    script = "(cat frame.png; echo {i}) > f/{i}.png"
    command = [SUREFOOT, "run", "--range", f"1-{frames}", *files, "--shell", script]
    subprocess.run(command, cwd=home.path, env=home.env, capture_output=True, check=True)


def _pages(frames: int) -> dict[str, str]:
    sheet = "/ui/frames/1/main"
    return {
        "the first page of the sheet": sheet,
        "a middle page of the sheet": f"{sheet}?at={(frames - FRAMES_PER_PAGE) // 2}",
        "the last page of the sheet": f"{sheet}?backwards=true",
        "the batch's page": "/ui/b/1",
    }


def contact_sheet(rounds: int) -> Iterator[Figure]:
    with new_home() as small, new_home() as large:
        _render(small, FEW)
        _render(large, MANY)
        few, many = visitor_of(small), visitor_of(large)
        for (name, of_few), of_many in zip(_pages(FEW).items(), _pages(MANY).values(), strict=True):
            # The batch's page has no target here, because its grid and timeline grow until a step
            # has 1,000 jobs. `dashboard.batch_page` checks that they then stop growing.
            target = 3 if "sheet" in name else None
            if target:
                shown = [few.ask(of_few).text, many.ask(of_many).text]
                assert [page.count("/ui/thumbnail/") for page in shown] == [FRAMES_PER_PAGE] * 2
            times = in_turn(
                10 * rounds,
                few=partial(page_seconds, few, of_few),
                many=partial(page_seconds, many, of_many),
            )
            yield ratio(f"{name}, 10,000 frames against 100", times["many"], times["few"], target)
