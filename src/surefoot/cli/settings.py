"""Step settings as flags, and the `set` command."""

from collections.abc import Mapping
from typing import Any

import click

from surefoot.cli.control import steer
from surefoot.cli.options import F, address_argument, json_flag
from surefoot.protocol.states import Action
from surefoot.spec.settings import KEYS, flag

_ALSO = {
    "max_parallel": ["-j"],
    "labels": ["--label"],
    "limits": ["--limit"],
    "secrets": ["--secret"],
}
_LISTS = ("labels", "limits", "secrets")


def setting_options(command: F) -> F:
    for name, key in reversed(KEYS.items()):
        spellings = [flag(name), *_ALSO.get(name, ())]
        if name == "preemptible":  # It takes no value, and so cannot swallow a workflow's name.
            option = click.option("--preemptible/--not-preemptible", default=None, help=key.help)
        else:
            option = click.option(
                *spellings, name, metavar=key.kind, help=key.help, multiple=name in _LISTS
            )
        command = option(command)
    return command


def written_settings(options: Mapping[str, Any]) -> dict[str, str]:
    written = {
        **options,
        **{name: ",".join(options[name]) if options[name] else None for name in _LISTS},
    }
    written["preemptible"] = {True: "true", False: "false"}.get(options["preemptible"])
    return {name: written[name] for name in KEYS if written[name] is not None}


@click.command("set")
@address_argument()
@setting_options
@json_flag
def set_(address: str, where: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Change the settings of a batch or step.

    Attempts that start from now on use them; running ones keep theirs. The value `none` restores
    a default.
    """
    steer(Action.SET, address, where, as_json, written_settings(options))
