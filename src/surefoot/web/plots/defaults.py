"""Guess which plot and which order someone wants to see first, from the names of a sweep."""

import re

from surefoot.protocol.job_tables import RETURNS, VALUES, Examples
from surefoot.spec.returns import number_in
from surefoot.web.plots.scatter import MOST_COLOURS

_SMALLER_IS_BETTER = {
    *("loss", "error", "err", "errors", "mse", "rmse", "mae", "perplexity", "ppl", "cost"),
    *("latency", "residual"),
}
_LARGER_IS_BETTER = {
    *("accuracy", "acc", "score", "f1", "auc", "precision", "recall", "reward", "r2", "bleu"),
    *("iou", "throughput", "fitness", "likelihood"),
}
_OTHER_CHUNK_NAMES = {"last", "step", "range"}


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])", name)}


def _has_numbers(texts: list[str]) -> bool:
    return any(number_in(text) is not None for text in texts)


def first_y(examples: Examples) -> str:
    """Prefer a number that is named like a measure of quality. `progress` comes last."""

    def rank(name: str) -> tuple[bool, bool, bool]:
        is_measure = bool(_words(name) & (_SMALLER_IS_BETTER | _LARGER_IS_BETTER))
        return name == "progress", not _has_numbers(examples.returns[name]), not is_measure

    return RETURNS + min(examples.returns, key=rank)


def best_first(column: str) -> str:
    """Return the order that puts the best value of a column first, as far as its name tells."""
    words = _words(column.removeprefix(RETURNS))
    is_descending = words & _LARGER_IS_BETTER and not words & _SMALLER_IS_BETTER
    return f"-{column}" if is_descending else column


def _varied(examples: Examples) -> dict[str, list[str]]:
    is_chunked = examples.values.keys() >= {"first", *_OTHER_CHUNK_NAMES}
    return {
        name: texts
        for name, texts in examples.values.items()
        if len(texts) > 1 and not (is_chunked and name in _OTHER_CHUNK_NAMES)
    }


def first_x(examples: Examples) -> str:
    """Prefer the item's value that is a number and varies the most."""
    values = _varied(examples) or examples.values
    if not values:
        return "job"
    return VALUES + max(values, key=lambda name: (_has_numbers(values[name]), len(values[name])))


def first_colour(examples: Examples, x: str) -> str:
    """Choose another of the item's values, if it has few enough for a colour each."""
    varied = _varied(examples)
    names = [name for name in varied if len(varied[name]) <= MOST_COLOURS and VALUES + name != x]
    return VALUES + min(names, key=lambda name: _has_numbers(varied[name])) if names else ""
