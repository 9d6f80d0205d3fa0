"""Lay out one axis of a plot: where each value goes, and which ticks are labelled.

A job may return 1e-400 or a number of 30 digits, so the arithmetic is decimal, and not in floats.
"""

import math
import re
from collections.abc import Collection, Iterable
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, Context, Decimal, localcontext
from typing import Literal, NamedTuple

from surefoot.spec.returns import number_in
from surefoot.spec.text import shortened

Scale = Literal["", "linear", "log"]
"""An empty scale is chosen from the values."""
MOST_CATEGORIES_LABELLED = 20
_ARITHMETIC = Context(prec=40, Emin=MIN_EMIN, Emax=MAX_EMAX)
_MARGIN = 0.04
_MOST_TICKS = 6
_LABEL_WIDTH = 16
# Numbers that agree in this many digits are drawn as one, so that a tick's label stays readable.
_DIGITS_TOLD_APART = 18


class Tick(NamedTuple):
    """A labelled place on an axis, from 0 at its start to 1 at its end."""

    place: float
    label: str


class Axis(NamedTuple):
    """The ticks of an axis, and the place of each value. A value with no place cannot be drawn."""

    kind: Literal["linear", "log", "categories"]
    places: dict[str, float]
    ticks: list[Tick]


def axis(texts: Collection[str], scale: Scale, prefers_categories: bool) -> Axis:
    """Lay out the distinct values `texts`, none of which is NaN or an infinity.

    If numbers are mixed with other text, `prefers_categories` says whether the text must be drawn.
    """
    numbers = {text: number for text in texts if (number := number_in(text)) is not None}
    is_mixed = len(numbers) < len(texts)
    if not numbers or (is_mixed and prefers_categories and len(texts) <= MOST_CATEGORIES_LABELLED):
        return _categories(texts)
    with localcontext(_ARITHMETIC):
        if scale == "log" or (not scale and _suits_log(sorted(numbers.values()))):
            return _log({text: number for text, number in numbers.items() if number > 0})
        return _linear(numbers)


def in_order(texts: Iterable[str]) -> list[str]:
    """Sort numbers first, and then other text, in which s2 comes before s10."""

    def key(text: str) -> tuple[bool, Decimal, str]:
        number = number_in(text)
        if number is None or number.is_nan():
            return True, Decimal(0), re.sub("[0-9]+", lambda digits: digits[0].zfill(20), text)
        return False, number, text

    return sorted(sorted(texts), key=key)


def _categories(texts: Collection[str]) -> Axis:
    places = {text: (at + 0.5) / len(texts) for at, text in enumerate(in_order(texts))}
    every = max(1, math.ceil(len(texts) / MOST_CATEGORIES_LABELLED))
    ticks = [Tick(place, _category_label(text)) for text, place in places.items()]
    return Axis("categories", places, ticks[::every])


def _category_label(text: str) -> str:
    """Keep the end of a path, which is where paths differ, and the start of any other text."""
    if "/" in text:
        return shortened(text[::-1], _LABEL_WIDTH)[::-1]
    return shortened(text, _LABEL_WIDTH)


def _suits_log(ascending: list[Decimal]) -> bool:
    """Say whether a linear scale would crowd most of the numbers at its start."""
    least, middle, most = ascending[0], ascending[(len(ascending) - 1) // 2], ascending[-1]
    return len(ascending) > 2 and least > 0 and most >= 100 * least and most >= 8 * middle


def _linear(numbers: dict[str, Decimal]) -> Axis:
    least, most = min(numbers.values()), max(numbers.values())
    if most - least <= abs(most).scaleb(-_DIGITS_TOLD_APART):
        return Axis("linear", dict.fromkeys(numbers, 0.5), [Tick(0.5, _single_label(least))])
    margin = (most - least) * Decimal(str(_MARGIN))
    start, stop = least - margin, most + margin

    def place(number: Decimal) -> float:
        return float((number - start) / (stop - start))

    is_whole = all(number == number.to_integral_value() for number in numbers.values())
    ticks = _round_numbers(start, stop, is_whole)
    is_plain = _is_plain(max(abs(least), abs(most)))
    return Axis(
        "linear",
        {text: place(number) for text, number in numbers.items()},
        [Tick(place(tick), _label(tick, is_plain)) for tick in ticks],
    )


def _round_numbers(start: Decimal, stop: Decimal, is_whole: bool) -> list[Decimal]:
    """List the multiples, from `start` to `stop`, of 1, 2 or 5 times a power of ten."""
    least_step = (stop - start) / _MOST_TICKS
    steps = (Decimal(digit).scaleb(least_step.adjusted()) for digit in (1, 2, 5, 10))
    step = next(each for each in steps if each >= least_step)
    if is_whole:
        step = max(step, Decimal(1))
    first = (start / step).to_integral_value(ROUND_CEILING)
    return [tick for at in range(_MOST_TICKS + 1) if (tick := (first + at) * step) <= stop]


def _log(numbers: dict[str, Decimal]) -> Axis:
    if not numbers:
        return Axis("log", {}, [])
    least, most = min(numbers.values()), max(numbers.values())
    # Measuring from the least number keeps a float's digits for what tells the numbers apart.
    decades = _log10(most / least)
    if decades < 1e-9:
        return Axis("log", dict.fromkeys(numbers, 0.5), [Tick(0.5, _single_label(least))])

    def place(number: Decimal) -> float:
        return (_log10(number / least) / decades + _MARGIN) / (1 + 2 * _MARGIN)

    if decades < 1:
        ticks = _round_numbers(least, most, is_whole=False)
    else:
        every = math.ceil(decades / _MOST_TICKS)
        powers = range(least.adjusted() // every * every, most.adjusted() + 2, every)
        digits = (1, 2, 5) if decades < 2 else (1,)
        ticks = [Decimal(digit).scaleb(power) for power in powers for digit in digits]
    ticks = [tick for tick in ticks if 0 <= place(tick) <= 1]
    is_plain = all(map(_is_plain, ticks))
    return Axis(
        "log",
        {text: place(number) for text, number in numbers.items()},
        [Tick(place(tick), _label(tick, is_plain)) for tick in ticks],
    )


def _log10(number: Decimal) -> float:
    return number.adjusted() + math.log10(number.scaleb(-number.adjusted()))


def _is_plain(number: Decimal) -> bool:
    return -4 <= number.adjusted() <= 6


def _single_label(number: Decimal) -> str:
    with localcontext(prec=_DIGITS_TOLD_APART):
        return _label(number, _is_plain(number))


def _label(number: Decimal, is_plain: bool) -> str:
    if not number:
        return "0"
    return f"{number.normalize():{',f' if is_plain else 'e'}}".replace("+", "")
