"""Make flags from the declarations of step keys, and read what was given for them."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from surefoot.cli.options import F
from surefoot.spec.settings import flag
from surefoot.spec.workflow.declaration import Flag, Kind
from surefoot.spec.workflow.keys import STEP_KEYS, keys_of


def flags_of(*kinds: Kind) -> dict[str, Flag]:
    """Give the flags of the keys of these kinds, by key. Some keys have no flag."""
    return {name: key.flag for name, key in keys_of(*kinds).items() if key.flag}


def spellings(name: str) -> tuple[str, ...]:
    """List the ways to write a key's flag. Messages use the first."""
    declared = STEP_KEYS[name].flag
    return declared.names if declared and declared.names else (flag(name),)


def key_options(*kinds: Kind) -> Callable[[F], F]:
    """Give a command the flags of these kinds of key. Each value arrives under its key's name."""

    def add_options(command: F) -> F:
        for name, declared in reversed(flags_of(*kinds).items()):
            command = _option(name, declared)(command)
        return command

    return add_options


def _option(name: str, declared: Flag) -> Callable[[F], F]:
    help = declared.help or STEP_KEYS[name].help
    if declared.is_switch:  # It takes no value, and so cannot swallow a workflow's name.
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


def written_flags(options: Mapping[str, Any], *kinds: Kind) -> dict[str, str]:
    """Give the text of each flag that was used, as a workflow file would hold it."""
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
