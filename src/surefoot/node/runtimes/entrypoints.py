"""Decide whether an image's own entrypoint can be trusted with a job's command.

An entrypoint that ignores its arguments exits with 0, and the job would count as a success. At run
time it looks just like a tool that has used its arguments, so its text is read beforehand.
"""

import posixpath
import re
import shlex
from collections.abc import Callable
from contextlib import suppress

from surefoot.node.runtimes.image_stores import BadImage
from surefoot.spec.text import quoted

# Shell code that prints the program $1 without its first line, if that program is a shell script.
PRINT_SCRIPT = r"""
file=$(command -v -- "$1") && [ -f "$file" ] && [ -r "$file" ] || exit 0
exec <"$file"
IFS= read -r line
case "$line " in '#!'*[/\ ]sh\ * | '#!'*[/\ ][bd]ash\ *)
  echo "surefoot-entrypoint"
  while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line"; done
esac
"""
# Apptainer gives this runscript to an image that has none.
_NO_RUNSCRIPT = re.compile(r'\s*echo "There is no runscript defined for this container[^"]*";?\s*')
# The ways in which a script may get at its arguments. A sourced file inherits them.
_MAY_USE_ARGUMENTS = re.compile(
    r"\$\{?[@*#!1-9]|\b(getopts|source|eval|select|BASH_ARGV|cmdline)\b|(?<![\w./])\.\s"
    r"|\bfor\s+\w+\s*(;|\bdo\b)"
)

ReadScript = Callable[[str], str | None]
"""Returns the text of a program in the image, or None if the program is not a shell script."""


def script_in(printed: str) -> str | None:
    """Return the script that `PRINT_SCRIPT` printed, without its comments."""
    _, found, script = printed.partition("surefoot-entrypoint\n")
    return re.sub(r"(?m)^\s*#.*", "", script) if found else None


def usable_entrypoint(name: str, entrypoint: tuple[str, ...], read: ReadScript) -> tuple[str, ...]:
    """Return the words to put before a command. There are none if the image has no entrypoint."""
    script = read(entrypoint[0]) if entrypoint else None
    if script is not None and _NO_RUNSCRIPT.fullmatch(script):
        return ()
    cause = _why_ignored(entrypoint, script)
    if not cause and script and (original := _converted_entrypoint(script)):
        cause = _why_ignored(original, read(original[0]))
    if cause:
        raise BadImage(
            name,
            f"has an entrypoint that ignores the job's command: {cause}. Set entrypoint to a "
            "program, or remove that key",
        )
    return entrypoint


def _why_ignored(entrypoint: tuple[str, ...], script: str | None) -> str | None:
    match entrypoint:
        case (shell, "-c", inline) if posixpath.basename(shell) in ("sh", "bash"):
            # After -c, the first argument is $0.
            return None if re.search(r"\$\{?[@*0-9]", inline) else quoted(inline, 200)
    if script is None or _MAY_USE_ARGUMENTS.search(script):
        return None
    return f"the script {quoted(entrypoint[0], 200)} never uses its arguments"


def _converted_entrypoint(runscript: str) -> tuple[str, ...]:
    """Return the entrypoint of the Docker image from which apptainer made this runscript."""
    if found := re.match(r"\s*OCI_ENTRYPOINT=(.*)", runscript):
        with suppress(ValueError):
            (words,) = shlex.split(found[1])
            return tuple(shlex.split(words))
    return ()
