"""Every public class and method shows how it is used."""

import ast
import inspect
import textwrap

import pytest

import surefoot

# The docstrings of the JSON views are also their descriptions in the HTTP API.
WITHOUT_EXAMPLES = {"JobView", "Status", "Why"}


def public():
    for name in sorted(set(surefoot.__all__) - WITHOUT_EXAMPLES - {"__version__"}):
        value = getattr(surefoot, name)
        yield name, value
        own = [each for each in getattr(value, "__mro__", ()) if "surefoot" in each.__module__]
        for member in sorted({key for each in own for key in vars(each) if key[0] != "_"}):
            found = getattr(value, member)
            if inspect.isroutine(found) or isinstance(found, property):
                yield f"{name}.{member}", found


@pytest.mark.parametrize(("name", "value"), list(public()), ids=[name for name, _ in public()])
def test_it_has_a_docstring_with_an_example_that_is_python(name, value):
    summary, _, example = inspect.cleandoc(value.__doc__ or "").partition("\nExample:\n")
    assert summary.strip() and example.strip(), f'the docstring of {name} needs an "Example:"'
    assert ast.parse(textwrap.dedent(example)).body
