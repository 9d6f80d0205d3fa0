"""Hash a graph of objects, and note the modules that it needs.

A pickle's own bytes will not do: they depend on the order of sets and on which equal strings are
shared. So the graph is written as a list of tokens, depth first. An atom is its own token. Anything
else is a tuple that says what it is and how many parts follow, so no two graphs give the same list.
"""

import hashlib
import marshal
import pickle
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import length_hint
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from surefoot.client.fingerprints import reductions
from surefoot.client.fingerprints.bytecode import MARSHAL_VERSION, Summary, summarise
from surefoot.python_worker import reducers

_PYTHON = "{} {}.{}".format(sys.implementation.name, *sys.version_info)
_NUMBERS = frozenset({type(None), bool, int, float})
_ATOMS = _NUMBERS | {str, bytes}
# A longer string is hashed once, however many times it is mentioned.
_LONG_TEXT_LENGTH = 512
# A longer container is checked for holding only atoms, which can be hashed all at once.
_LONG_CONTAINER_LENGTH = 12
# Pickle gives up long before this. The limit stops a `__reduce__` that makes new objects for ever.
_MAX_DEPTH = 500_000
# A shared tuple is written out each time, so that it equals a copy. That can take exponential
# time, so after this many items, shared tuples are written as references.
_MAX_REPEATED_ITEMS = 1_000_000
# These bound the work of finding the place of one member in a set.
_MAX_SORT_KEY_TOKENS = 256
_MAX_SORT_KEY_NESTING = 2

_Node = tuple[str, Sequence[object]]


class Walk:
    """Hashes one value.

    With `nesting` above 0, the hash only puts a set's members in order, and is cut short. Members
    that tie may then come in either order, which can cost a cache hit but cannot make a wrong one.
    """

    __slots__ = (
        "_functions",
        "_nesting",
        "_repeated_items",
        "_stand_in",
        "_texts",
        "modules",
    )

    def __init__(self, stand_in: Callable[[object], object | None], nesting: int = 0) -> None:
        self.modules: set[str] = set()
        self._stand_in = stand_in
        self._nesting = nesting
        self._texts: dict[int, tuple[bytes, object]] = {}
        self._repeated_items = 0
        self._functions: list[tuple[Summary, int]] = []

    def hash(self, value: object) -> "hashlib._Hash":
        tokens: list[Any] = [_PYTHON]
        write = tokens.append
        seen: dict[int, int] = {}
        kept: list[object] = []  # An object that is freed would pass its id on to another.
        stack: list[Iterator[Any]] = [iter((value,))]
        parts: Sequence[object]
        while stack:
            for obj in stack[-1]:
                kind = type(obj)
                if kind is str or kind is bytes:
                    write(obj if len(obj) < _LONG_TEXT_LENGTH else self._long_text(obj))
                    continue
                if kind in _NUMBERS:
                    write(obj)
                    continue
                address = id(obj)
                if address in seen and not self._may_repeat(obj):
                    write(("again", seen[address]))
                    continue
                # The place of its token names an object. A count of the objects seen so far would
                # depend on which tuples are shared.
                seen[address] = len(tokens)
                kept.append(obj)
                if kind is tuple:
                    label, parts = "tuple", obj
                elif kind is list:
                    label, parts = "list", obj.copy()
                elif kind is dict:
                    label, parts = "dict", [*obj, *obj.values()] if obj else ()
                else:
                    label, parts = self._take_apart(obj)
                count = len(parts)
                if count > _LONG_CONTAINER_LENGTH and (digest := _digest_of_atoms(parts)):
                    write((label, digest))
                    continue
                write((label, count))
                if self._nesting and len(tokens) > _MAX_SORT_KEY_TOKENS:
                    continue
                if count:
                    stack.append(iter(parts))
                    if len(stack) > _MAX_DEPTH:
                        raise pickle.PicklingError("the object is nested too deeply to be pickled")
                    break
            else:
                stack.pop()
        if self._functions:
            write(self._shared_namespaces())
        return hashlib.sha256(marshal.dumps(tokens, MARSHAL_VERSION))

    def modules_with_submodules(self) -> frozenset[str]:
        """Add each loaded submodule that the code may reach as an attribute of its package."""
        found = set(self.modules)
        pending = [name for name in found if "__path__" in _attributes_of_module(name)]
        while pending:
            package = pending.pop()
            attributes = _attributes_of_module(package).keys()
            for code, _ in self._functions:
                for attribute in code.names:
                    name = f"{package}.{attribute}"
                    if attribute in attributes and name in sys.modules and name not in found:
                        found.add(name)
                        pending.append(name)
        return frozenset(found)

    def mentions(self, names: frozenset[str]) -> bool:
        """Whether any function that travels by value has one of these names in its code."""
        return any(not names.isdisjoint(code.names) for code, _ in self._functions)

    def _long_text(self, text: str | bytes) -> tuple[str, bytes]:
        if id(text) not in self._texts:
            data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
            self._texts[id(text)] = (hashlib.sha256(data).digest(), text)
        return (type(text).__name__, self._texts[id(text)][0])

    def _may_repeat(self, obj: Any) -> bool:
        if isinstance(obj, (tuple, frozenset)):
            self._repeated_items += len(obj)
            if self._repeated_items > _MAX_REPEATED_ITEMS:
                return False
        return type(obj) is frozenset or reductions.is_immutable(obj)

    def _take_apart(self, obj: Any) -> _Node:
        kind = type(obj)
        if kind is set or kind is frozenset:
            return kind.__name__, self._in_order(obj)
        if kind is bytearray:
            return "bytearray", [hashlib.sha256(obj).digest()]
        if kind is pickle.PickleBuffer:
            with obj.raw() as memory:
                return "buffer", [memory.readonly, hashlib.sha256(memory).digest()]
        if (replacement := self._stand_in(obj)) is not None:
            return "stand-in", [replacement]
        if kind is not reducers.CachedFunction and (special := reducers.reduce(obj)):
            self.modules.add(kind.__module__)
            return special[0].__name__, special[1:3]
        if kind is FunctionType or issubclass(kind, type):
            if self._nesting:
                return "name", [obj.__module__, obj.__qualname__]
            if reductions.is_importable(obj, obj.__module__, obj.__qualname__):
                self.modules.add(obj.__module__)
                return "name", [obj.__module__, obj.__qualname__]
            if kind is FunctionType:
                return "function", self._function_parts(obj)
            return "class", reductions.reduce_class(obj)
        if kind is ModuleType and reductions.is_importable_module(obj):
            self.modules.add(obj.__name__)
            return "module", [obj.__name__]
        if kind is CodeType:
            code = summarise(obj)
            self._note_imports(code, None)
            return "code", [code.digest, *code.other_constants]
        reduced = reductions.reduce_object(obj)
        if not isinstance(reduced, str):
            return "object", reduced
        module = pickle.whichmodule(obj, reduced)  # type: ignore[attr-defined]
        self.modules.add(module)
        if reductions.is_importable(obj, module, reduced):
            return "name", [module, reduced]
        cloudpickle.dumps(obj)  # It raises if the name does not lead to the object.
        return "singleton", [module, reduced, kind, getattr(obj, "__dict__", None)]

    def _function_parts(self, function: FunctionType) -> list[object]:
        code = summarise(function.__code__)
        namespace = function.__globals__
        self._functions.append((code, id(namespace)))
        self._note_imports(code, namespace.get("__package__"))
        return [
            code.digest,
            code.other_constants,
            function.__name__,
            function.__qualname__,
            function.__module__,
            function.__doc__,
            function.__defaults__,
            function.__kwdefaults__,
            function.__annotations__ or None,
            function.__dict__ or None,
            namespace.get("__package__") if any(i.level for i in code.imports) else None,
            {name: namespace[name] for name in code.global_names if name in namespace},
            # cloudpickle gives each function cells of its own, so only their contents count.
            *map(_contents, function.__closure__ or ()),
        ]

    def _note_imports(self, code: Summary, package: str | None) -> None:
        for statement in code.imports:
            self.modules.update(statement.candidates(package))

    def _shared_namespaces(self) -> list[int]:
        """Which functions share their globals. That shows only if one of them assigns to one."""
        if not any(code.writes_globals for code, _ in self._functions):
            return []
        numbers: dict[int, int] = {}
        return [numbers.setdefault(namespace, len(numbers)) for _, namespace in self._functions]

    def _in_order(self, members: Collection[Any]) -> Sequence[object]:
        kinds = set(map(type, members))
        if kinds in ({str}, {int}, {bytes}):
            return sorted(members)
        if kinds <= _ATOMS:
            return sorted(members, key=lambda atom: marshal.dumps(atom, MARSHAL_VERSION))
        if self._nesting >= _MAX_SORT_KEY_NESTING or (self._nesting and type(members) is set):
            return [len(members)]
        nesting = self._nesting + 1
        return sorted(members, key=lambda m: Walk(self._stand_in, nesting).hash(m).digest())


def _digest_of_atoms(parts: Any) -> bytes | None:
    """Hash many parts at once, or return None if any is more than a number or a short string."""
    if _NUMBERS.issuperset(map(type, parts)):
        # Pickle is faster than marshal, and never records which numbers are shared.
        return hashlib.sha256(pickle.dumps(parts, 5)).digest()
    if _ATOMS.issuperset(map(type, parts)) and max(map(length_hint, parts)) < _LONG_TEXT_LENGTH:
        return hashlib.sha256(marshal.dumps(parts, MARSHAL_VERSION)).digest()
    return None


def _contents(cell: CellType) -> tuple[object, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:  # The variable has not been assigned yet.
        return ()


def _attributes_of_module(name: str) -> dict[str, object]:
    return getattr(sys.modules.get(name), "__dict__", {})
