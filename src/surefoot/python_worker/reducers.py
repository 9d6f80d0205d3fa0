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
# The module and name of each singleton, by the name of its type. A call must use the worker's own
# singleton. For example, `from random import randint` gives a method of `random._inst`, and a copy
# of the script's generator would give every call the same numbers.
_SINGLETONS = {
    "Random": ("random", "_inst"),
    "RandomState": ("numpy.random.mtrand", "_rand"),
    "_Environ": ("os", "environ"),
}


def reduce(obj: Any) -> tuple[Any, ...] | None:
    """Return what `__reduce__` would, or None if cloudpickle's own way is right."""
    kind = type(obj)
    if place := _SINGLETONS.get(kind.__name__):
        is_singleton = getattr(sys.modules.get(place[0]), place[1], None) is obj
        return (attribute_of_module, place) if is_singleton else None
    if kind is functools.cached_property:  # Before Python 3.12, it holds a lock.
        return kind, (obj.func,), {"attrname": obj.attrname}
    if kind is CachedFunction and not _is_importable(obj):
        return cached_function, (obj.__wrapped__, obj.cache_parameters())
    if kind is FunctionType and obj.__code__ is _DISPATCHER_CODE and not _is_importable(obj):
        registry = dict(obj.registry)
        return functools.singledispatch, (obj.__wrapped__,), registry, None, None, register_all
    return None


def has_name(obj: object, module: str, name: str) -> bool:
    """Whether the dotted `name` leads to `obj` in a module that is already imported."""
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is obj


def attribute_of_module(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def register_all(dispatcher: Any, registry: Mapping[type, object]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _is_importable(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    name = getattr(function, "__qualname__", "<none>")
    return module != "__main__" and has_name(function, module, name)
