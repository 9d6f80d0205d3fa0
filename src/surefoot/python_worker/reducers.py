"""Pickle the ordinary objects that cloudpickle refuses, or copies when it should not.

Stored pickles name this module and its rebuilding functions, so those names must never change.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

CachedFunction: Any = type(functools.cache(len))
_DISPATCHER_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
# Each process has its own one of these, listed by the name of its type. `from random import
# randint` gives a method of the first, and a copy of that would give every call the same numbers.
_OF_EACH_PROCESS = {
    "Random": ("random", "_inst"),
    "RandomState": ("numpy.random.mtrand", "_rand"),
    "_Environ": ("os", "environ"),
}


def reduce(obj: Any) -> tuple[Any, ...] | None:
    """Return what `__reduce__` would, or None if cloudpickle's own way is right."""
    kind = type(obj)
    if place := _OF_EACH_PROCESS.get(kind.__name__):
        is_the_one = getattr(sys.modules.get(place[0]), place[1], None) is obj
        return (attribute_of_module, place) if is_the_one else None
    if kind is functools.cached_property:  # Before Python 3.12, it holds a lock.
        return kind, (obj.func,), {"attrname": obj.attrname}
    if kind is CachedFunction and not _is_importable(obj):
        return cached_function, (obj.__wrapped__, obj.cache_parameters())
    if is_dispatcher(obj) and not _is_importable(obj):
        registry = dict(obj.registry)
        return functools.singledispatch, (obj.__wrapped__,), registry, None, None, register_all
    return None


def is_dispatcher(obj: object) -> bool:
    return type(obj) is FunctionType and obj.__code__ is _DISPATCHER_CODE


def attribute_of_module(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def register_all(dispatcher: Any, registry: Mapping[type, object]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _is_importable(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    found: object = None if module == "__main__" else sys.modules.get(module or "")
    for part in getattr(function, "__qualname__", "<none>").split("."):
        found = getattr(found, part, None)
    return found is function
