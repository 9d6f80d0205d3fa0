import csv
import datetime
import io
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surefoot.errors import BadInput
from surefoot.spec.table_queries import SheetQuery, TableQuery
from tests.support.effort import cases

CLEAN = [["007", "café 1.fq"], ["3.10", "b;c,d.fq"]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheets")

    def read(data, name="s.csv", wanted=("sample", "reads"), by=()):
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return TableQuery(SheetQuery(by=tuple(by)), wanted=tuple(wanted)).read(str(folder / name))

    return read


cell = st.text("aé0 ,;\t\"'\n€-", min_size=1, max_size=6).filter(str.strip)


@settings(max_examples=cases(1000))
@given(
    rows=st.lists(st.lists(cell, min_size=2, max_size=2), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    header=st.sampled_from([["sample", "reads"], [" Sample ", "READS"], ["#sample", "Reads "]]),
    above=st.sampled_from([[], [["Run 7"]], [["Sample", ""], ["", ""]], [["Date", "May"], []]]),
    blank=st.sampled_from([[], [[]], [["", ""]]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_sheet_gives_the_same_rows_however_it_was_saved(
    read, rows, separator, newline, encoding, header, above, blank, quoting
):
    text = ""
    for row in (*above, header, *blank, rows[0], *blank, *rows[1:], *blank):
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + newline
    sheet = read(text.encode(encoding))
    if quoting == csv.QUOTE_MINIMAL:
        needs_quotes = {separator, '"', "\n"}.intersection
        rows = [[each if needs_quotes(each) else each.strip() for each in row] for row in rows]
    assert (sheet.columns, sheet.rows) == (("sample", "reads"), rows)


@settings(max_examples=cases(1000))
@given(st.one_of(st.binary(max_size=40), st.text('ab,;\t"\n\r{}[]: ', max_size=30)))
def test_any_bytes_are_a_sheet_or_an_error_that_names_the_file(read, data):
    try:
        sheet = read(data, wanted=("a",))
        assert sheet.rows
        assert all(len(row) == len(sheet.columns) for row in sheet.rows)
    except BadInput as error:
        assert "s.csv" in str(error)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.csv", 'sep=;\nsample;reads\n007;café 1.fq\n3.10;"b;c,d.fq"\n'),
        ("s.csv", 'sample, reads\n007, café 1.fq\n3.10, "b;c,d.fq"\n'),
        ("s.csv", ',sample,reads,,\n,007,café 1.fq,,\n,3.10,"b;c,d.fq",,\n'),
        ("s.tsv", "sample\treads\n007\tcafé 1.fq\n3.10\tb;c,d.fq"),
        (
            "s.json",
            '[{"sample": "007", "reads": "café 1.fq"}, {"reads": "b;c,d.fq", "sample": 3.10}]',
        ),
        (
            "s.txt",
            '{"Sample": "007", "reads": "café 1.fq"}\n\n{"Sample": 3.10, "reads": "b;c,d.fq"}',
        ),
    ],
)
def test_other_layouts(read, name, text):
    assert read(text, name).rows == CLEAN


def test_a_column_is_named_as_the_command_spells_it(read):
    assert read("Sample ID,Read-1\na,b\n", wanted={"Sample_ID"}).columns == ("Sample_ID", "read_1")


def test_one_column_keeps_the_separators_in_its_cells(read):
    assert read("Samples of May\nsample\na;b\nc d\n").rows == [["a;b"], ["c d"]]


def test_values_that_look_like_a_header_stay_values(read):
    assert read("sample,reads\nreads,a\nreads,reads\n").rows == [["reads", "a"], ["reads", "reads"]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "s.csv is empty"),
        ("sample,reads\n", "no rows below it"),
        ("sample,reads\n\na\n", 's.csv, row 3 has 1 cell, so it has no value for column "reads"'),
        ("sample,reads\na,b,c\n", 's.csv, row 2, column 3: "c" has no header'),
        ("sample\na,b\n", 'row 2, column 2: "b" has no header'),
        ("sample,Sample \na,b\n", 'columns 1 and 2 are both named "sample"'),
        ('sample,reads\na,"b\nc,d\n', "row 2: a cell has an opening quote but no closing quote"),
        ("sample,reads\na,b\nsample,reads\nc,d\n", "row 3 repeats the header"),
        ("x,y;z\n1,2;3\n", "more than one likely delimiter"),
        ('[{"sample": "a"}, {"reads": "b"}]', 'row 1 has no "reads"'),
        ('[{"sample": ["a"]}]', 'row 1, column "sample" contains a list'),
        ('[{"sample": "a",\n}]', "line 2, column 1 is not valid JSON"),
        (b"PK\x03\x04broken", "not a readable xlsx workbook"),
    ],
)
def test_a_bad_or_ambiguous_sheet_is_refused_with_its_place(read, data, message):
    with pytest.raises(BadInput) as refusal:
        read(data)
    # Python 3.13 points at the trailing comma itself.
    assert message in str(refusal.value).replace("line 1, column 16", "line 2, column 1")


def test_by_makes_one_row_for_each_value_from_the_constant_columns(read):
    text = "sample,lane,group\na,1,x\nb,1,y\na,2,x\n"
    sheet = read(text, wanted={"group"}, by=["sample"])
    assert (sheet.columns, sheet.rows) == (("sample", "group"), [["a", "x"], ["b", "y"]])
    sheet = read(text, wanted={"lane"}, by=["sample"])
    assert (sheet.rows, sheet.lists) == ([["a", "1 2", "x"], ["b", "1", "y"]], ("lane",))


def workbook(*rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, number_format in formats:
        book.active[place].number_format = number_format
    book.save(data := io.BytesIO())
    return data.getvalue()


def test_a_workbook_gives_its_cells_as_they_are_shown(read):
    rows = [
        ["Title"],
        [],
        ["Sample", "reads"],
        [7, datetime.date(2026, 5, 1)],
        [3.1, None],
        [0.5, 12],
    ]
    sheet = read(workbook(*rows, formats=[("A4", "000"), ("A5", "0.00")]), "s.xlsx")
    assert sheet.rows == [["007", "2026-05-01"], ["3.10", ""], ["0.5", "12"]]
    assert sheet.place(0, 1).endswith('s.xlsx, row 4, column "reads"')


def test_a_formula_with_no_result_is_not_an_empty_value(read):
    with pytest.raises(BadInput, match="cell A2 has a formula"):
        read(workbook(["sample"], ["=1+1"]), "s.xlsx")


def test_json_values_become_text(read):
    assert read(json.dumps([{"sample": True, "reads": None}]), "s.json").rows == [["true", ""]]


def test_a_row_of_data_that_holds_a_wanted_name_is_not_taken_for_the_header(read):
    with pytest.raises(BadInput, match="row 1 or row 3 is the header"):
        read("id,group\ns1,control\ns2,sample\ns3,control\n", wanted=["sample"])
