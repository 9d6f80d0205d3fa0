"""Draw the items of a random sweep."""

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random

from surefoot.errors import BadInput
from surefoot.spec import units
from surefoot.spec.sources import Rows
from surefoot.spec.text import quoted

Draw = Callable[[float], str]
"""Turns a number between 0 and 1 into a value."""
_LARGEST_INTEGER = 1 << 52


def sampled(count: int, seed: str, draws: Mapping[str, Draw]) -> Rows:
    """Draw `count` rows.

    Each name has its own stream of numbers. A larger count or one more name therefore leaves the
    earlier values as they were, and their jobs stay cached. Python promises that `random` gives the
    same numbers for a seed in every version, which is why no other method of `Random` is used.
    """
    streams = [(Random(f"{seed} {name}"), draw) for name, draw in draws.items()]
    rows = [[draw(stream.random()) for stream, draw in streams] for _ in range(count)]
    return Rows(tuple(draws), rows, "the sample", "value", range(1, count + 1))


def uniform(bounds: Sequence[str]) -> Draw:
    low, high = _bounds(bounds, _decimal)
    return lambda share: _rounded(low + share * (high - low), high - low, low, high)


def log_uniform(bounds: Sequence[str]) -> Draw:
    low, high = _bounds(bounds, _decimal)
    if low <= 0:
        raise BadInput("log_uniform needs bounds that are more than 0.")
    return lambda share: _rounded(low * (high / low) ** share, high - low, low, high)


def integer(bounds: Sequence[str]) -> Draw:
    low, high = _bounds(bounds, _whole)
    return lambda share: str(int(low) + int(share * (high - low + 1)))


def choice(values: Sequence[str]) -> Draw:
    if not values:
        raise BadInput("there are no values to choose from.")
    return lambda share: values[int(share * len(values))]


DISTRIBUTIONS = {each.__name__: each for each in (uniform, log_uniform, integer, choice)}


def _rounded(value: float, width: float, low: float, high: float) -> str:
    """Keep few enough digits that all machines agree, and enough to tell the values apart."""
    extra = math.ceil(math.log10(abs(value) / width)) if abs(value) > width else 0
    return repr(min(high, max(low, float(f"{value:.{6 + extra}g}"))))


def _bounds(written: Sequence[str], parse: Callable[[str], float]) -> tuple[float, float]:
    if len(written) != 2:
        raise BadInput("give the lowest and the highest value, like [0, 1].")
    low, high = map(parse, written)
    if low >= high:
        raise BadInput(f"the lowest value, {written[0]}, must be less than {written[1]}.")
    return low, high


def _whole(text: str) -> int:
    return units.parse_integer(text, -_LARGEST_INTEGER, _LARGEST_INTEGER)


def _decimal(text: str) -> float:
    try:
        if (number := float(text)) == 0 or 1e-100 <= abs(number) <= 1e100:
            return number
    except ValueError:
        pass
    raise BadInput(f"{quoted(text)} is not a number, or is too large or too small.")
