import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot.errors import BadInput
from surefoot.spec.formulas import Conditions, Formula

PARAMS = {"skip": ("bool", "false"), "least": ("int", "10"), "callers": ("list", "a 'b c'")}
ITEM = {"lane": "9", "status": "tumour", "flag": "false", "blank": "", "lanes": "1 2 30"}


def is_true(text):
    return Conditions([Formula(text, PARAMS)], ["lanes"]).first_false(ITEM) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("not skip and int(lane) < least", True),
        ('status == "tumour" and "b c" in callers', True),
        ('"b" in callers', False),
        ("blank", False),
        ("bool(flag)", False),
        ("sum(int(lanes)) == 33 and max(float(lanes)) == 30 and len(lanes) == 3", True),
        ("2*G + 512*M > 2.4*G and 1.5*h == 90*m", True),
        ('status.upper().startswith("TUM") if not skip else false', True),
        ("skip and int(status) > 1", False),
    ],
)
def test_an_expression_sees_typed_parameters_and_text_values(text, expected):
    assert is_true(text) is expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lane == 9", "Convert the text"),
        ('lane > "10"', "Convert it with int"),
        ("not flag", "any text that is not blank is true"),
        ("int(status)", "not a whole number"),
        ("skip && true", "Write and in place of &&"),
        ("lane = 9", "Write == in place of ="),
        ("1 / 0", "divided by zero"),
        ('lanes == "1"', "use in"),
    ],
)
def test_what_python_would_answer_wrongly_is_an_error(text, message):
    with pytest.raises(BadInput, match=message):
        is_true(text)


@pytest.mark.parametrize(
    "text",
    [
        "().__class__.__bases__",
        "status.__class__",
        '__import__("os")',
        'status.format("x")',
        "[x for x in lanes]",
        "(lambda: 1)()",
        'f"{status}"',
        "(x := 1)",
        "9**9**9**9",
        '"a" * 10**9',
        "1 << 10**9",
        "round(1, 10**9)",
        "-" * 1500 + "1",
        "(" * 900 + "1" + ")" * 900,
        "1+" * 5000 + "1",
    ],
    ids=lambda text: text[:30],
)
def test_an_expression_cannot_reach_python_or_run_for_long(text):
    with pytest.raises(BadInput):
        is_true(text)


WORDS = [
    *ITEM,
    *PARAMS,
    "1",
    "0",
    "1e308",
    '"1"',
    "[",
    "]",
    "(",
    ")",
    ",",
    "**",
    "*",
    "%",
    "-",
    "+",
]
WORDS += ["==", "<", "in", "not", "and", "if", "else", "int(", "min(", "round(", ".split(", "len("]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=7))
def test_any_expression_gives_an_answer_or_a_message(words):
    try:
        assert is_true(" ".join(words)) in (True, False)
    except BadInput as error:
        assert str(error).endswith((".", "?"))
