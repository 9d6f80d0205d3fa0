"""The inputs and outputs that a step declares, and the paths that they give for one job."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, product
from typing import Literal, NamedTuple

import msgspec

from surefoot.errors import BadInput
from surefoot.spec import paths, urls, word_lists
from surefoot.spec.items import RESOURCE_NAMES
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.placeholders import Placeholder, PlaceholderParser, Words
from surefoot.spec.text import quoted

DIGEST = r"[0-9a-f]{64}"
Stage = Literal["copy", "link"]
"""How a job receives an input: as a private copy, or as a link to a shared file."""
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
    """The entry comes from a file parameter that the step uses. `{inputs}` leaves it out."""
    stage: Stage | None = None
    choice: int | None = None
    """Inputs with the same number are the alternatives of one `first_of`, in order."""
    temp: bool = False
    """The output is never published, and is dropped once its consumers have succeeded."""
    publish: bool = True
    """If false, the output stays in the store."""

    @property
    def may_be_absent(self) -> bool:
        return self.optional or self.choice is not None


class File(msgspec.Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """A file, identified by the digest of its content.

    A directory has a trailing slash in its path and no digest.
    """

    path: str
    digest: str = ""
    size: int = 0
    mode: int = 0o644
    in_place: bool = False
    """The file is read from where the user keeps it, and is not in the store."""
    side_of: str | None = None
    url: str | None = None
    etag: str | None = None
    """If this is set, the file has not been read, and `digest` is derived from the ETag."""
    modified_ns: int = 0
    """The modification time, or 0 if it is unknown. It is never part of a cache key."""

    @property
    def has_mode(self) -> bool:
        """Whether `mode` was really recorded.

        A directory that was only implied by a path, or was listed in format 1, has the default mode
        of a file instead.
        """
        return bool(self.digest or self.mode & 0o100)


class OutputPath(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One output path of one job. `side_of` names the main file if this is a side file."""

    path: str
    optional: bool = False
    side_of: str | None = None


class UserInput(msgspec.Struct, tag="Fixed", array_like=True, gc=False):
    """An input from the user's disk, as it was when the batch was submitted."""

    path: str
    files: list[File]
    is_word: bool = True
    is_unsure: bool = False
    """The input shares its location with outputs.

    Only the files that Surefoot did not produce, in this run or an earlier one, count as input.
    """


class ProducedInput(msgspec.Struct, tag="Made", array_like=True, gc=False):
    """An input that another job produces. Its files are looked up after that job has ended."""

    path: str
    step: str
    position: int | None
    """The producer's position. None means whichever jobs of a dynamic step produce the path."""
    batch: int | None = None
    """Set if the step is in an earlier batch."""
    is_word: bool = True
    is_pattern: bool = False
    is_declared: bool = True
    """If false, the path is only expected in an output directory or from a dynamic step.

    The file may turn out not to exist.
    """
    rebase: tuple[str, str] | None = None
    """Set if the producer has another project directory: the path prefix there, and then here."""
    placeholder: int | None = None
    """Without a `position`, this limits the producers to the jobs of one placeholder."""


class RemoteInput(msgspec.Struct, tag="Remote", array_like=True, gc=False):
    """An input that is a URL, or an absolute path that the client does not have.

    A node inspects the input and reports its contents.
    """

    path: str
    is_word: bool = True
    in_project: str | None = None
    """The same path relative to the project directory, if that is how the job names it."""


Reference = UserInput | ProducedInput | RemoteInput


def stored_user_files(references: Sequence[Reference]) -> Iterator[File]:
    """Iterate over the user's files that nodes will fetch from the store."""
    files = (file for each in references if isinstance(each, UserInput) for file in each.files)
    return (file for file in files if file.digest and (file.url or not file.in_place))


def too_large_to_copy(files: Sequence[File], max_copy_bytes: int) -> list[File]:
    """List the files of one input that are too large to copy for a job.

    The limit applies to the total size of a directory or a pattern, but small files in it are still
    copied.
    """
    if sum(file.size for file in files) <= max_copy_bytes:
        return []
    least_bytes = min(max_copy_bytes, MAX_COPIED_BYTES)
    return [file for file in files if file.size > least_bytes and not file.path.startswith("/")]


class PathTemplate:
    """One input or output entry, parsed so that each job's values can be filled in."""

    def __init__(self, entry: FileEntry, placeholders: PlaceholderParser, is_output: bool) -> None:
        self.entry = entry
        self._normalize = paths.normalize_output if is_output else paths.normalize
        placeholders.undefined_names.clear()
        self._parts = placeholders.split(entry.path)
        self.fields = [part for part in self._parts if isinstance(part, Placeholder)]
        if placeholders.undefined_names:
            raise BadInput(placeholders.undefined_message(min(placeholders.undefined_names)))
        for field in self.fields:
            if cause := _why_not_in_paths(field):
                raise BadInput(
                    f"{{{field.name}}} cannot be used in the path {quoted(entry.path)}, because "
                    f"{cause}."
                )
        self._axes = _axes([field.name for field in self.fields if field.is_list], placeholders)
        self._may_be_blank = entry.may_be_absent and not is_output
        self.is_cell = len(self._parts) == 1 and any(
            field.name in placeholders.item_names and field.name not in ("path", "line")
            for field in self.fields
            if not field.parts
        )
        """The whole path is a cell of a sheet, so a path that does not exist is a mistake."""
        self.is_pattern = any(paths.is_pattern(p) for p in self._parts if isinstance(p, str))
        self.is_pattern &= not urls.is_url(entry.path)
        if self.is_pattern and is_output:
            raise BadInput(
                f"the output {quoted(entry.path)} is a pattern. If the file names are not known "
                "before the job runs, declare a directory instead, like parts/."
            )
        self._uses_i = any(field.name == "i" for field in self.fields)

    def varies(self, params: Mapping[str, str]) -> bool:
        return any(field.name not in params for field in self.fields)

    def texts(self, named: Mapping[str, str], frames: Sequence[str] | None) -> list[str]:
        """Return one job's paths.

        In a chunk, a path with `{i}` gives one path for each number. A path with a list gives one
        for each value. A blank value gives no path, if the input may be absent.
        """
        return [text for text in self.texts_and_blanks(named, frames) if text]

    def texts_and_blanks(self, named: Mapping[str, str], frames: Sequence[str] | None) -> list[str]:
        choices: Iterable[Mapping[str, str]] = (named,)
        if frames is not None and self._uses_i:
            choices = ({**named, "i": frame} for frame in frames)
        if self._axes:
            choices = (each for choice in choices for each in self._elements(choice))
        return [self._text(choice) for choice in choices]

    def is_blank(self, known: Mapping[str, str]) -> bool:
        """Say whether the values in `known` are enough to tell that there is no path."""
        return all(field.name in known for field in self.fields) and not self.texts(known, None)

    def _elements(self, named: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        for combination in product(*(_side_by_side(names, named) for names in self._axes)):
            yield ChainMap(*combination, dict(named))

    def _text(self, named: Mapping[str, str]) -> str:
        exact = paths.escaped if self.is_pattern else str
        parts = [part if isinstance(part, str) else exact(part.text(named)) for part in self._parts]
        text = "".join(parts)
        # Without this rule, `data/{fastq_2}` with a blank cell would be the whole directory.
        lacks_a_name = not text.strip() or (text.endswith("/") and not parts[-1])
        if self._may_be_blank and self.fields and lacks_a_name:
            return ""
        return self._normalize(text)

    def shape(self, params: Mapping[str, str], glob: str | None = None) -> str:
        """Return a pattern that matches every path that this template can produce.

        If `glob` is given, `{path}` is assumed to match that glob.
        """
        pieces = []
        for part in self._parts:
            if isinstance(part, str):
                pieces.append(part)
            elif part.name in params and not part.is_list:
                pieces.append(paths.escaped(part.text(params)))
            elif glob and part.name == "path" and (piece := _part_of_glob(part, glob)):
                pieces.append(piece[1:] if piece[0] == "*" == "".join(pieces)[-1:] else piece)
            elif not pieces or not pieces[-1].endswith("*"):
                pieces.append("*")
        text = "".join(pieces)  # A URL is validated later, when its values are filled in.
        return (
            text
            if urls.is_url(text) and self._normalize is paths.normalize
            else self._normalize(text)
        )


def _why_not_in_paths(field: Placeholder) -> str | None:
    if field.words_from is Words.PATHS:
        return "it is a list of paths"
    if field.before_each:
        return ":each= makes separate words"
    return "its value can change after submission" if field.name in RESOURCE_NAMES else None


def _axes(names: list[str], placeholders: PlaceholderParser) -> list[list[str]]:
    """Group the lists in a path. Columns of the same rows go together, and the rest are crossed."""
    axes: dict[tuple[bool, str], list[str]] = {}
    for name in dict.fromkeys(names):
        is_column = name in placeholders.item_names
        axes.setdefault((is_column, name.rpartition(".")[0] if is_column else name), []).append(
            name
        )
    return list(axes.values())


def _side_by_side(names: list[str], named: Mapping[str, str]) -> list[dict[str, str]]:
    """Pair up the values of some lists. A list with one value goes with all of the others'."""
    lists = {name: word_lists.split(named[name]) for name in names}
    lengths = {len(values) for values in lists.values()} - {1}
    if len(lengths) > 1:
        listed = " and ".join(f"{{{name}}}" for name in names)
        raise BadInput(f"{listed} have different numbers of values.")
    return [
        {name: values[at % len(values)] for name, values in lists.items()}
        for at in range(lengths.pop() if lengths else 1)
    ]


def _part_of_glob(field: Placeholder, glob: str) -> str | None:
    """Return a pattern for a part of `{path}`, such as `{path.parent.name}`, or None for any."""
    pattern = glob.rstrip("/")
    for part in field.parts:
        if part != "parent" and ("**" in pattern or paths.is_pattern(pattern.rpartition("/")[2])):
            return None
        pattern = Placeholder("path", (part,)).text({"path": pattern})
    return None if field.format else pattern


class InputRequest(NamedTuple):
    """One path or pattern that a job needs."""

    entry: int
    text: str


class FileTemplates:
    """A step's input and output templates, which give the paths for each job."""

    def __init__(
        self,
        inputs: Sequence[FileEntry],
        outputs: Sequence[FileEntry],
        placeholders: PlaceholderParser,
    ) -> None:
        self.inputs = [PathTemplate(entry, placeholders, False) for entry in inputs]
        self._entries_by_choice = [
            list(entries)
            for _, entries in groupby(range(len(inputs)), lambda at: _choice_key(inputs[at], at))
        ]
        self.outputs = [PathTemplate(entry, placeholders, True) for entry in outputs]

    def wanted(
        self, named: Mapping[str, str], frames: Sequence[str] | None
    ) -> Iterator[InputRequest]:
        for at, template in enumerate(self.inputs):
            for text in template.texts(named, frames):
                yield InputRequest(at, text)

    def requirements(
        self, named: Mapping[str, str], frames: Sequence[str] | None
    ) -> Iterator[list[list[InputRequest]]]:
        """Yield each thing that a job needs, as the alternatives that would do, in order.

        Only `first_of` has several alternatives. If they are lists of the same length, each element
        is chosen on its own. Otherwise an alternative is a whole list. If all are blank, the one
        alternative has no text.
        """
        for entries in self._entries_by_choice:
            templates = [self.inputs[entry] for entry in entries]
            if templates[0].entry.choice is None:
                for text in templates[0].texts(named, frames):
                    yield [[InputRequest(entries[0], text)]]
                continue
            lists = [
                [InputRequest(entry, text) for text in template.texts_and_blanks(named, frames)]
                for entry, template in zip(entries, templates, strict=True)
            ]
            if len({len(each) for each in lists}) == 1:
                choices = [
                    [[request] for request in element] for element in zip(*lists, strict=True)
                ]
            else:
                choices = [lists]
            for alternatives in choices:
                filled = ([request for request in each if request.text] for each in alternatives)
                yield [each for each in filled if each] or [[InputRequest(entries[0], "")]]

    def output_paths(
        self, named: Mapping[str, str], frames: Sequence[str] | None
    ) -> tuple[list[OutputPath], dict[str, list[str]]]:
        """Return a job's outputs, and the words that `{outputs}` and `{outputs.NAME}` expand to."""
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
                    side = paths.normalize_output(paths.side_file(text.rstrip("/"), suffix))
                    found.append(OutputPath(side, entry.optional, text))
        return found, words


def _choice_key(entry: FileEntry, at: int) -> int:
    return ~at if entry.choice is None else entry.choice


def list_names(inputs: Sequence[FileEntry], outputs: Sequence[FileEntry]) -> list[str]:
    """List the placeholders that expand to declared paths, such as `inputs` and `inputs.gvcfs`."""
    names = []
    for kind, entries in (("inputs", inputs), ("outputs", outputs)):
        if any(not entry.implied for entry in entries):
            names += [kind, *(f"{kind}.{entry.name}" for entry in entries if entry.name)]
    return names


def is_valid_file(file: File) -> bool:
    """Say whether a `File` from another process is valid, before its path or digest is used."""
    try:
        is_normal = paths.normalize(file.path) == file.path and not urls.is_url(file.path)
    except (BadInput, UnicodeError):
        return False
    has_content = not file.digest if file.path.endswith("/") else re.fullmatch(DIGEST, file.digest)
    has_plain_mode = not file.mode & ~(0o777 if file.digest else DIRECTORY_MODE_BITS)
    is_in_range = 0 <= file.size < 1 << 53 and 0 <= file.modified_ns <= MAX_DATE_NS
    return is_normal and bool(has_content) and has_plain_mode and is_in_range


def first_undeclared(files: Sequence[File], outputs: Sequence[OutputPath]) -> File | None:
    declared = {output.path for output in outputs}
    for file in files:
        above = (f"{parent}/" for parent in paths.parents(file.path))
        if not is_valid_file(file) or (file.path not in declared and declared.isdisjoint(above)):
            return file
    return None
