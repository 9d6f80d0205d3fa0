"""Lay out a scatter plot of jobs, and say in words what it shows and what it leaves out.

Places are percentages, so that the plot fills any width while its text keeps its size.
"""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from surefoot.protocol.job_tables import RETURNS, VALUES, PlotData, Point
from surefoot.protocol.states import JobState
from surefoot.spec.returns import number_in
from surefoot.spec.text import counted, shortened
from surefoot.web.plots import axes
from surefoot.web.plots.axes import Axis, Scale

MOST_COLOURS = 6
_PIXELS_PER_CHARACTER = 7
# The labels of the x axis fit side by side up to these totals of characters.
_CHARACTERS_ON_A_PHONE, _CHARACTERS_ON_A_DESKTOP = 34, 80
_TITLE_WIDTH = 80


class Choice(NamedTuple):
    """The columns and the scales of a plot. `colour` may be empty."""

    x: str
    y: str
    colour: str = ""
    x_scale: Scale = ""
    y_scale: Scale = ""


class Mark(NamedTuple):
    """One job's point. `left` and `top` are percentages."""

    job: str
    left: float
    top: float
    series: int | None
    """The number of its entry in the legend, or None if the job has no value to be coloured by."""
    is_final: bool
    title: str


class Plot(NamedTuple):
    """Everything that the template needs to draw a plot."""

    x_name: str
    y_name: str
    colour_name: str
    x: Axis
    y: Axis
    marks: list[Mark]
    legend: list[str]
    extremes: list[tuple[str, Point]]
    """The lowest and the highest point, each after a word that says which it is."""
    notes: list[str]

    @property
    def y_labels_width(self) -> int:
        return 12 + _PIXELS_PER_CHARACTER * max(len(tick.label) for tick in self.y.ticks)

    @property
    def x_labels_crowding(self) -> str:
        """The CSS class that tilts the labels of the x axis on the screens where they overlap."""
        needed = len(self.x.ticks) * (1 + max(len(tick.label) for tick in self.x.ticks))
        if needed > _CHARACTERS_ON_A_DESKTOP:
            return "tilted"
        return "tilted-when-narrow" if needed > _CHARACTERS_ON_A_PHONE else ""

    @property
    def tilted_labels_height(self) -> int:
        return 22 + 5 * max(len(tick.label) for tick in self.x.ticks)


def column_name(column: str) -> str:
    return column.removeprefix(RETURNS if column.startswith(RETURNS) else VALUES)


def scatter(data: PlotData, choice: Choice) -> Plot:
    points = data.points
    x = axes.axis({each.x for each in points}, choice.x_scale, choice.x.startswith(VALUES))
    y = axes.axis({each.y for each in points}, choice.y_scale, choice.y.startswith(VALUES))
    drawn = [each for each in points if each.x in x.places and each.y in y.places]
    series, legend = _series({each.colour for each in drawn if each.colour is not None})
    marks = [
        Mark(
            job=each.job,
            left=round(100 * x.places[each.x], 2),
            top=round(100 * (1 - y.places[each.y]), 2),
            series=series.get(each.colour or "") if choice.colour else 0,
            is_final=each.state is JobState.SUCCEEDED,
            title=_title(each, choice),
        )
        for each in drawn
    ]
    names = map(column_name, (choice.x, choice.y, choice.colour))
    notes = [*_notes_on_jobs(data, choice), *_notes_on_axes(points, choice, x, y)]
    if not all(mark.is_final for mark in marks):
        notes.append("A hollow point is a job that is still running, or that did not succeed.")
    return Plot(next(names), next(names), next(names), x, y, marks, legend, _extremes(drawn), notes)


def _series(colours: set[str]) -> tuple[dict[str, int], list[str]]:
    """Give each value a colour. If there are too many values, neighbours share a colour."""
    ordered = axes.in_order(colours)
    size = max(1, math.ceil(len(ordered) / MOST_COLOURS))
    groups = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    legend = [group[0] if len(group) == 1 else f"{group[0]} to {group[-1]}" for group in groups]
    return {text: at // size for at, text in enumerate(ordered)}, legend


def _title(point: Point, choice: Choice) -> str:
    named = {choice.x: point.x, choice.y: point.y, choice.colour: point.colour}
    values = (
        f"{column_name(column)}={shortened(text, _TITLE_WIDTH)}"
        for column, text in named.items()
        if text is not None
    )
    state = "" if point.state is JobState.SUCCEEDED else f" ({point.state})"
    return f"{point.job}{state}: {', '.join(values)}"


def _extremes(points: list[Point]) -> list[tuple[str, Point]]:
    numbered = [(number, each) for each in points if (number := number_in(each.y)) is not None]
    if len({number for number, _ in numbered}) < 2:
        return []
    number_of = itemgetter(0)
    return [
        ("lowest", min(numbered, key=number_of)[1]),
        ("highest", max(numbered, key=number_of)[1]),
    ]


def _notes_on_jobs(data: PlotData, choice: Choice) -> Iterator[str]:
    either = " or ".join(dict.fromkeys(map(column_name, (choice.y, choice.x))))
    if len(data.points) < data.eligible:
        yield (
            f"This is a random sample of {len(data.points):,} of the {data.eligible:,} jobs that "
            "have both values. It includes the smallest and the largest number on each axis."
        )
    if data.missing:
        yield f"Left out: {counted(data.missing, 'job')} with no {either}."
    if data.omitted:
        yield f"Left out: {counted(data.omitted, 'omitted job')}."
    if data.not_finite:
        yield f"Left out: {counted(data.not_finite, 'job')} whose {either} is NaN or infinite."


def _notes_on_axes(points: list[Point], choice: Choice, x: Axis, y: Axis) -> Iterator[str]:
    columns = [
        (choice.x, x, [each.x for each in points]),
        (choice.y, y, [each.y for each in points]),
    ]
    for column, axis, texts in columns:
        name = column_name(column)
        undrawn = [text for text in texts if text not in axis.places]
        words = sum(number_in(text) is None for text in undrawn)
        if words:
            yield f"Not drawn: {counted(words, 'point')} whose {name} is not a number."
        if len(undrawn) > words:
            yield (
                f"Not drawn: {counted(len(undrawn) - words, 'point')} whose {name} is zero or "
                "negative, which a log scale cannot show."
            )
        if axis.kind == "categories" and len(axis.ticks) < len(axis.places):
            labelled, values = len(axis.ticks), len(axis.places)
            yield f"Only {labelled} of the {values:,} values of {name} have a label."
