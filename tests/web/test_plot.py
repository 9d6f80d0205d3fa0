"""Where a plot puts its points and ticks, and what it admits to leaving out."""

from itertools import pairwise

import pytest

from surefoot.protocol.job_tables import Examples, PlotData, Point
from surefoot.protocol.states import JobState
from surefoot.web.plots import defaults
from surefoot.web.plots.axes import axis
from surefoot.web.plots.scatter import Choice, scatter


@pytest.mark.parametrize(
    ("values", "scale", "labels"),
    [
        ("0.1 0.5 0.9", "", "0.2 0.4 0.6 0.8"),
        ("1 2 3", "", "1 2 3"),
        ("-25000 40000", "", "-20,000 0 20,000 40,000"),
        ("1e-5 1e-4 1e-3 0.01", "", "1e-5 1e-4 1e-3 1e-2"),
        ("1 10 100", "linear", "0 20 40 60 80 100"),
        ("16 32 64 256", "log", "20 50 100 200"),
        ("2 3", "log", "2 2.2 2.4 2.6 2.8 3"),
        ("1e-400 5e-400", "", "1e-400 2e-400 3e-400 4e-400 5e-400"),
        ("-1e999999999 1e999999999", "", "-1e999999999 -5e999999998 0 5e999999998 1e999999999"),
        ("1e-900 1 1e900", "", "1e-900 1e-600 1e-300 1e0 1e300 1e600 1e900"),
        ("0.25", "", "0.25"),
        ("0", "", "0"),
        ("7", "log", "7"),
        ("sgd 10 adam 9", "", "9 10 adam sgd"),
        ("1/main/10 1/main/2", "", "1/main/2 1/main/10"),
    ],
)
def test_an_axis_has_round_ticks_and_room_for_numbers_of_any_size(values, scale, labels):
    laid_out = axis(set(values.split()), scale, prefers_categories=True)
    assert [tick.label for tick in laid_out.ticks] == labels.split()
    assert sorted(laid_out.places) == sorted(values.split())
    assert all(0 < place < 1 for place in laid_out.places.values())
    assert all(0 <= one.place < other.place <= 1 for one, other in pairwise(laid_out.ticks))


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_point_is_level_with_the_tick_of_its_value(scale):
    laid_out = axis({"3", "100", "870"} if scale == "log" else {"3", "100", "290"}, scale, False)
    (tick,) = (each for each in laid_out.ticks if each.label == "100")
    assert laid_out.places["100"] == pytest.approx(tick.place)


def test_numbers_that_a_float_cannot_tell_apart_get_places_of_their_own():
    assert len(set(axis({"9007199254740992", "9007199254740993"}, "", False).places.values())) == 2


def test_a_plot_says_what_it_leaves_out_and_marks_unfinished_jobs():
    rows = [("1", "0.5", "a"), ("2", "0", "a"), ("3", "diverged", "b"), ("4", "8", None)]
    points = [Point(f"1/main/{x}", JobState.SUCCEEDED, x, y, colour) for x, y, colour in rows]
    points[0].state = JobState.RUNNING
    data = PlotData(points=points, eligible=5000, missing=2, not_finite=1)
    plot = scatter(data, Choice("values.i", "returns.loss", "values.model", y_scale="log"))
    assert [(m.job, m.series, m.is_final) for m in plot.marks] == [
        ("1/main/1", 0, False),
        ("1/main/4", None, True),
    ]
    assert plot.marks[0].top > plot.marks[1].top
    assert [(word, point.y) for word, point in plot.extremes] == [
        ("lowest", "0.5"),
        ("highest", "8"),
    ]
    for said in (
        "sample of 4 of the 5,000 jobs",
        "2 jobs with no loss or i",
        "1 job whose loss or i is NaN or infinite",
        "1 point whose loss is not a number",
        "1 point whose loss is zero or negative",
        "hollow",
    ):
        assert said in " ".join(plot.notes)


def test_many_values_share_colours_in_ranges():
    points = [Point("1/main/1", JobState.SUCCEEDED, "1", "1", str(n)) for n in range(1, 14)]
    data = PlotData(points=points, eligible=13, missing=0, not_finite=0)
    legend = scatter(data, Choice("values.i", "returns.y", "values.n")).legend
    assert legend == ["1 to 3", "4 to 6", "7 to 9", "10 to 12", "13"]


def test_the_first_plot_shows_a_measure_against_a_value_that_varies():
    examples = Examples(
        {"data": ["5"], "model": ["a", "b"], "rate": ["0.1", "0.2"]},
        {"progress": ["1"], "note": ["ok"], "epoch": ["3"], "valAccuracy": ["0.9"]},
    )
    assert defaults.first_x(examples) == "values.rate"
    assert defaults.first_colour(examples, "values.rate") == "values.model"
    assert defaults.best_first(defaults.first_y(examples)) == "-returns.valAccuracy"
    assert defaults.best_first("returns.score_error") == "returns.score_error"
