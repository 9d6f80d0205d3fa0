"""Treat a sheet's rows as data: filter them, group them, and join them with other rows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from surefoot.errors import BadInput
from surefoot.spec import word_lists
from surefoot.spec.formulas import Conditions, Formula
from surefoot.spec.sheets.records import column_name
from surefoot.spec.sources import Rows
from surefoot.spec.text import counted, quoted, suggestion

_ROWS_NAMED = 3


def filtered(sheet: Rows, where: Formula) -> Rows:
    where.check(sheet.columns)
    conditions, kept = Conditions([where], sheet.lists), []
    used = [(name, at) for at, name in enumerate(sheet.columns) if name in where.other_names]
    for at, row in enumerate(sheet.rows):
        try:
            if not conditions.first_false({name: row[column] for name, column in used}):
                kept.append(at)
        except BadInput as error:
            raise BadInput(f"{sheet.row_place(at)}: {error}") from None
    return _only(sheet, kept)


def _only(sheet: Rows, kept: Sequence[int]) -> Rows:
    return replace(
        sheet, rows=[sheet.rows[at] for at in kept], numbers=[sheet.numbers[at] for at in kept]
    )


def _indexes(sheet: Rows, names: Iterable[str], purpose: str) -> list[int]:
    indexes = {column_name(name): at for at, name in enumerate(sheet.columns)}
    for name in names:
        if column_name(name) not in indexes:
            hint = suggestion(name, sheet.columns)
            raise BadInput(f"{sheet.origin} has no column {quoted(name)} to {purpose}. {hint}")
    return [indexes[column_name(name)] for name in names]


def grouped(
    sheet: Rows, by: Sequence[str], wanted: Collection[str], as_lists: Collection[str] = ()
) -> Rows:
    """Return one row for each distinct value of the `by` columns.

    A `wanted` column that varies within any group becomes a list, with one value for each row of
    the group. So does a column in `as_lists`, because its length must not depend on whether it
    happens to vary. Other columns that vary are dropped.
    """
    keys, groups = _indexes(sheet, by, "group by"), defaultdict(list)
    for at, row in enumerate(sheet.rows):
        groups[tuple(row[key] for key in keys)].append(at)
    members = [[sheet.rows[at] for at in group] for group in groups.values()]
    varying = {
        column
        for column, name in enumerate(sheet.columns)
        if (name in as_lists and column not in keys)
        or any(row[column] != rows[0][column] for rows in members for row in rows)
    }
    kept = [at for at, name in enumerate(sheet.columns) if at not in varying or name in wanted]
    return Rows(
        tuple(sheet.columns[column] for column in kept),
        [
            [
                word_lists.joined(r[at] for r in rows) if at in varying else rows[0][at]
                for at in kept
            ]
            for rows in members
        ],
        sheet.origin,
        sheet.unit,
        [sheet.numbers[group[0]] for group in groups.values()],
        sheet.warnings,
        tuple(sheet.columns[column] for column in kept if column in varying),
    )


def joined(
    sheet: Rows,
    name: str,
    other: Rows,
    on: Mapping[str, str],
    wanted: Collection[str],
    is_optional: bool,
) -> Rows:
    """Add to each row the `wanted` columns of the one row of `other` that matches it.

    `on` maps each column of `sheet` to the column of `other` that must have the same value.
    """
    mine, theirs = _key_columns(sheet, list(on)), _key_columns(other, list(on.values()))
    matches = defaultdict(list)
    for at, row in enumerate(other.rows):
        matches[tuple(row[column] for column in theirs)].append(at)
    taken = sorted({*_indexes(other, sorted(wanted), f"give to {name}"), *theirs})
    rows = []
    bad: list[tuple[int, tuple[str, ...], list[int]]] = []
    for at, row in enumerate(sheet.rows):
        key = tuple(row[column] for column in mine)
        found = matches.get(key, []) if all(key) else []  # Two blank cells are not a match.
        if len(found) > 1 or not (found or is_optional):
            bad.append((at, key, found))
        rows.append([*row, *(other.rows[found[0]][each] if found else "" for each in taken)])
    if bad:
        at, key, found = bad[0]
        problem = _join_problem(name, other, dict(zip(on.values(), key, strict=True)), found)
        numbers = ", ".join(str(sheet.numbers[each[0]]) for each in bad[1 : 1 + _ROWS_NAMED])
        numbers += ", ..." if len(bad) > 1 + _ROWS_NAMED else ""
        more = f" It also fails for {counted(len(bad) - 1, 'more row')}: {numbers}."
        raise BadInput(f"{sheet.row_place(at)}: {problem}{more if bad[1:] else ''}")
    columns = {f"{name}.{other.columns[at]}": other.columns[at] in other.lists for at in taken}
    return replace(
        sheet,
        columns=(*sheet.columns, *columns),
        rows=rows,
        warnings=[*sheet.warnings, *other.warnings],
        lists=(*sheet.lists, *(column for column, is_list in columns.items() if is_list)),
    )


def _key_columns(sheet: Rows, names: list[str]) -> list[int]:
    indexes = _indexes(sheet, names, "join on")
    for name in (sheet.columns[at] for at in indexes if sheet.columns[at] in sheet.lists):
        raise BadInput(
            f"the column {quoted(name)} of {sheet.origin} varies within a group, so a join cannot "
            "use it. Add the column to by."
        )
    return indexes


def _join_problem(name: str, other: Rows, key: Mapping[str, str], found: Sequence[int]) -> str:
    sought = " and ".join(f"{column} is {quoted(value)}" for column, value in key.items())
    if not found:
        return (
            f"the join {name} finds no row of {other.origin} whose {sought}. To allow that, set "
            "optional: true in the join."
        )
    numbers = ", ".join(str(other.numbers[at]) for at in found[:_ROWS_NAMED])
    more = ", ..." if len(found) > _ROWS_NAMED else ""
    return (
        f"the join {name} finds {counted(len(found), 'row')} of {other.origin} whose {sought} "
        f"({numbers}{more}), but it needs one. Narrow it with on or where, or merge the rows with "
        "by."
    )
