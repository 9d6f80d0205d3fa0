"""Sheets as people keep them: with comments, sections, no header, stray spaces and gaps."""

import bz2
import gzip
import io
import lzma

import openpyxl
import pytest

from surefoot.errors import BadInput
from surefoot.spec.placeholders import names_in
from surefoot.spec.sheets.options import parse_options
from surefoot.spec.sheets.reader import read_sheet
from surefoot.spec.sources import read_lines

BOTH = "{plate} {dye}"
ROWS = [["p1", "red"], ["p2", "blue"]]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(data, command=BOTH, name="s.csv", **keys):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read_sheet(name, names_in(command), parse_options(keys), [command])

    return read


def refusal(read, *arguments, **keys):
    with pytest.raises(BadInput) as raised:
        read(*arguments, **keys)
    return str(raised.value)


def as_workbook(text, **more):
    book = openpyxl.Workbook()
    for title, lines in {"First": text, **more}.items():
        worksheet = book.create_sheet(title)
        for line in lines.splitlines():
            worksheet.append([cell or None for cell in line.split(",")])
    book.save(data := io.BytesIO())
    return data.getvalue()


def padded(text):
    return "".join(line + "," * (3 - line.count(",")) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "# made by hand\nplate,dye\np1,red\n  # second batch\np2,blue\n#\n",
        '# a note; with | marks, and "one quote\nplate,dye\np1,red\n## x,"y,z\np2,blue\n',
        "# plate,dye\np1,red\np2,blue\n",
        "##source=scanner\n" * 5000 + "#PLATE\tDYE\np1\tred\np2\tblue\n",
        "plate,dye\np1,red\n\t# second batch\np2,blue\n",
        "#,plate,dye\n1,p1,red\n2,p2,blue\n",
        "# plate,dye\nplate,dye\np1,red\np2,blue\n",
        "# dye,plate\nplate,dye\np1,red\np2,blue\n",
        "#dye,plate\n#plate,dye\np1,red\np2,blue\n",
        "# plate\nplate,dye\np1,red\np2,blue\n",
        "plate,dye\np1,red\n# was: plate, dye, stain\np2,blue\n",
    ],
    ids=lambda text: text[-50:],
)
def test_notes_are_skipped_and_a_header_may_start_with_a_hash(read, text):
    sheet = read(text)
    assert (sheet.columns, sheet.rows, sheet.warnings) == (("plate", "dye"), ROWS, [])


@pytest.mark.parametrize("saved", [str, as_workbook])
def test_a_commented_out_row_gets_no_job_and_is_reported(read, saved):
    data = saved("plate,dye\n#p0,grey\np1,red\n# p9,black\np2,blue\n")
    sheet = read(data)
    assert (sheet.rows, sheet.numbers) == (ROWS, [3, 5])
    (warning,) = sheet.warnings
    assert 'row 2 ("#p0", "grey") and 1 more: skipped' in warning
    assert "comment: none" in warning
    assert read(data, comment="#").warnings == []


def test_a_value_that_starts_with_a_hash_is_kept_if_quoted_or_stated(read):
    assert read('dye,plate\n"#ff0000",p1\nred,#2\n').rows == [["#ff0000", "p1"], ["red", "#2"]]
    colours = "dye,plate\n#ff0000,p1\n#00ff00,p2\n"
    assert "comment: none" in refusal(read, colours)
    assert read(colours, comment="none").rows == [["#ff0000", "p1"], ["#00ff00", "p2"]]
    assert read(colours + "// off,p3\n", comment="//").numbers == [2, 3]


def test_lines_inside_a_quoted_cell_are_not_comments_or_sections(read):
    sheet = read('plate,dye\np1,"a\n# b\n[Data]\n"\n#p2,"off\nstill off"\np3,c\n')
    assert sheet.rows == [["p1", "a\n# b\n[Data]\n"], ["p3", "c"]]


def test_a_comment_that_a_spreadsheet_put_in_quotes_is_pointed_out(read):
    (warning,) = read('plate,dye\np1,red\n"# late, from Oslo",\n', "{plate}").warnings
    assert 'row 3 ("# late, from Oslo"): only the first cell is filled' in warning


def test_a_commented_header_with_a_rival_below_it_is_refused(read):
    text = "#plate,dye\nplate,stain\np1,red\n"
    assert "whether row 1 or row 2 is the header" in refusal(read, text)
    assert read(text, header="1").numbers == [2, 3]


def test_a_name_that_is_a_value_below_a_commented_header_gets_a_job_and_a_warning(read):
    text = "#plate,kind\np1,plate\np2,tube\n"
    sheet = read(text, "{plate}")
    assert sheet.numbers == [2, 3]
    assert 'row 2 ("p1", "plate") gets a job' in sheet.warnings[0]
    assert read(text, "{plate}", header="1").warnings == []


VERSION_1 = """[Header]
IEMFileVersion,4
Description,pilot
[Reads]
151
151

[Data]
Sample_ID,Well,Description
liver,A1,fresh
lung,A2,frozen
"""
VERSION_2 = """[Header]
FileFormatVersion,2

[BCLConvert_Data]
Sample_ID,Well,Description
liver,A1,fresh

lung,A2,frozen
[Cloud_Settings]
Cloud_Workflow,ica

[Cloud_Data]
Sample_ID,ProjectName
liver,organs
"""


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2], ids=["v1", "v2"])
@pytest.mark.parametrize(
    "saved", [str, padded, as_workbook, lambda text: padded(text).replace(",", ";")]
)
def test_an_instrument_sheet_gives_the_rows_of_one_section(read, text, saved):
    for command in ("{sample_id} {well}", "{description}"):
        sheet = read(saved(text), command)
        assert sheet.rows == [["liver", "A1", "fresh"], ["lung", "A2", "frozen"]]
        assert sheet.warnings == []


def test_a_table_is_found_below_many_settings(read):
    settings = "".join(f"Key{number},x\n" for number in range(200))
    assert read(f"Run 7\n[Settings]\n{settings}[Data]\nplate,dye\np1,red\np2,blue\n").rows == ROWS


def test_two_sections_that_fit_are_refused_until_one_is_named(read):
    message = refusal(read, VERSION_2, "{sample_id}")
    assert "[BCLConvert_Data] in row 4 or [Cloud_Data] in row 12" in message
    assert "section: NAME" in message
    for keys in ({"section": "cloud data"}, {"section": "[Cloud_Data]"}, {"header": "13"}):
        assert read(VERSION_2, "{sample_id}", **keys).rows == [["liver", "organs"]]
    assert read(VERSION_1, "{1}", section="Reads", header="none").rows == [["151"], ["151"]]


def test_a_heading_with_a_remark_beside_it_is_pointed_out(read):
    (warning,) = read("[Data]\nplate,dye\np1,red\n[Old],ignore\np0,grey\n").warnings
    assert 'row 4 ("[Old]", "ignore") does not start a section' in warning


def test_a_worksheet_is_chosen_by_its_columns_or_as_a_section(read):
    table = "plate,dye\np1,red\np2,blue"
    assert read(as_workbook("Fill in the next tab\n=1/0", May=table)).rows == ROWS
    months = as_workbook("plate,dye\np0,grey", May=table)
    assert '("First", "May"). Choose one with section: NAME' in refusal(read, months)
    assert read(months, section="may").rows == ROWS
    for title in ("Data", "Run"):
        run = as_workbook("plate", **{title: f"[Old]\nplate,dye\np0,grey\n[Data]\n{table}"})
        assert read(run, section="Data").rows == ROWS


def test_brackets_in_a_table_with_no_heading_never_end_it_in_silence(read):
    text = "plate,dye\np1,red\n[spare],\np2,blue\n"
    assert 'row 3: "[spare]" may start a section' in refusal(read, text)
    assert read(text, section="none").rows == [ROWS[0], ["[spare]", ""], ROWS[1]]
    ended = read(text, header="1")
    assert (ended.rows, "ends the table" in ended.warnings[0]) == (ROWS[:1], True)
    column = read("plate\n[spare]\n[1]\n")
    assert (column.rows, "section: none" in column.warnings[0]) == ([["[spare]"], ["[1]"]], True)


@pytest.mark.parametrize("delimiter", ",\t;|")
def test_with_no_header_every_row_gets_a_job_and_columns_are_numbered(read, delimiter):
    text = "# two plates\np1,red,\np2,blue,\n".replace(",", delimiter)
    sheet = read(text, "{1} {2}", header="none")
    assert (sheet.columns, sheet.rows, sheet.warnings) == (("1", "2"), ROWS, [])


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("left,a.png\nright,b.png\n", "show {1} {2}"),
        ("left,1\nright,2\n", "show {1}"),
        ("left,a.png\n", "show {2}"),
        ("ERR101\nERR102\n", "fetch {}"),
        ("ERR101\n", "fetch {}"),
    ],
)
def test_a_first_row_that_is_likely_data_is_not_taken_for_a_header(read, text, command):
    assert "header: none" in refusal(read, text, command)


def test_a_header_that_no_name_confirms_gets_a_warning(read):
    (warning,) = read("oslo\nlima\n", "visit {}").warnings
    assert 'row 1 ("oslo") was taken as the header' in warning
    assert "header: none" in warning
    assert read("city\nlima\n", "visit {}", header="1").warnings == []
    assert read("#city\noslo\nlima\n", "visit {}").rows == [["oslo"], ["lima"]]


def test_rows_that_were_sorted_above_the_header_are_reported(read):
    (warning,) = read("a1,red\nb2,blue\nplate,dye\nq3,green\n").warnings
    assert 'row 1 ("a1", "red") and 1 more: skipped' in warning
    (warning,) = read("a1,red\n\nplate,dye\nq3,green\n").warnings
    assert 'row 1 ("a1", "red"): skipped' in warning
    assert read("Run 7\nDate,May\n\nplate,dye,note\nq3,green,\n").warnings == []


@pytest.mark.parametrize("again", ["Plate,DYE,Note", "plate,dye"])
def test_the_header_of_a_second_sheet_that_was_appended_gets_no_job(read, again):
    text = f"plate,dye,note\np1,red,\n{again}\np2,blue\n"
    assert "row 3 repeats the header of row 1" in refusal(read, text)


@pytest.mark.parametrize("header", ["plate,dye", '"plate","dye"'])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_does_not_hide_a_second_header(read, header, encoding):
    data = f"{header}\np1,red\n".encode(encoding)
    assert "row 3 repeats the header of row 1" in refusal(read, data * 2)


def test_the_byte_order_mark_of_an_appended_file_is_not_part_of_a_value(read):
    assert read("\ufeffp1,red\n\ufeffp2,blue\n\ufeff", "{1} {2}", header="none").rows == ROWS
    assert read('\ufeff{"plate": "p1"}\n' * 2, "{plate}").rows == [["p1"], ["p1"]]


@pytest.mark.parametrize(
    ("first", "again"),
    [("plate,dye", "Dye,Plate"), ("plate,dye,note", "dye,plate"), ("#plate,dye", "#dye,plate")],
)
def test_a_second_header_in_another_order_is_refused(read, first, again):
    message = refusal(read, f"{first}\np1,red\n{again}\nblue,p2\n")
    assert "repeats the header of row 1, with its columns in another order" in message


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('plate\tdye\np1\tred\np2\t"\np3\t"\np4\tok\n', "3 to 4"),
        ('plate,dye\r\np1,"5 inch\r\np2,red\r\np3,7 inch"\r\n', "2 to 4"),
        ('plate,dye\np1,"two\nlines"\n\n"p2,a\np3",b\np4,"\np5,"\n', "5 to 6, 7 to 8"),
        ('plate,"dye\np1,red"\np2,blue\n', "1 to 2"),
        ('plate\n"p1\np2"\n', "2 to 3"),
    ],
)
def test_rows_that_stray_quotes_joined_are_reported_by_line(read, text, lines):
    (warning,) = read(text, "{plate}").warnings
    assert f"lines {lines}: these look like separate rows" in warning


def test_a_note_of_several_lines_gets_no_warning(read):
    text = 'plate,note,dye\np1,"late, wet\nand cold",red\n"p\n2",,"a\n\nb"\n'
    assert read(text).warnings == []


@pytest.mark.parametrize(("program", "module"), [("gzip", gzip), ("bzip2", bz2), ("xz", lzma)])
def test_a_compressed_sheet_or_list_is_said_to_be_compressed(read, program, module):
    data = module.compress(b"plate,dye\np1,red\n")
    assert f"s.csv is {program}-compressed" in refusal(read, data)
    assert f"s.csv is {program}-compressed" in refusal(read_lines, "s.csv")


def test_a_lone_value_that_equals_the_header_is_pointed_out(read):
    (warning,) = read("plate\np1\nplate\np2\n").warnings
    assert 'row 3 ("plate"): the row is the same as the header' in warning
    assert read(",plate,dye\n0,plate,\n").rows == [["plate", ""]]


def test_an_error_value_in_a_workbook_is_not_a_comment(read):
    assert "cell A2 has the error #N/A" in refusal(read, as_workbook("plate,dye\n#N/A,red"))


def test_numbers_in_braces_are_columns_only_with_no_header(read):
    text = "plate,dye\np1,red\n"
    assert read(text, "grep -E 'x{2}[0-9]{1}' {plate} {1..3} ${1}").warnings == []
    assert "{2} is left as literal text" in read(text, "echo {plate} {2}").warnings[0]
    assert read("plate,1,2024\np1,a,b\n", "{plate} {1} {2024}").warnings == []
    assert "write {{3}}" in refusal(read, text, "{3}", header="none")
    assert "regular expression" in read(text, "grep '[0-9]{2}' {1}", header="none").warnings[0]


def test_stray_spaces_are_dropped_and_quoted_cells_stay_exact(read):
    assert read("plate\tdye\n p1 \tred\xa0\np2\t blue \n", name="s.tsv").rows == ROWS
    assert read(as_workbook("plate,dye\np1 ,red\np2, blue")).rows == ROWS
    assert read('plate,dye\n" p1 " , "a, b" \np 2 ,c"d\n').rows == [
        [" p1 ", "a, b"],
        ["p 2", 'c"d'],
    ]
    assert read('[{"plate": " p1", "dye": "red "}]').rows == [[" p1", "red "]]


@pytest.mark.parametrize("delimiter", ",\t;|")
def test_a_row_may_lack_cells_that_are_not_used(read, delimiter):
    text = "plate,dye,note\np1,red\np2,blue,late\n".replace(",", delimiter)
    sheet = read(text)
    assert (sheet.rows, sheet.warnings) == ([["p1", "red", ""], ["p2", "blue", "late"]], [])
    assert 'row 2 has 2 cells, so it has no value for column "note"' in refusal(
        read, text, "{note}"
    )


@pytest.mark.parametrize("last", ["p2;blue", "2 plates in all", "\nEnd", "End"])
def test_a_short_row_that_may_be_something_else_is_pointed_out(read, last):
    (warning,) = read(f"plate,dye\np1,red\n{last}\n", "{plate}").warnings
    assert f'("{last.strip()}"): only the first cell is filled' in warning


def test_a_rule_between_rows_is_pointed_out_and_short_rows_are_not(read):
    (warning,) = read("plate,note\np1\n-----\np2,late\np3\n", "{plate}").warnings
    assert 'row 3 ("-----"): only the first cell is filled' in warning


def test_json_that_is_not_valid_is_shown(read):
    assert 'The text there is "// May"' in refusal(read, '// May\n[{"plate": "p1"}]', name="s.json")


def test_an_object_may_lack_keys_that_are_not_used(read):
    text = '# log\n{"plate": "p1", "tags": [1]}\n# off\n{"plate": "p2", "dye": "blue"}\n'
    sheet = read(text, "{plate}")
    assert (sheet.columns, sheet.rows) == (("plate", "dye"), [["p1", ""], ["p2", "blue"]])
    assert 'row 1 has no "dye"' in refusal(read, text)
    assert "contains a list" in refusal(read, text, "{tags}")
    assert "row 2: skipped" in read('[{"plate": "p1"}, {"plate": null}]').warnings[0]


def test_keys_that_differ_only_in_spelling_are_one_column(read):
    assert read('[{"Plate": "p1", "dye": "red"}, {"plate": "p2", "DYE": "blue"}]').rows == ROWS
    assert 'has "plate" twice' in refusal(read, '[{"Plate": "p1", "plate": "p2"}]')


def test_a_stated_delimiter_settles_the_split(read):
    text = "1,5;2,5\n3,5;4,5\n"
    assert "delimiter: CHARACTER" in refusal(read, text, "{1}", header="none")
    assert read(text, "{1}", header="none", delimiter=";").rows[0] == ["1,5", "2,5"]
    assert read("plate:dye\np1:red\np2:blue\n", delimiter=":").rows == ROWS
    assert read('plate  dye\n p1    red \n"p2"  "blue"\n', delimiter="space").rows == ROWS


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("plate\np1\n", {"header": "0"}, "header must be none, or the number of a row"),
        ("plate\np1\n", {"header": "7"}, "the header cannot be row 7"),
        ("plate\np1\n", {"delimiter": "ab"}, "delimiter must be tab, space, or one character"),
        ("plate\np1\n", {"encoding": "base64"}, 'the encoding "base64" is not known'),
        ("plate\npé\n", {"encoding": "ascii"}, 'line 2: the text is not in the encoding "ascii"'),
        ("plate\np1\n", {"section": "Data"}, "It has no [Section] lines"),
        ("", {"section": "Data"}, "s.csv is empty"),
        (VERSION_1, {"section": "Dtaa"}, 'Did you mean "Data"?'),
        (VERSION_1, {"section": "Data", "header": "2"}, "outside the section"),
        ("[Data]\n[More]\nplate\np1\n", {"section": "Data"}, "[Data] has no rows"),
        ('[{"plate": "p1"}]', {"header": "none"}, "is JSON, so its keys name the columns"),
    ],
)
def test_a_key_that_does_not_fit_the_sheet_is_refused(read, text, keys, message):
    assert message in refusal(read, text, **keys)
