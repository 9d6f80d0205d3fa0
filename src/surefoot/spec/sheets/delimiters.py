"""Choose a sheet's delimiter by scoring the ways in which its text can be split."""

from collections.abc import Collection

from surefoot.errors import BadInput
from surefoot.spec.sheets.headers import top_of
from surefoot.spec.sheets.options import SheetOptions, how_to_set
from surefoot.spec.sheets.records import Record, Split
from surefoot.spec.sheets.sections import allowed_sections
from surefoot.spec.text import quoted

_Score = tuple[int, ...]


def best_split(
    splits: list[Split], wanted: Collection[str], options: SheetOptions, origin: str
) -> list[Record]:
    best = splits[0]
    if len(splits) > 1:
        scores = [_score(reading, wanted, options) for reading in splits]
        best, *equals = (r for r, s in zip(splits, scores, strict=True) if s == max(scores))
        for other in equals:
            _refuse_if_different(best, other, origin)
    if best.error or not best.records:
        raise BadInput(best.error or f"{origin} is empty.")
    return best.records


def _refuse_if_different(one: Split, other: Split, origin: str) -> None:
    if one.error:
        return  # The caller reports the parse error, which matters more than the ambiguity.
    rows = ((each for each in reading.records if not each.is_comment) for reading in (one, other))
    for first, second in zip(*rows, strict=False):
        if first.cells[: first.width()] != second.cells[: second.width()]:
            choices = f"{quoted(one.delimiter)} or {quoted(other.delimiter)}"
            raise BadInput(
                f"{origin} has more than one likely delimiter: row {first.number} splits as "
                f"{first.shown()} and as {second.shown()}. Set "
                f"{how_to_set('delimiter', 'CHARACTER')} to {choices}."
            )


def _score(reading: Split, wanted: Collection[str], options: SheetOptions) -> _Score:
    scores = []
    for section in allowed_sections(reading.records, options):
        if options.has_header:
            score = _score_with_header(section.records, wanted, options, bool(reading.error))
        else:
            score = _score_without_header(section.records, reading.delimiter)
        scores.append((*score, not reading.error) if score else ())
    return max(scores, default=())


def _score_with_header(
    records: list[Record], wanted: Collection[str], options: SheetOptions, is_cut_short: bool
) -> _Score:
    """Score a section by the names that the command uses, then by how table-like it is."""
    if options.header_row:
        top = top_of(each for each in records if each.number >= options.header_row)
        candidates = top[:1]
    else:
        top = top_of(records)
        candidates = [each for each in top if not each.is_comment or each.matches(wanted)]
    if not candidates:
        return ()
    header = max(
        candidates, key=lambda each: (each.matches(wanted), not each.is_comment, each.filled() > 1)
    )
    lengths = [
        len(each.cells) for each in top if each.number > header.number and not each.is_comment
    ]
    is_table = header.filled() > 1 and (bool(lengths) or header is candidates[0] or is_cut_short)
    is_exact = all(length == len(header.cells) for length in lengths)
    # Rows may omit their last cells. But if most rows are not split at all, the delimiter is
    # probably wrong.
    is_ragged = all(length <= len(header.cells) for length in lengths) and _mostly_split(lengths)
    is_regular = (is_exact or is_ragged) and (is_table or header.filled() == 1)
    is_split = len(header.cells) > 1
    return header.matches(wanted), is_regular, is_table, is_exact, is_split, -header.number


def _score_without_header(records: list[Record], delimiter: str) -> _Score:
    """Score a section by how consistently its rows split, as no column name can confirm it."""
    lengths = [len(each.cells) for each in top_of(records) if not each.is_comment]
    if not lengths:
        return ()
    if min(lengths) > 1:
        return 1, len(set(lengths)) == 1
    # A comma or a tab counts as the delimiter even if some rows lack it. Any other delimiter then
    # ties with the reading that does not split the rows.
    return 0, delimiter in ",\t" and _mostly_split(lengths)


def _mostly_split(lengths: list[int]) -> bool:
    return 2 * lengths.count(1) <= len(lengths)
