"""Find the table in a sheet that has `[Sections]`, as sequencers and plate readers write."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec.sheets.headers import top_of
from surefoot.spec.sheets.options import SheetOptions, how_to_set
from surefoot.spec.sheets.records import Record, column_name
from surefoot.spec.text import printable, quoted, shortened, suggestion

_HEADING = re.compile(r"\[\s*[^\W\d_][^\[\]\r\n]*\]")


class Section(NamedTuple):
    """A `[Heading]` row, and the rows below it up to the next heading."""

    heading: Record | None
    """None for the rows above the first heading. Most sheets have only such rows."""
    records: list[Record]

    @property
    def name(self) -> str:
        return self.heading.cells[0][1:-1].strip() if self.heading else ""


def allowed_sections(records: list[Record], options: SheetOptions) -> list[Section]:
    """List the sections that could be the table, given the user's options."""
    sections = _sections(records) if options.has_sections else [Section(None, records)]
    if options.section is not None:
        name = column_name(options.section)
        sections = [each for each in sections if each.heading and column_name(each.name) == name]
    if row := options.header_row:
        sections = [each for each in sections if any(r.number == row for r in each.records)]
    return sections


def table_records(
    records: list[Record],
    wanted: Collection[str],
    options: SheetOptions,
    origin: str,
    warnings: list[str],
) -> list[Record]:
    """Return the rows of the section that holds the table, or all rows if there are no sections."""
    sections = allowed_sections(records, options)
    if not sections:
        raise BadInput(_no_section_message(records, options, origin))
    above_headings = sections[0] if sections[0].heading is None else None
    if above_headings and len(above_headings.records) == len(records):
        if options.has_sections and _HEADING.fullmatch(records[0].cells[0]):
            warnings += _headings_with_other_cells(records[1:], origin)
        return records
    chosen = _choose(sections, wanted, options, origin)
    if chosen is above_headings:
        return _without_heading(chosen, records, options, origin, warnings)
    if not chosen.records:
        raise BadInput(f"{origin}: the section [{printable(chosen.name)}] has no rows.")
    warnings += _headings_with_other_cells(chosen.records, origin)
    return chosen.records


def has_section(records: list[Record], name: str) -> bool:
    return bool(allowed_sections(records, SheetOptions(section=name)))


def has_any_name(records: list[Record], wanted: Collection[str]) -> bool:
    """Say whether a wanted name appears in a row that could be the header of some section."""
    return any(_score(section, wanted)[0] for section in _sections(records))


def _headings_with_other_cells(records: list[Record], origin: str) -> Iterator[str]:
    """Warn about a row that looks like a heading but was not used, because it has other cells."""
    unused_headings = [record for record in records if _HEADING.fullmatch(record.cells[0])]
    if unused_headings:
        yield (
            f"{origin}, row {unused_headings[-1].number} {unused_headings[-1].shown()} does not "
            "start a section, because it has other cells. To start a section there, empty the "
            "other cells."
        )


def _sections(records: list[Record]) -> list[Section]:
    starts = [
        at
        for at, record in enumerate(records)
        if record.cells[0].startswith("[")
        and _HEADING.fullmatch(record.cells[0])
        and record.filled() == 1
    ]
    if not starts:
        return [Section(None, records)]
    ends = [*starts[1:], len(records)]
    sections = [
        Section(records[start], records[start + 1 : end])
        for start, end in zip(starts, ends, strict=True)
    ]
    if not all(record.is_comment for record in records[: starts[0]]):
        sections.insert(0, Section(None, records[: starts[0]]))
    return sections


def _choose(
    sections: list[Section], wanted: Collection[str], options: SheetOptions, origin: str
) -> Section:
    if not options.has_header and sections[0].heading is None:
        return sections[0]
    scores = [_score(section, wanted) for section in sections]
    best = [each for each, score in zip(sections, scores, strict=True) if score == max(scores)]
    if len(best) > 1 and not max(scores)[0]:
        # No wanted name matches. Instruments call their table [Data], or a name such as
        # [BCLConvert_Data].
        named_data = [each for each in best if column_name(each.name).split("_")[-1] == "data"]
        if named_data:
            best = named_data
        elif best[0].heading is None:
            return best[0]
    if len(best) == 1:
        return best[0]
    places = (
        f"[{printable(each.name)}] in row {each.heading.number}" if each.heading else "the top rows"
        for each in best
    )
    names = [column_name(each.name) for each in best]
    if len(set(names)) == len(names) and all(names):
        advice = how_to_set("section", "NAME")
    else:
        advice = f"{how_to_set('header', 'N')}, with the number of the header row"
    raise BadInput(
        f"{origin}: cannot tell which section has the jobs: "
        f"{shortened(' or '.join(places), 300)}. Choose one with {advice}."
    )


def _score(section: Section, wanted: Collection[str]) -> tuple[int, bool]:
    """Score a section by the wanted names that it contains.

    A match in the first row breaks ties, because a section of settings may have a key such as
    `Description` further down.
    """
    top = top_of(section.records)
    most = max((record.matches(wanted) for record in top), default=0)
    if not most:
        return 0, bool(top)
    first = next((at for at, record in enumerate(top) if not record.is_comment), len(top))
    return most, any(record.matches(wanted) == most for record in top[: first + 1])


def _without_heading(
    table: Section, records: list[Record], options: SheetOptions, origin: str, warnings: list[str]
) -> list[Record]:
    """Return the rows of a table that has no heading, but is followed by what looks like one.

    That apparent heading may really be a value in the table.
    """
    heading = records[len(table.records)]
    where = f"{origin}, row {heading.number}: {quoted(heading.cells[0])}"
    as_data = how_to_set("section", "none")
    if not options.has_header or all(r.is_comment or r.filled() == 1 for r in table.records):
        warnings.append(
            f"{where} looks like the start of a section, but is read as a value. If it is a value, "
            f"set {as_data}. If it starts a section, add a [Section] line above the first table "
            "too."
        )
        return records
    if options.header_row is None:
        raise BadInput(
            f"{where} may start a section, or may be a value. To end the table there, set "
            f"{how_to_set('header', 'N')}, with the number of the header row. To read the rows "
            f"below it too, set {as_data}."
        )
    warnings.append(
        f"{where} ends the table, so the rows below get no jobs. To read the rows below it too, "
        f"set {as_data}."
    )
    return table.records


def _no_section_message(records: list[Record], options: SheetOptions, origin: str) -> str:
    sections = [each for each in _sections(records) if each.heading]
    row = options.header_row or 0
    if options.section is not None:
        names = [each.name for each in sections]
        if column_name(options.section) not in map(column_name, names):
            hint = suggestion(options.section, names) if names else "It has no [Section] lines."
            return f"{origin} has no section {quoted(options.section)}. {hint}"
    if row > records[-1].number:
        cause = f"the last row is {records[-1].number}"
    elif all(record.number != row for record in records):
        cause = "that row is blank"
    elif any(each.heading and each.heading.number == row for each in sections):
        cause = "that row is the name of a section"
    elif options.section is not None:
        cause = f"that row is outside the section {quoted(options.section)}"
    else:
        cause = "that row is a comment above the first section"
    return (
        f"{origin}: the header cannot be row {row}, because {cause}. Rows are counted from the top "
        "of the file."
    )
