"""Digest the code that a worker would load by importing some modules. Nothing is imported here.

The user's own modules count by their files, and so do the modules that they import. An installed
distribution counts by its version. The standard library is covered by the version of Python.
"""

import ast
import hashlib
import os
import pkgutil
import sys
import threading
import time
import warnings
import zipimport
from collections.abc import Iterator
from importlib.machinery import FileFinder, ModuleSpec
from pathlib import Path
from typing import NamedTuple

from surefoot.client.fingerprints.bytecode import IMPORT_FUNCTIONS, Import
from surefoot.client.fingerprints.command_line import READER_NAMES
from surefoot.client.fingerprints.distributions import Distribution, owner_of

# A file that changed this recently can change again and keep the same times.
_TIMESTAMP_TICK_SECONDS = 2
# Edits are noticed at once. A new file that hides a module of the same name is noticed this late.
_SEARCH_AGAIN_SECONDS = 2
_MAX_REMEMBERED = 1024
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_STANDARD_ROOTS = (_STANDARD_LIBRARY, os.path.join(_STANDARD_LIBRARY, "lib-dynload"))


class Imported(NamedTuple):
    """The digest of all the code, and the SHA-256 of each of the user's own modules."""

    digest: bytes
    sources: dict[str, str]
    reads_command_line: bool


_Stamp = tuple[int, int, int, int]


def _stamp(path: str) -> _Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino)


class _Source:
    """One of the user's files, as it was when it was read."""

    def __init__(self, origin: str, loader: object) -> None:
        self._origin = origin
        self._archive = loader if isinstance(loader, zipimport.zipimporter) else None
        self._path = self._archive.archive if self._archive else origin
        self._stamp, self._is_settled, content = self._read()
        self.digest = hashlib.sha256(content).hexdigest()
        nodes = _nodes_in(content) if origin.endswith(".py") else []
        self.imports = list(_imports_among(nodes, origin))
        self.reads_command_line = not READER_NAMES.isdisjoint(map(_name_in, nodes))

    def is_current(self) -> bool:
        if self._is_settled and _stamp(self._path) == self._stamp:
            return True
        try:
            stamp, is_settled, content = self._read()
        except OSError:
            return False
        if hashlib.sha256(content).hexdigest() != self.digest:
            return False
        self._stamp, self._is_settled = stamp, is_settled
        return True

    def _read(self) -> tuple[_Stamp | None, bool, bytes]:
        now, stamp = time.time(), _stamp(self._path)
        is_settled = stamp is not None and abs(now - stamp[0] / 1e9) > _TIMESTAMP_TICK_SECONDS
        if self._archive:
            return stamp, is_settled, self._archive.get_data(self._origin)
        return stamp, is_settled, Path(self._origin).read_bytes()


def _nodes_in(content: bytes) -> list[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(content)))
    except (SyntaxError, ValueError):
        return []  # The worker cannot run this file, so it imports nothing through it.


def _name_in(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
            return name
    return None


def _imports_among(nodes: list[ast.AST], origin: str) -> Iterator[Import]:
    for node in nodes:
        match node:
            case ast.Call(func=called, args=[ast.Constant(value=str(name)), *_]):
                if _name_in(called) in IMPORT_FUNCTIONS:
                    yield Import.written_as(name)
            case ast.Import(names=names):
                yield from (Import(0, alias.name, ()) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                yield Import(level, module or "", tuple(alias.name for alias in names))
            case (
                ast.Assign(targets=[ast.Name(id="__all__")])
                | ast.AnnAssign(target=ast.Name(id="__all__"))
                | ast.AugAssign(target=ast.Name(id="__all__"))
            ) if origin.endswith("/__init__.py"):
                # `from package import *` loads the submodules that are listed here.
                values = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant)]
                yield Import(1, "", tuple(v for v in values if isinstance(v, str)))


class _Search:
    """Follows imports from some modules, and remembers what would make the answer stale."""

    def __init__(
        self,
        names: frozenset[str],
        sources: dict[str, _Source],
        owners: dict[str, tuple[Distribution, _Stamp | None]],
    ) -> None:
        self._known_sources, self._known_owners = sources, owners
        self._expires = time.monotonic() + _SEARCH_AGAIN_SECONDS
        self._sys_path = _search_path()
        self._sources: dict[str, _Source] = {}
        self._distributions: dict[Distribution, _Stamp | None] = {}
        self._absent_paths: list[str] = []
        # For each module visited: where its submodules are, and whether new ones may appear there.
        self._visited: dict[str, tuple[list[str], bool]] = {"__main__": ([], False)}
        self._pending = list(names)
        while self._pending:
            self._visit(self._pending.pop())
        digests = {name: self._sources[name].digest for name in sorted(self._sources)}
        labels = sorted(distribution.label for distribution in self._distributions)
        digest = hashlib.sha256(ascii((digests, labels)).encode()).digest()
        reads = any(source.reads_command_line for source in self._sources.values())
        self.result = Imported(digest, digests, reads)

    def is_current(self) -> bool:
        if time.monotonic() > self._expires or _search_path() != self._sys_path:
            return False
        for distribution, stamp in self._distributions.items():
            if _stamp(distribution.metadata) != stamp:
                return False
        for path in self._absent_paths:
            if os.access(path, os.F_OK):
                return False
        return all(map(_Source.is_current, self._sources.values()))

    def _visit(self, name: str) -> tuple[list[str], bool]:
        if name not in self._visited:
            self._visited[name] = self._add(name)
        return self._visited[name]

    def _add(self, name: str) -> tuple[list[str], bool]:
        parent, _, last = name.rpartition(".")
        directories, may_appear = self._visit(parent) if parent else (self._sys_path, True)
        spec = _find_submodule(name, directories) if parent else _find_top_level(name)
        if spec is None and may_appear:
            stems = [os.path.join(directory, last) for directory in directories]
            paths = [stem + end for stem in stems for end in ("", ".py")]
            self._absent_paths += [path for path in paths if not os.access(path, os.F_OK)]
        if spec is None:  # It may have been loaded from a path, or by a finder of its own.
            spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None or spec.name != name:
            return [], False
        locations = list(spec.submodule_search_locations or ())
        if not spec.has_location or spec.origin is None:
            return locations, True
        file = Path(spec.origin)
        depth = name.count(".") + (file.name.partition(".")[0] == "__init__")
        root = file.parents[min(depth, len(file.parents) - 1)]
        if str(root) in _STANDARD_ROOTS:
            return [], False
        if self._add_distribution(root, file):
            return locations, False
        self._add_source(spec, spec.origin)
        return locations, True

    def _add_distribution(self, root: Path, file: Path) -> bool:
        if str(file) in self._known_sources:
            return False
        known = self._known_owners.get(str(file))
        if known is None or _stamp(known[0].metadata) != known[1]:
            owner = owner_of(str(root), str(file.relative_to(root)))
            if owner is None:
                return False
            known = self._known_owners[str(file)] = (owner, _stamp(owner.metadata))
        self._distributions[known[0]] = known[1]
        return True

    def _add_source(self, spec: ModuleSpec, origin: str) -> None:
        source = self._known_sources.get(origin)
        if source is None or not source.is_current():
            try:
                source = self._known_sources[origin] = _Source(origin, spec.loader)
            except OSError:  # The worker cannot import it either, until it is back.
                self._absent_paths.append(origin)
                return
        self._sources[spec.name] = source
        for statement in source.imports:
            self._pending += statement.candidates(spec.parent)


def _search_path() -> list[str]:
    """`sys.path`, on which a notebook has an empty entry that follows the working directory."""
    try:
        return [entry or os.getcwd() for entry in sys.path]
    except FileNotFoundError:
        return [entry for entry in sys.path if entry]


def _find_top_level(name: str) -> ModuleSpec | None:
    """Search as a new process would, whatever this process has already imported."""
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
            return spec
    return None


def _find_submodule(name: str, directories: list[str]) -> ModuleSpec | None:
    """Search a package's directories. importlib's own search needs the package to be imported."""
    portions: list[str] = []
    for directory in directories:
        finder = pkgutil.get_importer(directory)
        if finder and (spec := finder.find_spec(name)):
            if spec.loader is not None:
                return spec
            portions += spec.submodule_search_locations or ()
    if not portions:
        return None
    namespace = ModuleSpec(name, None)
    namespace.submodule_search_locations = portions
    return namespace


class Modules:
    """Remembers searches and files for as long as they have not changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._searches: dict[frozenset[str], _Search] = {}
        self._sources: dict[str, _Source] = {}
        self._owners: dict[str, tuple[Distribution, _Stamp | None]] = {}

    def imported_by(self, names: frozenset[str]) -> Imported:
        with self._lock:
            search = self._searches.get(names)
            if search is None or not search.is_current():
                _forget_directory_listings()
                if len(self._searches) >= _MAX_REMEMBERED:
                    self._searches.clear()
                search = self._searches[names] = _Search(names, self._sources, self._owners)
            return search.result


def _forget_directory_listings() -> None:
    """Python's finders miss a file that was made in the same tick as their last listing."""
    for finder in list(sys.path_importer_cache.values()):
        if isinstance(finder, FileFinder):
            finder.invalidate_caches()
