"""Pickle calls and their values. The client and the worker both use this module.

cloudpickle copies the functions and classes of a script by value, but gives each copy a private
set of globals. Programs that were written for `ProcessPoolExecutor` expect more: an initializer
sets a global that a function reads, an inner pool finds a function by name, and a returned object
is an instance of the script's own class. So what came from `__main__` goes back into `__main__`.

Stored pickles name the module and the functions in `_HOOKS`, so those names must never change.
"""

import dis
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Protocol

import cloudpickle

from . import reducers

PROTOCOL = 5
_IS_FUNCTION = 1  # This is CO_OPTIMIZED, which the body of a class does not have.
_REPEATABLE_MARSHAL = 2  # The bytes of later versions depend on reference counts.
Readable = io.BytesIO | io.BufferedReader | io.BufferedRandom
_OWN_PACKAGES = ("surefoot.python_worker.", "surefoot_python_worker.")
OWN_MARK = b"python_worker."
"""A pickle without these bytes names no hook, so the standard unpickler can load it."""
_Make = Callable[..., Any]


class Writable(Protocol):
    """Where a pickle is written."""

    def write(self, data: Any, /) -> object: ...


class Setup(NamedTuple):
    """What a worker is told once, before it loads any function. It is pickled as a plain tuple."""

    path: list[str]
    own_path: list[str]
    """The part of `path` that is not in the client's Python installation."""
    prefix: str
    argv: list[str]
    main_file: str | None
    initializer: bytes | None
    """The pickle of the initializer and its arguments."""
    sources: Mapping[str, str]
    """The digests of the user's modules that are in cache keys, by module name."""


def value_of_call(index: int) -> object:
    """Stand in a pickle for another call's value."""
    raise pickle.UnpicklingError("only a worker can fill in the value of another call")


def path_of_file(index: int) -> object:
    """Stand in a pickle for the path of a file in the attempt's directory."""
    raise pickle.UnpicklingError("only a worker can fill in the path of a job's file")


def make_in_main(name: str | None, version: bytes | None, make: _Make, args: Any) -> object:
    """Stand in a pickle for an empty function or class of `__main__`."""
    return make(*args)


def fill_in_main(made: object, state: tuple[Any, ...]) -> None:
    """Stand in a pickle for the step that gives such a function or class its contents."""
    setter, contents, used, _ = state
    _fill(made, setter, contents, used)


def _fill(made: object, setter: _Make, contents: Any, used: Mapping[str, object]) -> None:
    setter(made, contents)
    if isinstance(made, FunctionType):
        made.__globals__.update(used)


_HOOKS = ("value_of_call", "path_of_file", "make_in_main", "fill_in_main")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that marks what belongs to `__main__`.

    With `has_versions`, each global gets a version, by which a worker that is reused can tell
    whether the client has changed that global.
    """

    def __init__(self, file: Writable, has_versions: bool = False) -> None:
        super().__init__(file, PROTOCOL)
        self._has_versions = has_versions
        self.used_globals: dict[str, object] = {}

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:  # cloudpickle drops the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(obj, _REPEATABLE_MARSHAL),)
        if special := reducers.reduce(obj):
            return special
        reduced = super().reducer_override(obj)
        if not _is_of_main(obj) or reduced is NotImplemented or len(reduced) < 6:
            return reduced
        make, args, contents, _, _, setter = reduced
        used = {}
        if isinstance(obj, FunctionType):
            used = contents[1]["__globals__"] | _globals_of_class_bodies(obj.__code__)
            contents[1]["__globals__"] = {}
            self.used_globals |= used
        name = obj.__qualname__
        name = name if _main().get(name) is obj else None
        version = _version(obj) if name and self._has_versions else None
        versions = {n: _version(value) for n, value in used.items()} if self._has_versions else {}
        state = setter, contents, used, versions
        return make_in_main, (name, version, make, args), state, None, None, fill_in_main


def dumps(value: object, has_versions: bool = False) -> bytes:
    Pickler(file := io.BytesIO(), has_versions).dump(value)
    return file.getvalue()


def as_buffer(data: Any) -> bytes | memoryview:
    """Return the bytes that a pickler has written, without copying those of a large array."""
    return data if isinstance(data, bytes) else pickle.PickleBuffer(data).raw()


def _main() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _is_of_main(obj: object) -> bool:
    if isinstance(obj, FunctionType):
        return obj.__globals__ is _main()
    return isinstance(obj, type) and obj.__module__ == "__main__"


def _globals_of_class_bodies(code: CodeType) -> dict[str, object]:
    """Return the globals that a class inside a function reads. cloudpickle misses them."""
    found: dict[str, object] = {}
    for inner in code.co_consts:
        if not isinstance(inner, CodeType):
            continue
        found |= _globals_of_class_bodies(inner)
        if inner.co_flags & _IS_FUNCTION:
            continue
        assigned = {"__name__"}
        for instruction in dis.get_instructions(inner):
            name = instruction.argval
            if instruction.opname == "STORE_NAME":
                assigned.add(name)
            elif instruction.opname == "LOAD_NAME" and name in _main() and name not in assigned:
                found[name] = _main()[name]
    return found


_versioned: dict[int, object] = {}
"""Holds the functions and classes whose ids are in versions, so that no id is used twice."""


class _VersionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a function or class of `__main__` as its id, because it has a version of its own."""

    def reducer_override(self, obj: Any) -> Any:
        if _is_of_main(obj) or type(obj) is reducers.CachedFunction:
            _versioned[id(obj)] = obj
            return int, (id(obj),)
        return reducers.reduce(obj) or super().reducer_override(obj)


class _Hasher:
    def __init__(self) -> None:
        import hashlib  # A worker does not need this, and each library makes its forks slower.

        self.checksum = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.checksum.update(as_buffer(data))


def _version(value: Any) -> bytes:
    pickler = _VersionPickler(hasher := _Hasher(), PROTOCOL)
    pickler.dump(value)
    if _is_of_main(value):
        contents = cloudpickle.Pickler.reducer_override(pickler, value)[2]
        if isinstance(value, FunctionType):
            del contents[1]["__globals__"]
        else:
            contents[0].pop("__slotnames__", None)  # Pickling an instance adds this.
        pickler.dump(contents)
    return hasher.checksum.digest()[:12]


class MainModule:
    """A worker's `__main__`, and a record of what the client's pickles have put there."""

    def __init__(self) -> None:
        self.namespace = _main()
        self.changes = 0
        self.made: dict[str, tuple[bytes | None, object]] = {}
        self._versions: dict[str, bytes | None] = {}
        self._initial_versions: dict[str, bytes | None] = {}
        self._set_aside: dict[str, object] = {}

    def note_initialized(self) -> None:
        self._initial_versions = dict(self._versions)

    def define(self, name: str, value: object, version: bytes | None) -> None:
        """Set a global, unless the client's value is the one that it sent before.

        The worker's own value then stays, such as the model that an initializer has loaded.
        If the client changes a global and later changes it back, the worker's own value is
        restored. Otherwise a call's result would depend on which calls the worker had run before.
        """
        current, initial = self._versions.get(name), self._initial_versions.get(name)
        if version is not None and current == version:
            return
        if initial and initial == current and name in self.namespace:
            self._set_aside[name] = self.namespace[name]
        elif initial and initial == version:
            value = self._set_aside.pop(name, value)
        self.namespace[name], self._versions[name] = value, version
        self.changes += 1


class Unpickler(pickle.Unpickler):
    """Loads a call's function or arguments or, with `is_value`, what a call returned or raised.

    A value never changes what `__main__` already has. `main` is None outside a worker.
    """

    def __init__(
        self,
        file: Readable,
        main: MainModule | None,
        is_value: bool = False,
        path_of_file: Callable[[int], object] = path_of_file,
        value_of_call: Callable[[int], object] = value_of_call,
    ) -> None:
        super().__init__(file)
        # The hooks are in the memo, so they must not refer back to this object. The cycle would
        # keep every argument alive until the next collection.
        self._hooks = _Hooks(main, is_value, path_of_file, value_of_call)

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_OWN_PACKAGES):
            return getattr(self._hooks if name in _HOOKS else reducers, name)
        return super().find_class(module, name)


class _Hooks:
    """What the stand-ins do while one pickle is being loaded."""

    def __init__(
        self,
        main: MainModule | None,
        is_value: bool,
        path_of_file: Callable[[int], object],
        value_of_call: Callable[[int], object],
    ) -> None:
        self.value_of_call = value_of_call
        self._main = main
        self._is_value = is_value
        self.path_of_file = path_of_file
        self._complete: set[int] = set()

    def make_in_main(self, name: str | None, version: bytes | None, make: _Make, args: Any) -> Any:
        is_function = isinstance(args[0], CodeType)
        if self._is_value or not self._main:
            return make(*args) if is_function or not name else self._own_class(name, make, args)
        main = self._main
        if name and version and main.made.get(name, (None,))[0] == version:
            self._complete.add(id(main.made[name][1]))
            return main.made[name][1]
        made = make(args[0], main.namespace, *args[2:]) if is_function else make(*args)
        if name:
            main.made[name] = version, made
            main.define(name, made, version)
        return made

    def _own_class(self, name: str, make: _Make, args: Any) -> Any:
        if isinstance(own := _main().get(name), type) and own.__module__ == "__main__":
            self._complete.add(id(own))
            return own
        made = make(*args)
        if self._main:  # The call may return such an object in turn.
            self._main.namespace.setdefault(name, made)
        return made

    def fill_in_main(self, made: object, state: tuple[Any, ...]) -> None:
        setter, contents, used, versions = state
        main = None if self._is_value else self._main
        if id(made) not in self._complete:
            _fill(made, setter, contents, {} if main else used)
        if main:
            for name, value in used.items():
                main.define(name, value, versions.get(name))


def dump_arguments(
    dump: Callable[[object], None],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    is_chunk: bool,
) -> None:
    """Pickle each argument by itself, so that a large one has the same bytes in every call.

    They share one pickler's memo, so an object that appears twice is still one object.
    """
    dump((len(args), list(kwargs), is_chunk))
    for argument in (*args, *kwargs.values()):
        dump(argument)


def load_arguments(unpickler: pickle.Unpickler) -> tuple[list[Any], dict[str, Any], bool]:
    count, names, is_chunk = unpickler.load()
    args = [unpickler.load() for _ in range(count)]
    return args, {name: unpickler.load() for name in names}, is_chunk
