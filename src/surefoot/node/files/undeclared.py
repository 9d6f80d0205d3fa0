"""Find files that a job wrote, or probably tried to read, without declaring them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from surefoot.node.files.attempt_tracker import Manifest, StagedAttempt
from surefoot.spec import paths
from surefoot.spec.text import from_bytes, quoted, to_bytes

_NAMED = 5
_WORDS_TRIED = 1000
# Patterns for possible file names: a single word, text in quotes, and text between colons, as in
# "cat: a b: No such file".
_WORDS = tuple(
    map(
        re.compile,
        (
            r"[^\s\"'`\u2018\u2019:;,|&<>()=\[\]]+",
            r"(?<=['\"\u2018`])[^'\"\u2019`\n]+",
            r"(?<=: )[^:\n]+(?=:)",
        ),
    )
)


def left_behind(manifest: Manifest, directory: bytes) -> list[str]:
    outputs = {output.path for output in manifest.outputs}
    if manifest.checkpoint:
        outputs.add(manifest.checkpoint)
    declared = outputs | {file.path for file in manifest.inputs}
    expected = {f"{above}/" for path in declared for above in paths.parents(path)} | declared
    found: list[str] = []
    folders = [""]
    with suppress(OSError):
        while folders and len(found) < _NAMED:
            folder = folders.pop()
            with os.scandir(directory + b"/" + to_bytes(folder)) as entries:
                for entry in entries:
                    is_folder = entry.is_dir(follow_symlinks=False)
                    path = folder + from_bytes(entry.name) + ("/" if is_folder else "")
                    if path not in expected and f"{path}/" not in outputs:
                        if entry.name != b"__pycache__" and path != f"{paths.LINKS_FOLDER}/":
                            found.append(path)
                    elif is_folder and path not in outputs:
                        folders.append(path)
    return sorted(found)[:_NAMED]


def missing_input_hints(staged: StagedAttempt, directory: bytes) -> list[str]:
    """Return hints about project files that a failed job probably needed but did not declare.

    The hints do not affect the result. Stderr is better evidence than the command, so the command
    is searched only if stderr gives no hints.
    """
    manifest = staged.manifest
    stderr = from_bytes(staged.stderr_end).replace(from_bytes(directory) + "/", "")
    named = list(_absent(manifest, directory, _words([stderr]), with_modules=True))
    if not named:
        named = list(_absent(manifest, directory, _words(manifest.mentions), with_modules=False))
    return [
        f"{quoted(path, 300)} is in the project directory, but the job could not see it because "
        "it is not a declared input. Add it to inputs (--input)"
        for path in list(dict.fromkeys(named))[:_NAMED]
    ]


def _words(texts: list[str]) -> Iterable[str]:
    found = (word for text in texts for kind in _WORDS for word in kind.findall(text))
    return islice(dict.fromkeys((*texts, *found)), _WORDS_TRIED)


def _absent(
    manifest: Manifest, directory: bytes, words: Iterable[str], with_modules: bool
) -> Iterator[str]:
    project = to_bytes(manifest.project)
    scripts = [file.path for file in manifest.inputs if with_modules and file.path.endswith(".py")]
    for word in words:
        modules = [os.path.join(os.path.dirname(script), f"{word}.py") for script in scripts[:3]]
        for path in map(os.path.normpath, (word, *modules)):
            name = b"/" + to_bytes(path)
            if path.startswith("/") or not path.strip("./") or "\0" in path:
                continue
            is_output = any(paths.is_within(path, output.path) for output in manifest.outputs)
            is_input = any(file.path == path for file in manifest.inputs)
            if os.path.exists(project + name) and not (
                is_input or is_output or os.path.lexists(directory + name)
            ):
                yield path
