"""The addresses and the flags with which several commands select jobs across batches."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from surefoot.cli.options import F, complete_address, where_option
from surefoot.errors import BadInput
from surefoot.spec.text import from_system

if TYPE_CHECKING:
    from surefoot.protocol.selection import SelectionQuery

# `--project` has no `envvar`. SUREFOOT_PROJECT says where to submit, and must not change which jobs
# a command such as `cancel` applies to.
_FLAGS = {
    "user": ("USER", "Select the steps that this user submitted."),
    "project": ("PROJECT", "Select the batches of this project."),
    "name": ("PATTERN", "Select the batches whose name matches, such as 'shot_1*'."),
    "node": ("NODE", "Select the jobs that run, or last ran, on this node."),
    "since": ("TIME", "Select what is newer than 2h, yesterday, 09:30, 2026-03-01 and so on."),
    "older_than": ("TIME", "Select what is older than this age or time."),
}
Flags = Mapping[str, Sequence[str]]
"""The values of each selector's flag, by the name of its parameter."""


cause_option = click.option(
    "--cause",
    multiple=True,
    metavar="ID",
    help="Select the jobs that have this cause. `status ADDRESS` prints the id of each cause.",
)


def selector_options(states_help: str) -> Callable[[F], F]:
    """Return a decorator that adds any number of addresses, `--where` and the selectors."""

    def decorate(command: F) -> F:
        command = click.option("--state", multiple=True, metavar="A,B", help=states_help)(command)
        for name, (metavar, help) in reversed(_FLAGS.items()):
            command = click.option(_flag(name), multiple=True, metavar=metavar, help=help)(command)
        addresses = click.argument(
            "addresses", nargs=-1, metavar="[ADDRESS]...", shell_complete=complete_address
        )
        return addresses(where_option(command))

    return decorate


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def require_selection(addresses: Sequence[str], flags: Flags) -> None:
    if not addresses and not any(flags.values()):
        raise click.UsageError(
            "Missing argument 'ADDRESS'. Give an address, or a selector such as --user or --state."
        )


def query_of(addresses: Sequence[str], where: Sequence[str], flags: Flags) -> "SelectionQuery":
    from msgspec.structs import replace

    from surefoot.client.selection import query_for

    given: dict[str, Any] = {}
    for name, values in flags.items():
        # An unset shell variable must not turn `--user "$NAME"` into everybody.
        if not all(values):
            raise click.UsageError(f"The value of {_flag(name)} is empty.")
        if len(values) > 1 and name != "state":
            raise click.UsageError(f"{_flag(name)} can be given only once.")
        if values:
            given[name] = from_system(",".join(values))
    for name, field in (("since", "since"), ("older_than", "before")):
        if name in given:
            given[field] = _moment(name, given.pop(name))
    return replace(query_for(addresses, [from_system(each) for each in where]), **given)


def _moment(name: str, text: str) -> float:
    from surefoot.spec.moments import parse_moment

    try:
        return parse_moment(text, time.time())
    except BadInput as error:
        raise BadInput(f"{_flag(name)} {error}") from None


def no_match_in_words(query: "SelectionQuery") -> str:
    """End a sentence such as "no batch matches", with advice if the name may be only a part."""
    from surefoot.spec.text import shell_word

    text = f"{_in_words(query)}."
    if query.name and not set(query.name).intersection("*?["):
        text += f" To match a part of a name, write --name {shell_word(f'*{query.name}*')}."
    return text


def _in_words(query: "SelectionQuery") -> str:
    """Describe a query by its flags, with the times as they were understood."""
    from surefoot.cli.display import clock_time
    from surefoot.protocol import codec
    from surefoot.spec.text import shell_word

    names = ("user", "project", "name", "node", "state", "cause")
    flags = {name: getattr(query, name) for name in names}
    for name, moment in (("since", query.since), ("older_than", query.before)):
        flags[name] = None if moment is None else clock_time(moment)
    words = (query.addresses or "").replace(",", " ").split()
    for condition in codec.decode(query.where.encode(), list[str]):
        words.append(f"--where {shell_word(condition)}")
    words += (f"{_flag(name)} {shell_word(value)}" for name, value in flags.items() if value)
    return " ".join(words)
