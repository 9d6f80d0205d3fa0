import pytest

from surefoot.errors import BadInput
from surefoot.spec.user_names import parse_project_name, parse_user_name


def test_an_address_that_sign_on_would_never_give_is_refused_with_the_right_spelling():
    assert [*map(parse_user_name, ("Ada", "ada@example.org"))] == ["Ada", "ada@example.org"]
    with pytest.raises(BadInput, match=r"as ada@example\.org"):
        parse_user_name("Ada@Example.org")
    with pytest.raises(BadInput, match=r"as ada@example\.org"):
        parse_project_name("~Ada@example.org")
