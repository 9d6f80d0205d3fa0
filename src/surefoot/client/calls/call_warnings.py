"""Notice calls that would succeed with a result that their author does not expect."""

import os
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType

from surefoot.python_worker import reducers
from surefoot.spec.text import quoted

_GENERATORS = frozenset({("random", "Random"), ("numpy", "Generator"), ("numpy", "RandomState")})
_LONGEST_PATH = 4096


def shared_generator_warning(name: str, used_globals: Mapping[str, object]) -> str | None:
    """Warn of a global random generator, which a process pool would advance from call to call."""
    for variable, value in used_globals.items():
        kind = str(type(value).__module__).partition(".")[0], type(value).__name__
        if kind in _GENERATORS and not reducers.reduce(value):
            return (
                f"every call of {name} gets the same numbers from the global random generator "
                f"{quoted(variable)}. Create the generator inside the function, or pass one to "
                "each call as an argument."
            )
    return None


def unseen_file_warning(
    name: str, function: Callable[..., object], arguments: Iterable[object], directory: str
) -> str | None:
    """Warn of an argument or a constant that is the path of a file, in a call that is cached."""
    constants = function.__code__.co_consts if isinstance(function, FunctionType) else ()
    for value in (*arguments, *constants):
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        is_path = type(text) is str and len(text) < _LONGEST_PATH and ("." in text or "/" in text)
        if is_path and os.path.isfile(os.path.join(directory, str(text))):
            return (
                f"{name} is given or mentions the file {quoted(str(text))}, but the cache sees "
                "only that name, so a change to the file would not run the call again. Pass the "
                "file as batch.input(...), or set cache=False or a version."
            )
    return None
