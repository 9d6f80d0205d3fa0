"""Generate command-line flags from the declarations of step keys, and read their values."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from surefoot.cli.options import F
from surefoot.spec.settings import flag
from surefoot.spec.workflow.declaration import Flag, KeyKind
from surefoot.spec.workflow.keys import STEP_KEYS, keys_of


def flags_of(*kinds: KeyKind) -> dict[str, Flag]:
    """Return the flag of each key of these kinds, by key name. Keys with no flag are omitted."""
    return {name: key.flag for name, key in keys_of(*kinds).items() if key.flag}


def spellings(name: str) -> tuple[str, ...]:
    """List the spellings of a key's flag. Messages use the first spelling."""
    declared = STEP_KEYS[name].flag
    return declared.names if declared and declared.names else (flag(name),)


def key_options(*kinds: KeyKind) -> Callable[[F], F]:
    """Return a decorator that adds the flags for these kinds of key to a command.

    The command receives each value under its key's name.
    """

    def add_options(command: F) -> F:
        for name, declared in reversed(flags_of(*kinds).items()):
            command = _option(name, declared)(command)
        return command

    return add_options


def _option(name: str, declared: Flag) -> Callable[[F], F]:
    help = declared.help or STEP_KEYS[name].help
    # A switch takes no value, so that it cannot consume the name of a workflow file after it.
    if declared.is_switch:
        pairs = (f"{each}/--not-{each.lstrip('-')}" for each in spellings(name))
        return click.option(*pairs, name, default=None, help=help)
    return click.option(
        *spellings(name),
        name,
        type=click.Choice(declared.choices) if declared.choices else None,
        metavar=declared.metavar,
        multiple=declared.is_repeatable,
        help=help,
    )


def written_flags(options: Mapping[str, Any], *kinds: KeyKind) -> dict[str, str]:
    """Return the value of each flag that was given, as the text that a workflow file would hold."""
    written = {}
    for name, declared in flags_of(*kinds).items():
        given = options[name]
        if given is None or given == ():
            continue
        if declared.is_switch:
            written[name] = "true" if given else "false"
        elif declared.is_repeatable:
            written[name] = ",".join(given)
        else:
            written[name] = given
    return written
