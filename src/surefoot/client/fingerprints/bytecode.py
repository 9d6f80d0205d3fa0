"""Summarise a code object: what it does, and what it names, without where it was written."""

import dis
import hashlib
import marshal
from types import CodeType
from typing import Any, NamedTuple

# Later versions of marshal record which objects are shared or interned. This one has values only.
MARSHAL_VERSION = 2
_LITERALS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
_MAX_REMEMBERED = 4096
IMPORT_FUNCTIONS = frozenset({"import_module", "__import__"})


class Import(NamedTuple):
    """The statement `from <level dots><module> import <names>`, or `import <module>`."""

    level: int
    module: str
    names: tuple[str, ...]

    @classmethod
    def written_as(cls, name: str) -> "Import":
        """What `importlib.import_module(name, __package__)` does."""
        module = name.lstrip(".")
        return cls(len(name) - len(module), module, ())

    def candidates(self, package: str | None) -> list[str]:
        """The absolute names of the modules that the statement may load when run in `package`."""
        module = self.module
        if self.level:
            if not package:
                return []
            base = package.rsplit(".", self.level - 1)[0]
            module = f"{base}.{module}" if module else base
        return [module, *(f"{module}.{name}" for name in self.names if name != "*")]


class Summary(NamedTuple):
    """The facts about a code object, together with all the code that is nested in it."""

    digest: bytes
    global_names: tuple[str, ...]
    writes_globals: bool
    names: frozenset[str]
    imports: tuple[Import, ...]
    # Tools that rewrite code can put any object among its constants. These are not in `digest`.
    other_constants: tuple[object, ...]


# The key is the id, because code objects that compare equal can differ. The entry keeps it in use.
_remembered: dict[int, tuple[CodeType, Summary]] = {}


def summarise(code: CodeType) -> Summary:
    entry = _remembered.get(id(code))
    if entry is None:
        reader = _Reader()
        digest = hashlib.sha256(_encode(reader.describe(code))).digest()
        summary = Summary(
            digest,
            tuple(sorted(reader.global_names)),
            reader.writes_globals,
            frozenset(reader.names),
            tuple(reader.imports),
            tuple(reader.other_constants),
        )
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        entry = _remembered[id(code)] = (code, summary)
    return entry[1]


def _encode(description: Any) -> bytes:
    return marshal.dumps(description, MARSHAL_VERSION)


class _Reader:
    def __init__(self) -> None:
        self.global_names: set[str] = set()
        self.writes_globals = False
        self.names: set[str] = set()
        self.imports: list[Import] = []
        self.other_constants: list[object] = []

    def describe(self, constant: Any) -> object:
        kind = type(constant)
        if kind in _LITERALS:
            return constant
        if kind is CodeType:
            return self._describe_code(constant)
        if kind is tuple:
            return ("tuple", [self.describe(item) for item in constant])
        if kind is frozenset:
            return ("frozenset", sorted(_encode(self.describe(item)) for item in constant))
        self.other_constants.append(constant)
        return ("other",)

    def _describe_code(self, code: CodeType) -> object:
        instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
        self._note_names(code, instructions)
        steps: list[object] = []
        for instruction in instructions:
            if instruction.opname == "STORE_NAME" and instruction.argval == "__firstlineno__":
                steps.pop()  # Since Python 3.13, a class body loads its own line number.
            elif instruction.opcode in dis.hasconst and instruction.arg is not None:
                steps.append((instruction.opname, self.describe(code.co_consts[instruction.arg])))
            else:
                steps.append((instruction.opname, instruction.arg))
        # No instruction loads a function's docstring, which is its first constant.
        docstring = [first for first in code.co_consts[:1] if type(first) is str]
        return (
            "code",
            steps,
            docstring,
            (code.co_name, code.co_qualname, code.co_flags, code.co_exceptiontable),
            (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
            (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        )

    def _note_names(self, code: CodeType, instructions: list[dis.Instruction]) -> None:
        self.names.update(code.co_names)
        class_attributes = set()
        for index, instruction in enumerate(instructions):
            name = instruction.argval
            match instruction.opname:
                case "LOAD_GLOBAL" | "LOAD_FROM_DICT_OR_GLOBALS":
                    self.global_names.add(name)
                case "STORE_GLOBAL" | "DELETE_GLOBAL":
                    self.global_names.add(name)
                    self.writes_globals = True
                case "STORE_NAME":
                    class_attributes.add(name)
                case "LOAD_NAME" if name not in class_attributes:
                    self.global_names.add(name)
                case "LOAD_CONST" if type(name) is str:
                    before = [
                        i
                        for i in instructions[max(0, index - 2) : index]
                        if i.opname != "PUSH_NULL"
                    ]
                    if before and str(before[-1].argval) in IMPORT_FUNCTIONS:
                        self.imports.append(Import.written_as(name))
                case "IMPORT_NAME":
                    level, names = instructions[index - 2 : index]
                    self.imports.append(Import(level.argval, name, names.argval or ()))
