"""Normalize declared paths, and match glob patterns against them.

A pattern means the same on disk as it does for declared outputs. `*`, `?` and `[ab]` match within
one path component, and do not match a leading dot. `**` crosses directories, but does not
follow symlinks to directories.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from surefoot.errors import BadInput
from surefoot.spec import urls
from surefoot.spec.text import from_bytes, quoted, to_bytes

RESERVED_FOLDER = ".surefoot"
"""The folder where publishing keeps user files that it replaces. It is never an input or output."""
PIPELINE_FOLDER = ".pipeline"
"""The name under which a job sees the folder of a workflow that is installed somewhere else."""
CHOSEN_FOLDER = "_surefoot"
"""The folder of the paths that Surefoot chooses for jobs made in Python. It is never published."""
LINKS_FOLDER = "_surefoot-links"
"""Where such a job makes symlinks with plain names, to inputs whose names need quoting."""
SCRIPTS_FOLDER = "_surefoot-scripts"
"""The name under which a job sees a script that is too long to be an argument."""
LAST = chr(0x10FFFF)
"""A character that sorts after any character in a path."""
_MAY_NEED_WORK = re.compile(r"//|(?:^|/)\.|\0|\A\Z|[^/]{64}")
_WILDCARD = re.compile(r"\*\*/|\*\*|[*?]|\[!?\]?[^\]/]*\]")
_CHOSEN = re.compile(rf"/{CHOSEN_FOLDER}/[\w.-]+-[0-9a-f]{{12}}(-[0-9]+)?/")
_MAX_NAME_BYTES = 255


def normalize(path: str) -> str:
    """Validate a path and return its normal form, in which a trailing slash means a directory."""
    if not _MAY_NEED_WORK.search(path):
        return path
    if urls.is_url(path):
        return urls.validate(path)
    if not path:
        raise BadInput("the path is empty.")
    if "\0" in path:
        raise BadInput(f"the path {quoted(path)} contains a NUL byte.")
    plain = re.sub(r"^//", "/", posixpath.normpath(path))
    if plain == ".." or plain.startswith("../"):
        raise BadInput(
            f"{quoted(path)} is outside the project directory. Use an absolute path for such an "
            "input."
        )
    if plain in (".", "/"):
        whole = "project directory" if plain == "." else "file system"
        raise BadInput(f"{quoted(path)} is the whole {whole}. Name a file or a directory in it.")
    if plain.partition("/")[0] == RESERVED_FOLDER:
        raise BadInput(
            f"{quoted(path)} is in {RESERVED_FOLDER}, a directory that is reserved for Surefoot."
        )
    if any(len(to_bytes(name)) > _MAX_NAME_BYTES for name in plain.split("/")):
        raise BadInput(
            f"{quoted(path)} has a file or directory name that is longer than {_MAX_NAME_BYTES} "
            "bytes."
        )
    return plain + "/" if path.endswith("/") else plain


def normalize_source(pattern: str) -> str:
    """Normalize the path of a source of items. Unlike an input, it may be outside the project."""
    is_outside = f"{posixpath.normpath(pattern)}/".startswith("../")
    return pattern if is_outside else normalize(pattern)


def to_open(path: str, root: str) -> str:
    """Resolve a path that is relative to the project directory.

    If the file is under the current directory, return the shorter relative path.
    """
    if path == "-":
        return path
    return os.path.join(root, os.path.expanduser(path)).removeprefix(os.getcwd() + "/")


def normalize_output(path: str) -> str:
    if "://" in path and urls.is_url(path):
        raise BadInput(
            f"the output {quoted(path)} is a URL. Use a relative path. To send outputs to a URL, "
            "set publish."
        )
    if path.startswith("/"):
        raise BadInput(
            f"the output {quoted(path)} is an absolute path. Write it relative to the project "
            "directory. To send outputs elsewhere, set publish."
        )
    if ".." in path and f"{posixpath.normpath(path)}/".startswith("../"):
        raise BadInput(
            f"the output {quoted(path)} is outside the project directory. To send outputs "
            "elsewhere, set publish."
        )
    return normalize(path)


def parents(path: str) -> Iterator[str]:
    """Yield the parent directories of a path, nearest first."""
    end = len(path) - 1
    while (end := path.rfind("/", 0, end)) > 0:
        yield path[:end]


def is_within(path: str, declared: str) -> bool:
    """Say whether `path` is the same as `declared`, or is inside that directory."""
    return path == declared or path.startswith(declared.rstrip("/") + "/")


def is_chosen(whole_path: str) -> bool:
    """Say whether Surefoot chose this absolute path, for a file that stays in the store."""
    return _CHOSEN.search(whole_path) is not None


def rebased(path: str, starts: tuple[str, str]) -> str | None:
    old, new = starts
    return new + path[len(old) :] if path.startswith(old) else None


def outermost(paths: Iterable[str]) -> list[str]:
    """Remove duplicates, and paths that are inside a directory that is also listed."""
    listed = dict.fromkeys(paths)
    if len(listed) == 1:
        return list(listed)
    return [path for path in listed if not any(f"{above}/" in listed for above in parents(path))]


def side_file(path: str, suffix: str) -> str:
    """Return the path of a side file, such as an index, by appending `suffix` to `path`.

    Each leading `^` in the suffix first removes one extension from the path.
    """
    if urls.is_url(path) and (query := path.removeprefix(urls.shown(path))):
        return side_file(urls.shown(path), suffix) + query
    while suffix.startswith("^"):
        path, suffix = posixpath.splitext(path)[0], suffix[1:]
    return path + suffix


def is_pattern(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def escaped(text: str) -> str:
    return re.sub(r"([*?[])", r"[\1]", text)


def literal_ends(pattern: str) -> tuple[str, str]:
    """Return the literal prefix and suffix that every match of a pattern has."""
    pieces = _WILDCARD.split(pattern)
    return pieces[0], pieces[-1]


def may_overlap(one: str, other: str) -> bool:
    """Say whether some path could match both patterns. When in doubt, the answer is True."""
    if not is_pattern(one):
        return matches(other, one)
    if not is_pattern(other):
        return matches(one, other)
    has_fixed_depth = "**" not in one and "**" not in other
    if has_fixed_depth and one.count("/") != other.count("/"):
        return False
    if has_fixed_depth and "/" in one:
        return all(map(may_overlap, one.split("/"), other.split("/")))
    (start, end), (other_start, other_end) = literal_ends(one), literal_ends(other)
    starts_alike = start.startswith(other_start) or other_start.startswith(start)
    return starts_alike and (end.endswith(other_end) or other_end.endswith(end))


def narrowed(pattern: str, within: str) -> str | None:
    """Return a pattern for the matches of `pattern` that also match `within`, or lie inside it.

    The answer may match more than that. It is None where `**` makes the components hard to line up.
    """
    names, bounds = pattern.rstrip("/").split("/"), within.rstrip("/").split("/")
    found = []
    for bound in bounds:
        if not names or "**" in bound or ("**" in names[0] and (names[0], len(names)) != ("**", 2)):
            return None
        name = names[0] if names[0] == "**" else names.pop(0)
        found.append(bound if is_pattern(name) else name)
    if names and not within.endswith("/"):
        return within if names[0] == "**" else None
    return "/".join((*found, *names)) + ("/" if pattern.endswith("/") else "")


def reaches_into(pattern: str, directory: str) -> bool:
    """Say whether a pattern could match something inside `directory`, which may be a pattern."""
    names, outer = pattern.rstrip("/").split("/"), directory.rstrip("/").split("/")
    for name, other in zip(names, outer, strict=False):
        if "**" in name or "**" in other:
            return True
        if not may_overlap(name, other):
            return False
    return len(names) > len(outer)


def matches(pattern: str, path: str) -> bool:
    """Say whether a path matches a pattern.

    `path` must end in a slash if it is a directory. A pattern that ends in a slash matches only
    directories.
    """
    return bool(_compiled(pattern).fullmatch(path if pattern[-1:] == "/" else path.rstrip("/")))


@lru_cache(256)
def _compiled(pattern: str) -> re.Pattern[str]:
    pieces: list[str] = []
    done = 0
    for match in _WILDCARD.finditer(pattern):
        word = match[0]
        visible = r"(?!\.)" if match.start() == 0 or pattern[match.start() - 1] == "/" else ""
        if word.startswith("["):
            negated = word.startswith("[!")
            listed = "".join(c if c == "-" else re.escape(c) for c in word[1 + negated : -1])
            one_of = f"{visible}[{'^/' if negated else ''}{listed}]"
            meaning = one_of if listed else re.escape(word)
        else:
            meaning = {
                "**/": r"(?:(?!\.)[^/]+/)*",
                "**": visible + r"(?:[^/]|/(?!\.))*",
                "*": visible + "[^/]*",
                "?": visible + "[^/]",
            }[word]
        pieces += (re.escape(pattern[done : match.start()]), meaning)
        done = match.end()
    try:
        return re.compile("".join(pieces) + re.escape(pattern[done:]))
    except re.error as error:
        raise BadInput(f"{quoted(pattern)} is not a valid pattern: {error.msg}.") from None


def on_disk(pattern: str, root: str = ".") -> list[str]:
    """List the paths under `root` that match a pattern, sorted by their bytes."""
    base = to_bytes(root)
    found = ["/" if pattern.startswith("/") else ""]
    names = [name for name in pattern.split("/") if name]
    for at, name in enumerate(names, 1):
        slash = "/" if at < len(names) or pattern.endswith("/") else ""
        if name == "**":
            found = [path for top in found for path in _tree(base, top, not slash)]
        elif is_pattern(name):
            inside = ((top, entry) for top in found for entry in _entries(base, top))
            named = ((top, from_bytes(e.name)) for top, e in inside if not slash or e.is_dir())
            found = [top + entry + slash for top, entry in named if matches(name, entry)]
        else:
            named_paths = (top + name + slash for top in found)
            found = [p for p in named_paths if os.path.lexists(os.path.join(base, to_bytes(p)))]
    return sorted(set(found) - {""}, key=to_bytes)


def _tree(base: bytes, top: str, with_files: bool) -> Iterator[str]:
    folders = [top]
    while folders:
        folder = folders.pop()
        if not with_files:
            yield folder
        for entry in _entries(base, folder):
            if not entry.name.startswith(b"."):
                if with_files:
                    yield folder + from_bytes(entry.name)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{from_bytes(entry.name)}/")


def _entries(base: bytes, folder: str) -> list[os.DirEntry[bytes]]:
    try:
        with os.scandir(os.path.join(base, to_bytes(folder))) as entries:
            return list(entries)
    except OSError:
        return []


def as_items(pattern: str, found: Iterable[str]) -> list[str]:
    """Format and sort declared paths as `on_disk` would have returned them."""
    return sorted(
        {path if pattern.endswith("/") else path.rstrip("/") for path in found}, key=to_bytes
    )
