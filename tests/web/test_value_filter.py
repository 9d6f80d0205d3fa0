"""What a person may type to filter jobs by their values."""

import random

import pytest

from surefoot.errors import BadInput
from surefoot.web.formatting import values
from surefoot.web.value_filter import parse_filter


@pytest.mark.parametrize(
    "typed",
    [
        "city=New York year=2020",
        'city="New York" year=2020',
        "city='New York' year='2020'",
        '"city=New York" year=2020',
        "'city=New York' \"year=2020\"",
        "city=\u201cNew York\u201d year=2020",
        "\u2018city=New York\u2019 year=\u201e2020\u201c",
        "  city = New York   year =2020 ",
        "city= New York, year= 2020",
    ],
)
def test_a_value_with_a_space_needs_no_quotes_and_may_have_any(typed):
    assert parse_filter(typed) == ["city=New York", "year=2020"]


@pytest.mark.parametrize(
    ("typed", "conditions"),
    [
        ("", []),
        ("i=1-5,9 sample=s7", ["i=1-5,9", "sample=s7"]),
        ("from=O'Hare to=St John's", ["from=O'Hare", "to=St John's"]),
        ("from='O'Hare' to=\"St John's\"", ["from=O'Hare", "to=St John's"]),
        ("song='tis", ["song='tis"]),
        ("city=Washington, D.C.", ["city=Washington, D.C."]),
        ("flags=--rate=1 --depth=2 sum=a=b", ["flags=--rate=1 --depth=2", "sum=a=b"]),
        ("sum = a=b", ["sum=a=b"]),
        ('flags="a=1 b=2"', ["flags=a=1 b=2"]),
        ("Sample ID=s 7 read-1=a 2=b", ["Sample ID=s 7", "read-1=a", "2=b"]),
        ("note= i=1", ["note=", "i=1"]),
    ],
)
def test_apostrophes_commas_and_equals_signs_stay_in_a_value(typed, conditions):
    assert parse_filter(typed) == conditions


def test_whatever_a_page_prints_as_values_can_be_pasted():
    pieces = [*"ab =,;'\"\\$\n\t\x1b\u201c\u2019\u202e\udcff{}é", " b=", "'\\''", "\\x41"]
    chosen = random.Random(1)
    for _ in range(1000):
        names = chosen.sample(["a", "1", "read-2", "Sample ID", "owner's", "%"], 3)
        named = {name: "".join(chosen.choices(pieces, k=chosen.randrange(6))) for name in names}
        assert parse_filter(values(named)) == [f"{name}={each}" for name, each in named.items()]


@pytest.mark.parametrize("typed", ["New York", "=3", '"New York" year=2020'])
def test_text_without_a_name_is_refused_with_an_example(typed):
    with pytest.raises(BadInput, match="Write a name, = and a value"):
        parse_filter(typed)
