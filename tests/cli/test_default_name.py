import pytest

from surefoot.cli.run_flags import _default_name


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("(head -5 in; true) > f &", "head"),
        ("{ date; ls; } > f", "date"),
        ("ls|wc -l", "ls"),
        ("LC_ALL=C /usr/bin/sort in", "sort"),
        ("{tool} -5", "commands"),
    ],
)
def test_a_batch_is_named_after_the_first_program_of_its_script(script, name):
    assert _default_name([], {"shell": script, "commands": None}) == name
