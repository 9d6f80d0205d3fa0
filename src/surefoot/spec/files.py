"""The files that a step declares, and what those declarations come to for one job."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from surefoot.errors import BadInput
from surefoot.spec import paths, urls
from surefoot.spec.items import RESOURCE_NAMES
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.placeholders import Field, Placeholders
from surefoot.spec.text import quoted

DIGEST = r"[0-9a-f]{64}"
Stage = Literal["copy", "link"]
"""What a job gets for an input: a private file of its own, or a link to shared bytes."""
DIRECTORY_MODE_BITS = 0o3777
"""A directory keeps its setgid and sticky bits. A file keeps only its permissions."""
MAX_DATE_NS = 1 << 62


class FileEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `inputs` or `outputs`."""

    path: str
    name: str | None = None
    sides: tuple[str, ...] = ()
    optional: bool = False
    partial: bool = False
    implied: bool = False
    """A file parameter that the step uses. It is not among the words of `{inputs}`."""
    stage: Stage | None = None


class File(msgspec.Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """A file by its content. With a trailing slash and no digest, a directory."""

    path: str
    digest: str = ""
    size: int = 0
    mode: int = 0o644
    in_place: bool = False
    """It is read where the user keeps it, and is not in the store."""
    side_of: str | None = None
    url: str | None = None
    etag: str | None = None
    """If set, the digest is only that of the ETag: the file has not been read."""
    modified_ns: int = 0
    """Its modification time, or 0 if that is not known. It is in no cache key."""

    @property
    def has_mode(self) -> bool:
        """A directory that was only implied, or listed by format 1, has a file's default mode."""
        return bool(self.digest or self.mode & 0o100)


class OutputPath(msgspec.Struct, frozen=True, array_like=True, gc=False):
    path: str
    optional: bool = False
    side_of: str | None = None


class UserInput(msgspec.Struct, tag="Fixed", array_like=True, gc=False):
    """An input from the user's disk, as it was at submission."""

    path: str
    files: list[File]
    is_word: bool = True
    is_unsure: bool = False
    """It lies among outputs. Only what Surefoot has not made, now or in an earlier run, counts."""


class ProducedInput(msgspec.Struct, tag="Made", array_like=True, gc=False):
    """An input from a job's result. It is looked up once that job has ended."""

    path: str
    step: str
    position: int | None
    """None for whichever jobs of a late step made it."""
    batch: int | None = None
    """Set if the step is in an earlier batch."""
    is_word: bool = True
    is_pattern: bool = False
    is_declared: bool = True
    """If not, it was hoped for in a directory or from a late step, and may not be there."""
    rebase: tuple[str, str] | None = None
    """If its step has another project: how paths start there, and how they start here."""


class RemoteInput(msgspec.Struct, tag="Remote", array_like=True, gc=False):
    """A URL, or an absolute path that the client does not have. A node says what it holds."""

    path: str
    is_word: bool = True


Reference = UserInput | ProducedInput | RemoteInput


def stored_among(references: Sequence[Reference]) -> Iterator[File]:
    """Give the user's files that nodes will take from the store."""
    files = (file for each in references if isinstance(each, UserInput) for file in each.files)
    return (file for file in files if file.digest and (file.url or not file.in_place))


def too_large_to_copy(files: Sequence[File], max_copy_bytes: int) -> list[File]:
    """A directory or a pattern counts as a whole, but its small files are copied even so."""
    if sum(file.size for file in files) <= max_copy_bytes:
        return []
    least_bytes = min(max_copy_bytes, MAX_COPIED_BYTES)
    return [file for file in files if file.size > least_bytes and not file.path.startswith("/")]


class PathTemplate:
    def __init__(self, entry: FileEntry, placeholders: Placeholders, is_output: bool) -> None:
        self.entry = entry
        self._tidy = paths.tidy_output if is_output else paths.tidy
        placeholders.passed_over.clear()
        self._parts = placeholders.split(entry.path)
        self.fields = [part for part in self._parts if isinstance(part, Field)]
        if placeholders.passed_over:
            raise BadInput(placeholders.undefined(min(placeholders.passed_over)))
        if late := [f.name for f in self.fields if f.name in RESOURCE_NAMES or f.is_list]:
            raise BadInput(f"{{{late[0]}}} cannot stand in the path {quoted(entry.path)}.")
        self.is_pattern = any(paths.is_pattern(p) for p in self._parts if isinstance(p, str))
        self.is_pattern &= not urls.is_url(entry.path)
        if self.is_pattern and is_output:
            raise BadInput(
                f"the output {quoted(entry.path)} is a pattern. If its names are not known before "
                "the job runs, declare a directory, like parts/."
            )
        self._uses_i = any(field.name == "i" for field in self.fields)

    def varies(self, params: Mapping[str, str]) -> bool:
        return any(field.name not in params for field in self.fields)

    def texts(self, named: Mapping[str, str], frames: Sequence[str] | None) -> list[str]:
        """In a chunk, a path with `{i}` stands for one path for each number."""
        if frames is None or not self._uses_i:
            return [self._text(named)]
        return [self._text({**named, "i": frame}) for frame in frames]

    def _text(self, named: Mapping[str, str]) -> str:
        exact = paths.escaped if self.is_pattern else str
        parts = [part if isinstance(part, str) else exact(part.text(named)) for part in self._parts]
        return self._tidy("".join(parts))

    def shape(self, params: Mapping[str, str], glob: str | None = None) -> str:
        """Give a pattern for every path that it can come to, when `{path}` matches `glob`."""
        pieces = []
        for part in self._parts:
            if isinstance(part, str):
                pieces.append(part)
            elif part.name in params:
                pieces.append(paths.escaped(part.text(params)))
            elif glob and part.name == "path" and set(part.parts) <= {"parent"}:
                pieces.append(part.text({"path": glob.rstrip("/")}))
            elif not pieces or not pieces[-1].endswith("*"):
                pieces.append("*")
        text = "".join(pieces)  # A URL is checked once it has its values.
        return text if urls.is_url(text) and self._tidy is paths.tidy else self._tidy(text)


class InputRequest(NamedTuple):
    """One path or pattern that a job needs."""

    entry: int
    text: str


class FileTemplates:
    def __init__(
        self,
        inputs: Sequence[FileEntry],
        outputs: Sequence[FileEntry],
        placeholders: Placeholders,
    ) -> None:
        self.inputs = [PathTemplate(entry, placeholders, False) for entry in inputs]
        self.outputs = [PathTemplate(entry, placeholders, True) for entry in outputs]

    def wanted(
        self, named: Mapping[str, str], frames: Sequence[str] | None
    ) -> Iterator[InputRequest]:
        for at, template in enumerate(self.inputs):
            for text in template.texts(named, frames):
                yield InputRequest(at, text)

    def output_paths(
        self, named: Mapping[str, str], frames: Sequence[str] | None
    ) -> tuple[list[OutputPath], dict[str, list[str]]]:
        """Give a job's outputs, and the words of `{outputs}` and `{outputs.NAME}`."""
        found = []
        words: dict[str, list[str]] = {"outputs": []}
        for template in self.outputs:
            entry, texts = template.entry, template.texts(named, frames)
            words["outputs"] += texts
            if entry.name:
                words.setdefault(f"outputs.{entry.name}", []).extend(texts)
            for text in texts:
                found.append(OutputPath(text, entry.optional))
                for suffix in entry.sides:
                    side = paths.tidy_output(paths.side_file(text.rstrip("/"), suffix))
                    found.append(OutputPath(side, entry.optional, text))
        return found, words


def list_names(inputs: Sequence[FileEntry], outputs: Sequence[FileEntry]) -> list[str]:
    """Name the placeholders that stand for paths: `inputs`, `inputs.gvcfs` and so on."""
    names = []
    for kind, entries in (("inputs", inputs), ("outputs", outputs)):
        if any(not entry.implied for entry in entries):
            names += [kind, *(f"{kind}.{entry.name}" for entry in entries if entry.name)]
    return names


def is_sound(file: File) -> bool:
    """Check a file that somebody else has described, before its path or digest is used."""
    try:
        is_tidy = paths.tidy(file.path) == file.path and not urls.is_url(file.path)
    except (BadInput, UnicodeError):
        return False
    has_content = not file.digest if file.path.endswith("/") else re.fullmatch(DIGEST, file.digest)
    has_plain_mode = not file.mode & ~(0o777 if file.digest else DIRECTORY_MODE_BITS)
    is_in_range = 0 <= file.size < 1 << 53 and 0 <= file.modified_ns <= MAX_DATE_NS
    return is_tidy and bool(has_content) and has_plain_mode and is_in_range


def undeclared_among(files: Sequence[File], outputs: Sequence[OutputPath]) -> File | None:
    declared = {output.path for output in outputs}
    for file in files:
        above = (f"{parent}/" for parent in paths.parents(file.path))
        if not is_sound(file) or (file.path not in declared and declared.isdisjoint(above)):
            return file
    return None
