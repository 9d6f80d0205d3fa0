"""Load a call's function and arguments, call the function, and pickle what it returns or raises."""

import importlib
import io
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from . import forking, pickling, protocol  # `forking` must be loaded before cloudpickle is.
from .pickling import MainModule, Pickler, Setup, Unpickler
from .protocol import Outcome, Request

_SHOWN_CHARACTERS = 500
_MOST_IMPORTS = 100
_NO_ARGUMENTS = pickle.dumps((0, (), False))
Function = Callable[..., Any]
Piece = bytes | str


class Worker:
    """The state that lasts from call to call: imported modules, globals and the last function."""

    def __init__(self) -> None:
        self._main = MainModule()
        self._setup: Setup | None = None
        self._is_initialized = False
        self._loaded: tuple[Piece, int, Function] | None = None
        self._unchecked_sources: dict[str, str] = {}
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)

    def serve(self, first: bytes) -> None:
        """Run the keeper's requests until it has no more, or this worker is unfit for more."""
        forker = forking.Forker() if protocol.decode_request(first).forks else None
        message: bytes | None = first
        imported: list[str] = []
        while message := protocol.receive() if message is None else message:
            request = protocol.decode_request(message)
            is_repeat = self._loaded is not None and self._loaded[0] == request.function
            try:
                function = self._prepare(request, imported)
            except BaseException as error:
                # A module may be half imported, or the initializer half done.
                protocol.send_reply(_raised(error), stays=False)
                return
            if forker is None:
                protocol.send_reply(self._call(function, request)[0], stays=True)
                message = None
            elif hazard := forker.hazard():
                outcome = self._call(function, request)[0]
                note = (
                    f"Python was started for this call alone, since loading the function {hazard}"
                )
                evidence = "\n".join(filter(None, (outcome.evidence, note)))
                protocol.send_reply(outcome._replace(evidence=evidence), stays=False)
                return
            else:
                call, rehearse = partial(self._call, function), partial(self._rehearse, request)
                message, imported = forker.serve(call, rehearse, message, is_repeat)

    def run_once(self, request: Request) -> Outcome:
        try:
            function = self._prepare(request._replace(forks=False), [])
        except BaseException as error:
            return _raised(error)
        return self._call(function, request)[0]

    def _prepare(self, request: Request, imported: list[str]) -> Function:
        """Load the function, and the modules that the last fork needed for its arguments."""
        if self._setup is None:
            self._set_up(request)
        if not request.forks and not self._is_initialized:
            self._initialize()
        for name in imported:
            with suppress(Exception):
                importlib.import_module(name)
        if self._loaded and self._loaded[:2] == (request.function, self._main.changes):
            return self._loaded[2]
        self._loaded = None
        function: Function = self._unpickler(request, [request.function]).load()
        self._check_sources()
        # A call can change a closure or a bound object, and the next call must not see that.
        if request.forks or (isinstance(function, FunctionType) and not function.__closure__):
            self._loaded = request.function, self._main.changes, function
        return function

    def _set_up(self, request: Request) -> None:
        if request.project:
            with suppress(OSError):
                os.chdir(request.project)
        self._setup = setup = Setup(*Unpickler(_reader(request, [request.setup]), None).load())
        # The client's own installation is of use only if this is the same installation.
        own = setup.path if setup.prefix == sys.prefix else setup.own_path
        sys.path[:] = dict.fromkeys([*own, *sys.path, *setup.path])
        sys.argv[:] = setup.argv
        if setup.main_file:
            self._main.namespace["__file__"] = setup.main_file
        self._unchecked_sources = dict(setup.sources)
        self._is_initialized = setup.initializer is None

    def _initialize(self) -> None:
        assert self._setup and self._setup.initializer
        initializer, arguments = Unpickler(io.BytesIO(self._setup.initializer), self._main).load()
        initializer(*arguments)
        self._main.note_initialized()
        self._is_initialized = True

    def _unpickler(self, request: Request, pieces: Sequence[Piece]) -> pickle.Unpickler:
        first = pieces[0]
        if len(pieces) == 1 and isinstance(first, bytes) and pickling.OWN_MARK not in first:
            return pickle.Unpickler(io.BytesIO(first))

        def value_of_call(index: int) -> object:
            reader = _reader(request, [request.values[index]])
            return Unpickler(reader, self._main, is_value=True).load()

        path_of_file = partial(_path_of_file, request)
        return Unpickler(_reader(request, pieces), self._main, False, path_of_file, value_of_call)

    def _call(self, function: Function, request: Request) -> tuple[Outcome, list[str]]:
        """Return the outcome, and the last of the modules that its arguments had to import."""
        imported: list[str] = []
        try:
            for name, value in request.variables.items():
                os.environb[name] = value
            if not self._is_initialized:
                self._initialize()
            if request.links:
                _make_links(request)
            modules = len(sys.modules)
            args, kwargs, is_chunk = pickling.load_arguments(
                self._unpickler(request, request.arguments)
            )
            if len(sys.modules) > modules:
                imported = list(sys.modules)[modules:][-_MOST_IMPORTS:]
            result = [function(*each) for each in args] if is_chunk else function(*args, **kwargs)
            if self._unchecked_sources:
                self._check_sources()
            outcome = tuple.__new__(Outcome, (_pickled_value(result, request), None, False))
        except BaseException as error:
            outcome = _raised(error)
        forking.flush_output()
        return outcome, imported

    def _rehearse(self, like: Request) -> None:
        """Call `int()`, so that a fork has its page faults before a caller is waiting for it."""
        if self._is_initialized:
            self._call(int, like._replace(arguments=[_NO_ARGUMENTS], links={}))

    def _check_sources(self) -> None:
        """Fail if an imported module is not the one that the call's cache key describes."""
        for name in [name for name in self._unchecked_sources if name in sys.modules]:
            if (spec := getattr(sys.modules[name], "__spec__", None)) and spec.has_location:
                import hashlib  # Few workers need this, and each library makes forks slower.

                path = spec.origin
                # Only the loader can read a module that is in a zip file.
                read = getattr(spec.loader, "get_data", _read_file)
                if hashlib.sha256(read(path)).hexdigest() != self._unchecked_sources[name]:
                    raise ImportError(
                        f"{path} on node {os.environ.get('SUREFOOT_NODE')} differs from the "
                        f"module {name} that the call was submitted with, so the result would be "
                        "cached under the wrong key. Submit the call again, or update the node's "
                        "copy."
                    )
            del self._unchecked_sources[name]


def _read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _path_of_file(request: Request, index: int) -> object:
    from pathlib import Path  # Few workers need this, and each library makes forks slower.

    if isinstance(paths := request.paths[index], str):
        return Path(request.directory, paths)
    return [Path(request.directory, path) for path in paths]


def _make_links(request: Request) -> None:
    for link, target in request.links.items():
        path = os.path.join(request.directory, link)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(os.path.join(request.directory, target), path)


def _reader(request: Request, pieces: Sequence[Piece]) -> pickling.Readable:
    inline = [piece for piece in pieces if isinstance(piece, bytes)]
    if len(inline) == len(pieces):
        return io.BytesIO(b"".join(inline))
    return io.BufferedReader(_Chain(request.directory, pieces))


class _Chain(io.RawIOBase):
    """Reads pieces one after another, without holding a large piece in memory."""

    def __init__(self, directory: str, pieces: Sequence[Piece]) -> None:
        self._directory = directory
        self._pieces = list(reversed(pieces))
        self._current: io.BytesIO | io.FileIO = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._current.readinto(buffer)):
            self._current.close()
            self._current = io.BytesIO()
            if not self._pieces:
                return 0
            if isinstance(piece := self._pieces.pop(), bytes):
                self._current = io.BytesIO(piece)
            else:
                self._current = io.FileIO(os.path.join(self._directory, piece))
        return size

    def close(self) -> None:
        self._current.close()
        super().close()


class _ValueWriter:
    """Keeps a small pickle in memory, and moves a large pickle to the attempt's directory."""

    def __init__(self, directory: str) -> None:
        self.inline = b""
        self.file: io.BufferedWriter | None = None
        self._directory = directory

    def write(self, data: Any) -> None:
        data = pickling.as_buffer(data)
        if self.file is None:
            if len(self.inline) + len(data) <= protocol.MAX_INLINE_BYTES:
                self.inline += data
                return
            os.makedirs(os.path.join(self._directory, protocol.FOLDER), exist_ok=True)
            path = os.path.join(self._directory, protocol.VALUE_FILE)
            self.file = io.BufferedWriter(io.FileIO(path, "w"))
            self.file.write(self.inline)
            self.inline = b""
        self.file.write(data)


def _pickled_value(value: object, request: Request) -> bytes:
    if value is None or type(value) in (bool, int, float):
        data = pickle.dumps(value, pickling.PROTOCOL)
        if len(data) <= protocol.MAX_INLINE_BYTES:
            return data
    writer = _ValueWriter(request.directory)
    try:
        Pickler(writer).dump(value)
    except Exception as error:
        error.add_note("The function returned, but its value could not be pickled and saved.")
        raise
    finally:
        if writer.file:
            writer.file.close()
    return writer.inline


def _raised(error: BaseException) -> Outcome:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    summary = f"{type(error).__name__}: {_first_line(error)}".removesuffix(": ")
    evidence = f"the call raised {summary}"
    if isinstance(error, ModuleNotFoundError):
        version = ".".join(map(str, sys.version_info[:3]))
        note = (
            f"{sys.executable} (Python {version}) on node {os.environ.get('SUREFOOT_NODE')} "
            f"cannot import the module {error.name}"
        )
        error.add_note(f"{note}.")
        evidence += f"\n{note}"
    text = "".join(traceback.format_exception(type(error), error, frames))
    with suppress(Exception):  # The call may have closed or replaced the stream.
        print(text, end="", file=sys.stderr, flush=True)
    pickled = b""
    with suppress(Exception):
        pickled = pickling.dumps(error)
    limit = protocol.MAX_EXCEPTION_BYTES
    kept = pickled if len(pickled) <= limit else b"", text.encode(errors="replace")[-limit:]
    evidence = evidence.encode(errors="replace").decode()
    return Outcome(pickle.dumps(kept, pickling.PROTOCOL), evidence, True)


def _first_line(error: BaseException) -> str:
    try:
        line = str(error).partition("\n")[0]
    except Exception:
        return ""
    return line if len(line) <= _SHOWN_CHARACTERS else line[:_SHOWN_CHARACTERS] + "..."
