import pytest

from surefoot.errors import BadInput
from surefoot.spec import sources


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "list").write_bytes(data)
        return str(tmp_path / "list")

    return write


def column(rows):
    return [value for (value,) in rows.rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_are_the_same_however_they_were_saved(file, encoding, newline):
    text = newline.join([" é b ", "", "  ", "# 007", ""])
    assert column(sources.read_lines(file(text.encode(encoding)))) == [" é b ", "# 007"]


def test_a_space_at_the_end_of_a_line_is_kept_and_pointed_out(file):
    lines = sources.read_lines(file(b"a b\nc \n"))
    assert column(lines) == ["a b", "c "]
    assert "line 2 ends in a space" in lines.warnings[0]


def test_null_separated_items_keep_every_byte(file):
    assert column(sources.read_lines(file(b"a\r\n\0 \0\xff\0"), null=True)) == [
        "a\r\n",
        " ",
        "\udcff",
    ]


def test_commands_skip_comments_and_remember_their_lines(file):
    commands = sources.read_commands(file(b"# first\n\necho a # b\n"))
    assert column(commands) == ["echo a # b"]
    assert commands.place(0, 0).endswith("list, line 3")


def test_a_nul_in_plain_lines_suggests_the_flag(file):
    with pytest.raises(BadInput, match=r"line 2 contains a NUL byte.*--null"):
        sources.read_lines(file(b"a\nb\0c"))


def test_values_keep_zeros_and_escaped_commas():
    assert column(sources.read_values(r"x=007,a\,b,,=")) == ["007", "a,b", "", "="]


def test_a_glob_is_sorted_and_may_recurse(tmp_path, monkeypatch):
    for name in ("b.txt", "a.txt", "d/c.txt", ".hidden.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    assert column(sources.read_glob("**/*.txt")) == ["a.txt", "b.txt", "d/c.txt"]
