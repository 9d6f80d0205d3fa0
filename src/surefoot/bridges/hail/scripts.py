"""Write the script that gives a Hail job the surroundings that Hail would, and keeps its files.

The script uses only the POSIX shell, because an image may have no bash.
"""

import json
import posixpath
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from shlex import quote
from typing import Any

from hailtop.batch.job import PythonJob

from surefoot.bridges.hail.files import JOB_DIRECTORY, OWN, PRIVATE, Transfer, in_job_directory
from surefoot.client.objects.files import File
from surefoot.spec import paths

_SCRATCH = f"{PRIVATE}/tmp"
_COMMANDS = f"{PRIVATE}/commands"
# Hail does not quote its paths. So a directory whose name needs quoting is reached through /proc.
_VARIABLES = (
    f"case $PWD in *[!A-Za-z0-9_./+-]*) {JOB_DIRECTORY}=/proc/$$/cwd;; "
    f"*) {JOB_DIRECTORY}=$PWD;; esac\n"
    f"export {JOB_DIRECTORY} BATCH_TMPDIR={in_job_directory(_SCRATCH)}"
)
_FUNCTIONS = (
    'has_links() { [ -L "$1" ] || { [ -d "$1" ] && [ -n "$(find "$1" -type l)" ]; }; }\n'
    'need() { [ "$1" "$2" ] || { echo "The resource ${2#*/own/} $3" >&2; exit 1; }; }'
)
_CHECKS = {
    "inside": [("-e", "was not made.")],
    "file": [
        ("-e", "was not made."),
        ("-f", "is not a file. For a directory, make the destination first, or end its URL in /."),
    ],
    "directory": [("-e", "was not made."), ("-d", "is not a directory, but its destination is.")],
}


def commands_of(job: Any) -> str:
    return "\n".join(f"{{\n{each.strip()}\n}}" for each in job._command)


def script(
    job: Any,
    commands: str,
    links: Mapping[str, str],
    transfers: Sequence[Transfer],
    is_traced: bool,
) -> str:
    """The commands run in a shell of their own, with `set -e` but without `pipefail`.

    They start in an empty folder, where a scratch file cannot overwrite an input of the same name.
    """
    folders = sorted({_SCRATCH, OWN, *map(posixpath.dirname, links)})
    usual_shell = "/bin/sh" if isinstance(job, PythonJob) else "/bin/bash"
    shell = shlex.join(shlex.split(job._shell or usual_shell))
    text = f"set -e{'x' if is_traced else ''}\n{commands}\n"
    about = " ".join(json.dumps(each, default=str) for each in (job.name, job.attributes) if each)
    lines = [
        f"# Hail job {about}".rstrip(),
        f"commands() {{ printf %s {quote(text)}; }}",
        _VARIABLES,
        f"mkdir -p {' '.join(map(quote, folders))}",
        *(f"ln -s {target} {quote(link)}" for link, target in sorted(links.items())),
        f"commands > {_COMMANDS}",
        f"(cd {_SCRATCH}; exec {shell} -c '. {in_job_directory(_COMMANDS)}')",
        *_keeping(transfers),
    ]
    return "\n".join(lines)


def _keeping(transfers: Sequence[Transfer]) -> Iterator[str]:
    """Move the files to their outputs. Copies come first, while every symlink still works."""
    uses = Counter(each.name for each in transfers)
    uses.update(parent for each in transfers for parent in paths.parents(each.name))
    moves = []
    if transfers:
        yield _FUNCTIONS
    for name, output, kind in transfers:
        source = quote(f"{OWN}/{name}")
        target = f"{output}/{quote(name)}" if kind == "inside" else output
        yield from (f"need {test} {source} {quote(problem)}" for test, problem in _CHECKS[kind])
        if kind == "directory":
            yield f"rmdir {target}"
        elif kind == "inside" and "/" in name:
            yield f"mkdir -p {output}/{quote(posixpath.dirname(name))}"
        copy = f"cp -RLp {source} {target}"
        if uses[name] > 1 or "/" in name:
            yield f"[ -e {target} ] || {copy}"
        else:
            yield f"if has_links {source}; then {copy}; fi"
            moves.append(f"[ -e {target} ] || mv {source} {target}")
    yield from moves


def ending(rest: File | None, keeps_rest: bool) -> str:
    """Remove the scratch files. `rest` is an output for the job's files that nothing uses."""
    keep = f"cp -RLp {OWN}/. {rest}" if keeps_rest else f": {rest or ''}"
    return f"{keep}\nrm -rf {PRIVATE} 2>/dev/null || :"
