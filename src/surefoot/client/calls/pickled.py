"""Pickle a function call, and work out the digests by which it is cached."""

import io
import operator
import os
import site
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from surefoot.client.calls import call_warnings
from surefoot.client.calls.options import Reuse
from surefoot.client.calls.pieces import LocalPiece, Pieces, PieceWriter
from surefoot.python_worker import pickling
from surefoot.spec.calls import CallIdentity
from surefoot.spec.limits import MAX_NAME_CHARACTERS
from surefoot.spec.text import printable, shortened

if TYPE_CHECKING:
    from surefoot.client.fingerprints import Fingerprints

PYTHON = "{}.{}".format(*sys.version_info)
_SHOWN_CHARACTERS = 40


class Role(Enum):
    """What a function gets in place of one of Surefoot's own objects."""

    VALUE = auto()
    PATH = auto()


RoleOf = Callable[[object], Role | None]
"""Recognises Surefoot's objects among the arguments. It raises for one that cannot be used."""


class PickledCall(msgspec.Struct):
    """A call as it was when it was made. Later changes to its arguments do not affect it."""

    function: LocalPiece
    arguments: list[LocalPiece]
    label: str
    values: list[Any]
    """The futures or calls whose values it takes."""
    files: list[Any]
    identity: CallIdentity | None = None
    setup: LocalPiece = b""


class _Pickler(pickling.Pickler):
    """Replaces each of Surefoot's objects with its index in one of two lists."""

    def __init__(self, file: pickling.Writable, has_versions: bool, role_of: RoleOf) -> None:
        super().__init__(file, has_versions)
        self.found: dict[Role, list[object]] = {Role.VALUE: [], Role.PATH: []}
        self._role_of = role_of

    def reducer_override(self, obj: Any) -> Any:
        if (role := self._role_of(obj)) is None:
            return super().reducer_override(obj)
        # The memo sees to it that each object gets here once.
        self.found[role].append(obj)
        hook = pickling.value_of_call if role is Role.VALUE else pickling.path_of_file
        return hook, (len(self.found[role]) - 1,)


class CallPickler:
    """Pickles the calls of one executor or batch. Several threads may use it."""

    def __init__(self, role_of: RoleOf, reuse: Reuse) -> None:
        initializer = reuse.initializer
        self._role_of = role_of
        self._has_versions = reuse != Reuse(1, None)
        self._pieces = Pieces()
        self._last_function: LocalPiece = b""
        self._sources: dict[str, str] = {}
        self._setup: tuple[pickling.Setup, LocalPiece] | None = None
        self._initializer: bytes | None = None
        self._indexes = threading.local()
        self._warned: dict[Any, Any] = {}
        if initializer:
            pair = tuple(initializer)
            self._initializer = pickling.dumps(pair, has_versions=True)
            self._of_initializer = self._fingerprints.of(pair)

    @cached_property
    def _fingerprints(self) -> "Fingerprints":
        from surefoot.client.fingerprints import Fingerprints  # Only the cache needs this.

        return Fingerprints(lambda obj: getattr(self._indexes, "by_id", {}).get(id(obj)))

    def function(self, function: Callable[..., object], is_cached: bool) -> "PickledFunction":
        """Pickle a function once, for any number of calls."""
        if not callable(function):
            raise TypeError(f"expected a function to call, but got {_shown(function)}.")
        name, origin = name_of(function), _origin_of(function)
        pickler = _Pickler(file := io.BytesIO(), self._has_versions, self._role_of)
        _dump(pickler, function, f"the function {name}")
        if any(pickler.found.values()):
            # What stands in for a value or a path differs by call, so it must be an argument.
            caller = self.function(operator.call, is_cached)
            return caller._replace(name=name, origin=origin, leading=(function,))
        is_forked = not self._has_versions
        if is_forked and (
            warning := call_warnings.shared_generator_warning(name, pickler.used_globals)
        ):
            warnings.warn_explicit(warning, UserWarning, *origin, registry=self._warned)
        digest = self._digest(function, {}) if is_cached else None
        piece = self._pieces.of(file.getbuffer())
        # The calls of a loop then share one copy.
        last = self._last_function
        self._last_function = piece = last if piece == last else piece
        return PickledFunction(name, origin, piece, digest)

    def call(
        self,
        function: "PickledFunction",
        args: Sequence[Any],
        kwargs: Mapping[str, object],
        is_chunk: bool = False,
    ) -> PickledCall:
        """In a chunk, `args` has a tuple of arguments for each call."""
        label = _label(function.name, args, kwargs, is_chunk)
        if leading := function.leading:
            args = [(*leading, *each) for each in args] if is_chunk else (*leading, *args)
        writer = PieceWriter(self._pieces)
        pickler = _Pickler(writer, self._has_versions, self._role_of)

        def dump(argument: object) -> None:
            _dump(pickler, argument, f"an argument of {function.name}")
            writer.end_argument()

        pickling.dump_arguments(dump, args, kwargs, is_chunk)
        values, files = pickler.found[Role.VALUE], pickler.found[Role.PATH]
        call = PickledCall(function.piece, writer.finish(), label, values, files)
        if function.digest:
            indexes = {id(each): ("value", at) for at, each in enumerate(values)}
            indexes |= {id(each): ("path", at) for at, each in enumerate(files)}
            arguments = self._digest((tuple(args), dict(kwargs), is_chunk), indexes)
            if self._initializer:
                self._note(self._of_initializer.sources)
            initializer = self._of_initializer.digest if self._initializer else ""
            call.identity = CallIdentity(function.digest, arguments, initializer)
        call.setup = self._current_setup()
        return call

    def _digest(self, value: object, indexes: Mapping[int, object]) -> str:
        self._indexes.by_id = indexes
        fingerprint = self._fingerprints.of(value)
        self._note(fingerprint.sources)
        return fingerprint.digest

    def _note(self, sources: Mapping[str, str]) -> None:
        if not sources.items() <= self._sources.items():
            self._sources = self._sources | dict(sources)

    def _current_setup(self) -> LocalPiece:
        """Return what a worker needs to run the calls that have been pickled so far.

        Calls with different setups get different workers, so it changes only when it has to.
        """
        sources, known = self._sources, self._setup
        if known is None or known[0].sources is not sources or known[0].argv != sys.argv:
            path = [os.path.abspath(each) for each in sys.path]
            installed = (sys.prefix, sys.base_prefix, site.getuserbase())
            own = [p for p in path if not any(p.startswith(f"{each}/lib") for each in installed)]
            main_file = getattr(sys.modules["__main__"], "__file__", None)
            main_file = main_file and os.path.abspath(main_file)
            setup = pickling.Setup(
                path, own, sys.prefix, list(sys.argv), main_file, self._initializer, sources
            )
            known = self._setup = setup, self._pieces.of(pickling.dumps(tuple(setup)))
        return known[1]


class PickledFunction(NamedTuple):
    """A function's pickle, and its digest if its calls are cached."""

    name: str
    origin: tuple[str, int]
    """The file and line of its code, which tell apart functions with the same name."""
    piece: LocalPiece
    digest: str | None
    leading: tuple[object, ...] = ()
    """Arguments that come before each call's own."""


def _dump(pickler: _Pickler, value: object, subject: str) -> None:
    try:
        pickler.dump(value)
    except Exception as error:
        error.add_note(f"Surefoot cannot send {subject} to a node, so the call was not made.")
        raise


def _unwrapped(function: Callable[..., object]) -> Callable[..., object]:
    while isinstance(function, partial):
        function = function.func
    return function


def _origin_of(function: Callable[..., object]) -> tuple[str, int]:
    code = getattr(_unwrapped(function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if isinstance(code, CodeType) else ("", 0)


def name_of(function: Callable[..., object]) -> str:
    function = _unwrapped(function)
    name = getattr(function, "__name__", None)
    return printable((name if isinstance(name, str) else type(function).__name__).strip("<>"))[:100]


def _label(name: str, args: Sequence[Any], kwargs: Mapping[str, object], is_chunk: bool) -> str:
    if is_chunk:
        more = f" and {len(args) - 1:,} more" if len(args) > 1 else ""
        return _label(name, args[0], {}, False)[: MAX_NAME_CHARACTERS - len(more)] + more
    words = [*map(_shown, args[:20]), *(f"{k}={_shown(value)}" for k, value in kwargs.items())]
    return printable(f"{name}({', '.join(words)})")[:MAX_NAME_CHARACTERS]


def _shown(value: object) -> str:
    """Show a simple value. Any other's `repr` may be slow, or long."""
    if type(value) is str:
        return repr(shortened(value, _SHOWN_CHARACTERS))
    is_short_number = type(value) is int and value.bit_length() < 100
    if is_short_number or value is None or type(value) in (bool, float):
        return repr(value)
    return f"<{type(value).__name__.lstrip('_')}>"
