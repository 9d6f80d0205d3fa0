"""The small HTML tables that a notebook shows. Every text is escaped here."""

from collections.abc import Sequence
from html import escape

from surefoot.protocol.states import JobState
from surefoot.protocol.views import Status
from surefoot.spec.text import printable, shortened

ROWS_SHOWN = 20
_CELL_CHARACTERS = 160
_CAUSES_SHOWN = 3
# These classes stop a notebook from reading the dollar signs of a command as mathematics.
_OPENING = '<div class="tex2jax_ignore mathjax_ignore">'

Cell = str | int


def _text(text: str, width: int = 1000) -> str:
    return escape(shortened(printable(text), width))


def paragraph(text: str) -> str:
    return f"{_OPENING}<p>{_text(text)}</p></div>"


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[Cell]], total: int) -> str:
    """Format the first few of `total` rows."""
    numeric = [isinstance(cell, int) for cell in rows[0]] if rows else [False] * len(headings)
    sides = ["right" if is_number else "left" for is_number in numeric]

    def line(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(sides, cells, strict=True)
        inner = "".join(f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in pairs)
        return f"<tr>{inner}</tr>"

    def shown(heading: str, cell: Cell) -> str:
        text = f"{cell:,}" if isinstance(cell, int) else _text(cell, _CELL_CHARACTERS)
        return f"<code>{text}</code>" if heading == "command" else text

    body = "".join(line("td", [*map(shown, headings, row)]) for row in rows[:ROWS_SHOWN])
    more = total - len(rows[:ROWS_SHOWN])
    return (
        f"{_OPENING}<p><b>{_text(title)}</b></p><table><thead>{line('th', headings)}</thead>"
        f"<tbody>{body}</tbody></table>{f'<p>and {more:,} more</p>' if more else ''}</div>"
    )


def status_table(status: Status) -> str:
    states = [state.value for state in JobState if getattr(status.counts, state.value, 0)]
    rows: list[list[Cell]] = [
        [step.name, step.total, *(getattr(step.counts, state) for state in states), step.cached]
        for step in status.steps[:ROWS_SHOWN]
    ]
    title = f"batch {status.address} ({status.name}): {status.shown_state}"
    notes = [
        ": ".join(filter(None, (cause.example, cause.message, cause.error)))
        for cause in status.causes[:_CAUSES_SHOWN]
    ]
    notes += (obstacle.message for obstacle in status.obstacles[:_CAUSES_SHOWN])
    counts = table(title, ("step", "jobs", *states, "cached"), rows, len(status.steps))
    return counts + "".join(map(paragraph, notes))


def progress_bar(done: int, total: int, text: str) -> str:
    bar = f'<progress value="{done}" max="{max(total, 1)}" style="width:20em"></progress>'
    return f"{_OPENING}{bar} {_text(text)}</div>"
