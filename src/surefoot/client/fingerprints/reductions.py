"""Take an object apart as cloudpickle would, less the parts that change from run to run."""

import dataclasses
import datetime
import decimal
import fractions
import inspect
import io
import pathlib
import pickle
import re
import sys
import types
import typing
import uuid
from typing import Any

import cloudpickle

from surefoot.python_worker import reducers

# Only its reducers are used, and those for classes keep no state.
_PICKLER = cloudpickle.Pickler(io.BytesIO())
_CLASS_TRACKING_ID = re.compile("[0-9a-f]{32}")
# Line numbers, and caches that Python fills when a class is first used in some way.
_INCIDENTAL_ATTRIBUTES = frozenset(
    {
        "__annotations__",
        "__annotations_cache__",
        "__classdictcell__",
        "__firstlineno__",
        "__slotnames__",
        "__static_attributes__",
    }
)
_IMMUTABLE = frozenset(
    {
        *(complex, range, slice, re.Pattern, uuid.UUID, decimal.Decimal, fractions.Fraction),
        *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
        *(pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath),
        *(types.MethodType, types.BuiltinMethodType, types.GenericAlias, types.UnionType),
        types.CodeType,
    }
)


def is_immutable(obj: object) -> bool:
    """Whether it is known not to matter if `obj` is shared or is one of several equal copies."""
    kind = type(obj)
    if kind in _IMMUTABLE:
        return True
    if issubclass(kind, tuple):
        return not hasattr(obj, "__dict__")
    numpy = sys.modules.get("numpy")
    if numpy is None or not str(kind.__module__).startswith("numpy"):
        return False
    return issubclass(kind, (numpy.dtype, numpy.number, numpy.bool_, numpy.character))


def is_importable(obj: object, module: object, name: str) -> bool:
    """Whether `obj` travels as its name, so that the worker imports it."""
    if not isinstance(module, str) or module == "__main__" or _is_sent_by_value(module):
        return False
    return reducers.has_name(obj, module, name)


def is_importable_module(module: types.ModuleType) -> bool:
    return module.__name__ in sys.modules and not _is_sent_by_value(module.__name__)


def _is_sent_by_value(module: str) -> bool:
    registered = cloudpickle.list_registry_pickle_by_value()
    return bool(registered) and any(f"{module}.".startswith(f"{name}.") for name in registered)


def reduce_class(cls: type) -> list[object]:
    """The parts of a class that is not importable."""
    reduced = _PICKLER.reducer_override(cls)
    if reduced is NotImplemented:
        return [cloudpickle.dumps(cls)]
    if len(reduced) == 2:  # It is a built-in type that has no public name.
        return list(reduced)
    _, arguments, (state, _), *_ = reduced
    attributes = {name: state[name] for name in sorted(state.keys() - _INCIDENTAL_ATTRIBUTES)}
    if "_abc_impl" in attributes:  # These are the registered subclasses, in order of address.
        attributes["_abc_impl"] = frozenset(attributes["_abc_impl"])
    if dataclasses.is_dataclass(cls) and str(cls.__doc__).startswith(f"{cls.__name__}("):
        attributes.pop("__doc__", None)  # It was generated, and may show addresses of defaults.
    try:
        annotations = inspect.get_annotations(cls)
    except NameError:  # Since Python 3.14 they are evaluated late, and may name nothing.
        annotations = {}
    return [cls.__name__, cls.__qualname__, *_without_id(arguments), attributes, annotations]


def reduce_object(obj: Any) -> str | list[object]:
    """The name by which pickle finds `obj`, or else the parts from which pickle rebuilds it."""
    kind = type(obj)
    if kind is reducers.CachedFunction and not is_importable(
        obj, obj.__module__, getattr(obj, "__qualname__", "")
    ):
        attributes = {k: v for k, v in vars(obj).items() if k != "cache_parameters"}
        attributes.pop("__annotate__", None)  # The wrapped function has the annotations.
        return [kind.__name__, obj.cache_parameters(), attributes]
    reducer = _PICKLER.dispatch_table.get(kind)
    reduced = reducer(obj) if reducer else obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    if isinstance(reduced, str):
        return reduced
    if not (isinstance(reduced, tuple) and 2 <= len(reduced) <= 6 and callable(reduced[0])):
        return [cloudpickle.dumps(obj)]  # Let pickle say what is wrong.
    parts = list(reduced)
    if kind is typing.TypeVar:
        parts[1] = _without_id(parts[1])
    elif issubclass(kind, (set, frozenset)) and _reduces_as_a_set(kind) and not reducer:
        parts[1] = frozenset(parts[1][0])
    parts[3:5] = [None if items is None else list(items) for items in parts[3:5]]
    return parts


def _reduces_as_a_set(kind: Any) -> bool:
    is_inherited = kind.__reduce__ in (set.__reduce__, frozenset.__reduce__)
    # A subclass with its own `__iter__` may have an order that means something.
    is_unordered = kind.__iter__ in (set.__iter__, frozenset.__iter__)
    return is_inherited and is_unordered and kind.__reduce_ex__ is object.__reduce_ex__


def _without_id(arguments: tuple[object, ...]) -> list[object]:
    return [a for a in arguments if not (type(a) is str and _CLASS_TRACKING_ID.fullmatch(a))]
