import glob
import os

import pytest

from surefoot.errors import BadInput
from surefoot.spec import paths

FILES = ["a.txt", "b.csv", ".hidden.txt", "d/a.txt", "d/e/f.txt", "d/.git/x.txt", "x[1].txt"]
PATTERNS = [
    "*",
    "*.txt",
    "**/*.txt",
    "d/**/*",
    "*/",
    "?.*",
    "[a-b].*",
    "[!a].*",
    "x[[]1].txt",
    ".h*",
]


@pytest.fixture
def tree(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_means_the_same_on_disk_as_over_names(tree, pattern):
    expected = sorted(glob.glob(pattern, root_dir=tree, recursive=True))
    assert paths.on_disk(pattern, str(tree)) == expected
    names = [*FILES, "d/", "d/e/", "d/.git/"]
    matched = {name.rstrip("/") for name in names if paths.matches(pattern, name)}
    assert matched == {name.rstrip("/") for name in expected}


def test_two_stars_do_not_follow_a_symlink_loop(tree):
    os.symlink("..", tree / "d/up")
    os.symlink("..", tree / "d/again")
    assert paths.on_disk("**/a.txt", str(tree)) == ["a.txt", "d/a.txt"]


@pytest.mark.parametrize(
    ("written", "tidied"), [("./a//b", "a/b"), ("a/../b/", "b/"), ("/x/./y", "/x/y"), (".a", ".a")]
)
def test_a_path_has_one_spelling(written, tidied):
    assert paths.normalize(written) == tidied


@pytest.mark.parametrize("path", ["../a", "a/../../b", "/a", ".", "", ".surefoot/x", "s3://b/k"])
def test_an_output_stays_in_the_project(path):
    with pytest.raises(BadInput):
        paths.normalize_output(path)


def test_brackets_do_not_match_a_leading_dot():
    assert [name for name in ("b", ".b", "b.c") if paths.matches("[!a]*", name)] == ["b", "b.c"]


def test_stars_at_the_ends_of_two_patterns_do_not_cross_directories():
    assert not paths.may_overlap("c/*", "*.fa") and not paths.may_overlap("*.fa", "c/*")
    assert paths.may_overlap("c/*", "**.fa")
