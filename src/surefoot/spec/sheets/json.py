"""Read a sheet that is a JSON list of objects, or JSON Lines. The keys are its columns."""

import json
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from surefoot.errors import BadInput
from surefoot.spec.sheets.records import Record, column_name
from surefoot.spec.text import quoted

# No JSON value starts with #, so a # between values can only start a comment. A byte order mark
# appears between values where two files were concatenated.
_GAP = re.compile(r"[\s\ufeff]*(?:#[^\r\n]*[\s\ufeff]*)*")
_FIRST_OBJECT = re.compile(r'(\[\s*)?\{\s*"')


def is_json(path: str, text: str) -> bool:
    if path.lower().endswith((".json", ".jsonl", ".ndjson")):
        return True
    return bool(_FIRST_OBJECT.match(text, _after_gap(text, 0)))


def read_json(text: str, origin: str, wanted: Collection[str]) -> list[Record]:
    """Return the keys as row 0, followed by one row for each object.

    Only the keys in `wanted` must be present in every object.
    """
    objects = _objects(text, origin)
    keys = list(dict.fromkeys(key for each in objects for key in each))
    used = [key for key in keys if column_name(key) in wanted or len(keys) == 1]
    nested = {key for each in objects for key in each if isinstance(each[key], list | tuple)}
    columns = [key for key in keys if key not in nested]
    records = [Record(0, columns)]
    for number, each in enumerate(objects, 1):
        for key in used:
            if key not in each:
                raise BadInput(
                    f"{origin}, row {number} has no {quoted(key)}, although other rows have that "
                    "key."
                )
            if key in nested and isinstance(each[key], list | tuple):
                raise BadInput(
                    f"{origin}, row {number}, column {quoted(key)} contains a list or an object. "
                    "It must be a single value."
                )
        records.append(Record(number, [_as_text(each.get(key)) for key in columns]))
    return records


def _after_gap(text: str, offset: int) -> int:
    gap = _GAP.match(text, offset)
    assert gap
    return gap.end()


def _objects(text: str, origin: str) -> list[dict[str, Any]]:
    # Keep numbers as text, so that 3.10 does not become 3.1.
    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=tuple, strict=False
    )
    values: list[Any] = []
    offset = 0
    try:
        while (offset := _after_gap(text, offset)) < len(text):
            value, offset = decoder.raw_decode(text, offset)
            values += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        where = f"{origin}, line {error.lineno}, column {error.colno}"
        rest = text[error.pos : error.pos + 80].partition("\n")[0]
        found = f" The text there is {quoted(rest, 40)}." if rest.strip() else ""
        raise BadInput(f"{where} is not valid JSON: {error.msg}.{found}") from None
    except RecursionError:
        raise BadInput(f"{origin} is nested too deeply to be a list of rows.") from None
    spelled = _first_spelling()
    return [_as_dict(pairs, spelled, origin, number) for number, pairs in enumerate(values, 1)]


def _first_spelling() -> Callable[[str], str]:
    """Return a function that maps each key to the first spelling seen for its column.

    `Note` in one object and `note` in another are the same column, as they would be in a header.
    """
    first: dict[str, str] = {}
    return cache(lambda key: first.setdefault(column_name(key) or key, key))


def _as_dict(pairs: Any, spelled: Callable[[str], str], origin: str, number: int) -> dict[str, Any]:
    if not isinstance(pairs, tuple):
        raise BadInput(f'{origin}, row {number} must be an object, like {{"sample": "a"}}.')
    values = {}
    for key, value in pairs:
        if spelled(key) in values:
            raise BadInput(f"{origin}, row {number} has {quoted(key)} twice.")
        values[spelled(key)] = value
    return values


def _as_text(value: str | bool | None) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)
